"""Living with little device memory: idle release, sleeping cards, queues and slices, as the spy sees them."""

import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import commands, cuda, plain_tower, vulkan

MARGIN = 64  # MiB that are left to the driver
FLAGS = ["--max-tokens", 16, "--vulkan-tier", 1, "--threads", 2]
BACK = "after a pause the encoder is back on {} with {} weights"


@pytest.fixture
def model(tmp_path, monkeypatch, spy):
    """It takes about 4 MiB resident, and 2 streamed."""
    if not vulkan.device().software:
        pytest.skip("the spy disguises a software device")
    monkeypatch.chdir(tmp_path)
    commands.picture(Path("a.png"), 32, 24)
    return plain_tower.write(tmp_path / "model", blocks=6, hidden=1024)


def variables(spy, cards=("Card",), **settings):
    listed = ";".join(f"discrete,0000:0{3 + bus}:00.0,512,400,{name}" for bus, name in enumerate(cards))
    own = spy.environment(CARDS=listed, FREE_FILE="free", **settings)
    return vulkan.device().unvalidated_environment | own | {"CUDA_VISIBLE_DEVICES": ""}


def wait_until(condition):
    deadline = time.monotonic() + commands.TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_release(spy):
    wait_until(lambda: spy.calls()[-1][0] == "DestroyInstance")
    assert spy.unfreed() == 0
    assert spy.count("CreateDevice") == spy.count("DestroyDevice")


@contextmanager
def worker(program, model, env, *arguments):
    """Gives a function that encodes the picture, and returns its rows and what was said meanwhile."""
    command = [program, "worker", "--gpu", "--mmproj", model, "--min-tokens", 1, *FLAGS, *arguments]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with (
        open("said", "w") as writer,
        open("said") as said,
        subprocess.Popen(
            list(map(str, command)), env=commands.environment(**env), text=True, stderr=writer, **pipes
        ) as process,
    ):

        def encode():
            print("ENC a.png a.sve", file=process.stdin, flush=True)
            assert process.stdout.readline().startswith("OK"), said.read()
            return Path("a.sve").read_bytes(), said.read()

        assert process.stdout.readline().startswith("READY"), said.read()
        yield encode
        process.communicate("QUIT\n")
    assert process.returncode == 0


def test_each_picture_after_a_pause_takes_what_is_free(build, spy, model):
    with worker(build / "fovea", model, variables(spy, WATCH_SELF_TEST=1), "--idle-release", 1) as encode:
        resident, _ = encode()
        wait_for_release(spy)
        assert spy.count("CreateInstance") == spy.count("DestroyInstance")

        # The packed weights were kept. No driver is asked twice. The self-test takes a descriptor pool too.
        weights = model / "model.safetensors"
        shutil.copy(weights, "weights")
        weights.write_bytes(bytes(weights.stat().st_size))
        for free, mode in [(400, "resident"), (MARGIN + 3, "streamed")]:
            Path("free").write_text(str(free))
            before = len(spy.calls())
            rows, said = encode()
            assert rows == resident
            assert BACK.format("Card", mode) in said
            wait_for_release(spy)
            names = [name for name, _, _ in spy.calls()[before:]]
            assert (names.count("CreateInstance"), names.count("CreateDescriptorPool")) == (1, 2)
        weights.write_bytes(Path("weights").read_bytes())

        Path("free").write_text(str(MARGIN))
        devices = spy.count("CreateDevice")
        on_cpu, said = encode()
        assert re.search("after a pause the encoder runs on the CPU: Card .* has room for 64", said)
        assert spy.count("CreateDevice") == devices

        Path("free").unlink()
        while "back on" not in said:  # the CPU has nothing to give back, so its pause cannot be watched
            time.sleep(1.5)
            rows, said = encode()
        assert (rows, BACK.format("Card", "resident") in said) == (resident, True)

    done = commands.run(
        build / "fovea", "encode", "-m", model, "a.png", "-o", "cpu.sve", *FLAGS, "--device", "cpu"
    )
    assert (done.returncode, Path("cpu.sve").read_bytes()) == (0, on_cpu)


def test_another_card_takes_over_after_a_pause(build, spy, model):
    env = variables(spy, cards=["First", "Second"], FAIL_CreateDevice="2 -3")
    with worker(build / "fovea", model, env, "--idle-release", 1) as encode:
        wait_for_release(spy)
        rows, said = encode()
        assert BACK.format("Second", "resident") in said
        wait_for_release(spy)
        again, said = encode()
        assert (again, BACK.format("First", "resident") in said) == (rows, True)


def test_nvidias_driver_is_loaded_anew_after_a_pause_but_not_its_thread_storage(build, spy, model, tmp_path):
    """The driver is a library that only links lavapipe and an empty one, under NVIDIA's names."""
    lavapipe = vulkan.TOOLS / "lib/libvulkan_lvp.so"
    name, storage = "libGLX_nvidia.so.0", "libnvidia-tls.so.580.1"
    if not lavapipe.exists():
        pytest.skip("conda-forge's lavapipe is not installed")
    for output, needs in [(storage, []), (name, [tmp_path / storage, lavapipe])]:
        subprocess.run(["cc", "-shared", "-Wl,--no-as-needed", "-o", output, *needs, "-lm"], check=True)
    driver = {"library_path": name, "api_version": "1.3.0"}
    Path("icd.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    env = variables(spy) | vulkan.only_driver(tmp_path / "icd.json") | {"LD_DEBUG": "libs"}
    env["LD_LIBRARY_PATH"] += f":{tmp_path}:{lavapipe.parent}"
    with worker(build / "fovea", model, env, "--idle-release", 1) as encode:
        encode()
        wait_for_release(spy)
        _, said = encode()
        assert BACK.format("Card", "resident") in said
        assert re.search(f"calling init: .*{name}", said)
        assert not re.search(f"calling (init|fini): .*{storage}", said)


@pytest.mark.skipif(not cuda.can_emulate(), reason="this build has no CUDA emulator")
def test_cuda_gives_its_context_back(build, model):
    env = cuda.emulator(75) | {"EMULATOR_RELEASED": "released"}
    with worker(build / "fovea", model, env, *cuda.FLAGS, "--idle-release", 1) as encode:
        rows, _ = encode()
        Path("released").unlink(missing_ok=True)
        wait_until(Path("released").exists)
        again, said = encode()
        assert (again, BACK.format("Emulated", "resident") in said) == (rows, True)


def test_weights_that_a_sleeping_card_left_on_the_host_are_moved_back(build, spy, model):
    with worker(build / "tests/spy/fovea_evicted", model, variables(spy, EVICTED="evicted")) as encode:
        rows, _ = encode()
        Path("evicted").touch()
        time.sleep(1.1)
        assert encode() == (rows, ""), "a newer kernel would move them back during this picture"
        for devices in (2, 3):
            again, said = encode()
            assert (again, spy.count("CreateDevice")) == (rows, devices)
            assert re.search("moved the weights to the host, and .* back on Card with resident", said)
            assert encode() == (rows, "")
            Path("evicted").touch()


@pytest.mark.parametrize(("queues", "second"), [(1, 0), (4, 1)])
def test_weights_are_streamed_from_a_second_compute_queue(build, spy, model, queues, second):
    arguments = ["encode", "-m", model, "a.png", "-o", "a.npy", *FLAGS, "--vram-budget", 3, "-v"]
    done = commands.run(build / "fovea", *arguments, env=variables(spy, QUEUES=queues))
    assert (done.returncode, "streaming weights" in done.stderr) == (0, True), done.stderr
    assert spy.calls("GetDeviceQueue") == [("GetDeviceQueue", 0, 0), ("GetDeviceQueue", 0, second)]


@pytest.mark.parametrize(
    ("tier", "precision"),
    [(1, "auto"), *(pytest.param(*case, marks=pytest.mark.large) for case in [(1, "int8"), (2, "auto")])],
)
def test_a_feed_forward_in_slices_gives_the_resident_bytes(build, spy, tmp_path, tier, precision):
    """Both pictures, of 780 and 312 patches, end in a short slice."""
    if lack := vulkan.device().lacks_tier(tier):
        pytest.skip(lack)
    model = plain_tower.write(tmp_path / "model", hidden=2048)
    pictures = [commands.picture(tmp_path / f"{height}.png", 104, height) for height in (120, 48)]
    flags = ["--backend", "vulkan", "--vulkan-tier", tier, "--precision", precision, "--max-tokens", 200]

    def encode(out, *arguments):
        command = ["encode", "-m", model, *pictures, "-o", tmp_path / out, "--batch-tokens", 1, *flags]
        done = commands.run(
            build / "fovea", *command, *arguments, env=vulkan.device().environment | spy.environment()
        )
        vulkan.assert_layers_silent(done)
        return done, [path.read_bytes() for path in sorted((tmp_path / out).glob("*.npy"))]

    _, resident = encode("resident")
    dispatches = spy.count("CmdDispatch")
    need = vulkan.need_in_mib(encode("refused", "--vram-budget", 1)[0].stderr)
    done, sliced = encode("sliced", "--vram-budget", need)
    assert (len(sliced), sliced) == (2, resident), done.stderr
    assert spy.count("CmdDispatch") > dispatches
    if precision == "auto":  # with int8 the spy also sees a second self-test
        assert sum(size for size, on_device in spy.allocations() if on_device) <= need << 20
