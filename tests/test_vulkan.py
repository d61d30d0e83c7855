"""The Vulkan backend's memory, submissions, failures and cache, watched through a loader that spies on it."""

import ctypes
import json
import math
import os
import re
import subprocess
from itertools import takewhile
from pathlib import Path

import numpy as np
import pytest

from support import checkpoints, commands, measure, vulkan
from support.commands import picture

MIB = 1 << 20
PAGE = 128 << 10  # what drivers may round an allocation up to
RADV = 3
OUT_OF_HOST_MEMORY, OUT_OF_DEVICE_MEMORY, TIMEOUT, DEVICE_LOST = -1, -2, 2, -4
LOST = r"the GPU was lost \(reset or removed\) while"
OK = r"OK 12 4 3 \d+"
# All towers here have the shaders of the accuracy tests' head_72, so a software device compiles no more.
SMALL = checkpoints.QwenTower(head_size=72, blocks=1)
DEEP = checkpoints.QwenTower(head_size=72, feed_forward=4096, blocks=4)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture(Path("a.png"), 128, 96)


def saved(tower, folder):
    return checkpoints.save(tower, checkpoints.qwen_processor(min_pixels=32 * 32), folder)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return saved(checkpoints.qwen_tower(SMALL), tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return saved(checkpoints.qwen_tower(DEEP), tmp_path_factory.mktemp("deep"))


@pytest.fixture
def flags():
    device = vulkan.device()
    return ["--backend", "vulkan", "--max-tokens", 16, *(["--vulkan-tier", 1] if device.software else [])]


@pytest.fixture
def fovea(build, spy, flags):
    """Runs a command on the device. Keywords in capitals are the spy's settings."""

    def run(command, *arguments, env=None, requests="", checked=True, **settings):
        variables = vulkan.device().environment | spy.environment(**settings) | (env or {})
        done = commands.run(build / "fovea", command, *flags, *arguments, env=variables, input=requests)
        if checked:
            vulkan.assert_layers_silent(done)
            assert spy.unfreed() == 0
        return done

    return run


@pytest.fixture
def encode(fovea):
    def run(model, *arguments, **options):
        Path("a.npy").unlink(missing_ok=True)
        return fovea("encode", "-m", model, "a.png", "-o", "a.npy", *arguments, **options)

    return run


def rows_of(done):
    assert done.returncode == 0, done.stderr
    return Path("a.npy").read_bytes()


def assert_refused(done, statuses, pattern):
    assert done.returncode in statuses, done.stderr
    assert re.fullmatch(f"fovea: .*({pattern}).*\n", done.stderr), done.stderr
    assert not Path("a.npy").exists()


def test_the_validation_layers_see_a_missing_barrier(encode, small, unavailable):
    if not vulkan.device().software:
        pytest.skip("only a software device runs under the validation layers")
    if not vulkan.device().validated:
        unavailable("the validation layers are not installed")
    done = encode(small, DROP_BARRIERS=1, checked=False)
    assert re.search("vkCmdDispatch.*(READ_AFTER_WRITE|WRITE_AFTER_WRITE)", done.stdout + done.stderr)
    with pytest.raises(AssertionError):
        vulkan.assert_layers_silent(done)


# ---- Memory ----


def test_every_budget_is_kept_and_gives_the_resident_bytes(encode, spy, deep):
    resident = rows_of(encode(deep))
    whole = [size for size, on_device in spy.allocations() if on_device]
    need = vulkan.need_in_mib(encode(deep, "--vram-budget", 1).stderr)
    seen = set()
    for budget in [need, need + 1, need + 2, need + 4, sum(whole) // MIB - 1]:
        done = encode(deep, "--vram-budget", budget, "-v")
        assert "streaming weights" in done.stderr
        assert rows_of(done) == resident
        allocations = spy.allocations()
        on_device = [size for size, on_device in allocations if on_device]
        assert sum(on_device) <= budget * MIB
        # The arena, the constants, the job and the ring come before anything on the host.
        assert len(list(takewhile(lambda allocation: allocation[1], allocations))) == 4
        seen.add(sum(on_device[4:]) > 2 * MIB)
    assert seen == {False, True}, "whether much is resident"


def test_the_memory_that_a_model_names_is_what_it_takes(build, encode, spy, deep):
    if commands.SANITIZED:
        pytest.skip("Python cannot load a library that was built with sanitizers")
    library = ctypes.CDLL(str(build / "libfovea.so"))
    settings, model, memory = (ctypes.c_uint64 * 64)(), ctypes.c_void_p(), (ctypes.c_uint64 * 8)()
    library.fovea_default_settings(settings)
    for name, value in [(b"max-tokens", b"16"), (b"precision", b"f32"), (b"threads", b"2")]:
        assert library.fovea_settings_set(settings, name, value, None) == 0
    assert library.fovea_model_open(bytes(deep), settings, ctypes.byref(model), None) == 0
    assert library.fovea_model_memory(model, memory, None) == 0
    library.fovea_model_close(model)
    resident, streamed, on_cpu = memory[:3]

    def taken(*arguments):
        rows_of(encode(deep, "--precision", "f32", "--batch-tokens", 1, *arguments))
        return sum(math.ceil(size / PAGE) * PAGE for size, on_device in spy.allocations() if on_device)

    assert taken() == resident
    assert streamed <= taken("--vram-budget", math.ceil(streamed / MIB)) < streamed + MIB
    weights = (deep / "model.safetensors").stat().st_size  # in float32 too
    assert 0.95 * weights < on_cpu < 1.3 * weights


def test_too_small_a_budget_names_the_need(encode, spy, deep):
    need = vulkan.need_in_mib(encode(deep, "--vram-budget", 1).stderr)
    done = encode(deep, "--vram-budget", need - 1)
    assert_refused(done, [3], f"needs {need} MiB .* the budget allows {need - 1};")
    assert spy.count("AllocateMemory") == 0


def test_a_full_device_streams_and_says_so(encode, spy, deep):
    resident = rows_of(encode(deep))
    done = encode(deep, HEAP_MIB=64 + 10)  # 64 are left to the driver
    assert re.search("streaming weights.* has room for 10", done.stderr)
    assert rows_of(done) == resident
    assert sum(size for size, on_device in spy.allocations() if on_device) <= 10 * MIB


def on_card(encode, model, kind, free, *arguments, **settings):
    if not vulkan.device().software:
        pytest.skip("the spy disguises a software device")
    env = {"VK_INSTANCE_LAYERS": ""}  # they would see through the disguise
    return encode(model, *arguments, env=env, CARDS=f"{kind},0000:03:00.0,512,{free},Card", **settings)


def test_an_apu_holds_the_weights_in_both_of_its_heaps(encode, spy, deep):
    """They take 18 MiB, the driver's margin 64, and the host's buffers about 6."""
    resident = rows_of(on_card(encode, deep, "integrated", 400, DRIVER=RADV))
    done = on_card(encode, deep, "integrated", 12, "-v", DRIVER=RADV, HOST_MIB=78)
    assert "streaming" not in done.stderr
    assert rows_of(done) == resident


@pytest.mark.parametrize("host_mib", [0, 40], ids=["one heap", "two heaps"])
def test_an_integrated_gpu_never_streams(encode, spy, deep, host_mib):
    done = on_card(encode, deep, "integrated", 64 + 10, HOST_MIB=host_mib)
    assert_refused(done, [3], "MiB")
    assert "streaming weights" not in done.stderr
    assert spy.count("CreateDevice") == 0


def test_streamed_weights_must_fit_the_hosts_heap(encode, spy, deep):
    done = on_card(encode, deep, "discrete", 64 + 10, HOST_MIB=10)
    assert done.returncode == 3
    assert re.search(r"Card needs \d+ MiB of the host's memory, and its driver has room for 10", done.stderr)
    assert spy.count("CreateDevice") == 0


@pytest.mark.parametrize("budget", [[], ["--vram-budget", 10]], ids=["resident", "streamed"])
def test_nothing_is_made_after_ready(build, spy, flags, deep, budget):
    command = [build / "fovea", "worker", "--gpu", "--mmproj", deep, "--min-tokens", 1, *flags, *budget]
    env = commands.environment(**vulkan.device().environment | spy.environment())
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(list(map(str, command)), env=env, text=True, bufsize=1, **pipes) as worker:
        assert worker.stdout.readline().startswith("READY")
        before = len(spy.calls())
        for width, height in [(32, 32), (900, 900), (512, 32), (100, 130)]:
            worker.stdin.write(f"ENC {picture(Path('b.png'), width, height)} b.sve\n")
            assert worker.stdout.readline().startswith("OK")
        assert {call[0] for call in spy.calls()[before:]} == {"CmdDispatch", "QueueSubmit", "WaitSemaphores"}
        assert worker.communicate("QUIT\n") == ("", None)
    assert worker.returncode == 0


# ---- The watchdog ----


@pytest.mark.large
def test_a_big_picture_is_cut_into_submissions(fovea, encode, spy, small):
    if vulkan.device().kind == "discrete":
        pytest.skip("a discrete GPU's submissions are larger than this picture")
    rows_of(encode(small))
    steps, submissions = spy.count("CmdDispatch"), spy.count("QueueSubmit")
    # Attention takes 11 GFLOP here. The first picture's submissions hold 10; the next one's follow its speed.
    big = [picture(Path(name), 33 * 32, 33 * 32) for name in ("first.png", "next.png")]
    arguments = ["-m", small, "--max-tokens", 33 * 33, "--batch-tokens", 1]
    Path("out").mkdir()
    assert fovea("encode", *arguments, *big, "-o", "out").returncode == 0
    dispatches = [groups for _, groups, _ in spy.calls("CmdDispatch")]
    second = max(index for index in range(len(dispatches)) if dispatches[index:][:3] == dispatches[:3])
    assert second > steps
    assert dispatches[:second] != dispatches[second:]
    assert spy.count("QueueSubmit") > submissions + 2
    assert Path("out/first.npy").read_bytes() == Path("out/next.npy").read_bytes()
    assert fovea("encode", *arguments, big[0], "-o", "cpu.npy", "--backend", "cpu").returncode == 0
    measure.check(np.load("out/first.npy"), np.load("cpu.npy"), measure.SEEDED)


# ---- Failures ----


@pytest.fixture
def serve(fovea, small):
    def replies(count, **settings):
        requests = "".join(f"ENC a.png {index}.sve\n" for index in range(count))
        done = fovea("worker", "--gpu", "--mmproj", small, requests=requests, **settings)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()[1:]

    return replies


@pytest.mark.parametrize(
    ("function", "result", "message"),
    [
        ("QueueSubmit", DEVICE_LOST, f"{LOST} submitting work"),
        ("QueueSubmit", OUT_OF_DEVICE_MEMORY, "the GPU ran out of memory while submitting work"),
        ("WaitSemaphores", DEVICE_LOST, f"{LOST} running"),
        ("WaitSemaphores", TIMEOUT, "the GPU stopped answering while running"),
    ],
)
def test_the_worker_recovers(serve, spy, function, result, message):
    serve(2)
    last_of_the_second = spy.count(function)
    Path("1.sve").unlink()
    replies = serve(3, **{f"FAIL_{function}": f"{last_of_the_second} {result}"})
    assert re.fullmatch(f"{OK}\nERR .*{message}.*\n{OK}", "\n".join(replies)), replies
    assert not Path("1.sve").exists()
    assert Path("2.sve").read_bytes() == Path("0.sve").read_bytes()
    assert spy.count("CreateDevice") == 2


@pytest.mark.sanitized
def test_the_worker_outlives_a_failed_recovery(serve, spy):
    serve(0)
    submission, allocation = spy.count("QueueSubmit") + 1, spy.count("AllocateMemory") + 2
    replies = serve(
        3,
        FAIL_QueueSubmit=f"{submission} {DEVICE_LOST}",
        FAIL_AllocateMemory=f"{allocation} {OUT_OF_DEVICE_MEMORY}",
    )
    assert re.fullmatch(f"ERR .*{LOST}.*\n{OK}\n{OK}", "\n".join(replies)), replies
    assert spy.count("CreateDevice") == 3, "the second is opened to see whether the device is lost"


@pytest.mark.sanitized
@pytest.mark.large
def test_each_allocation_may_fail(encode, spy, small):
    """Where streaming can make room, the rows are the same. Elsewhere the failure is the error."""
    rows = rows_of(encode(small))
    count = spy.count("AllocateMemory")
    assert count >= 8
    ran_out = r"the GPU ran out of memory while allocating \d+ MiB"
    statuses = set()
    for call in range(1, count + 1):
        done = encode(small, FAIL_AllocateMemory=f"{call} {OUT_OF_DEVICE_MEMORY}")
        statuses.add(done.returncode)
        if re.match(f"fovea: warning: {ran_out}.*trying again with streamed weights", done.stderr):
            assert rows_of(done) == rows
        else:
            assert_refused(done, [3], ran_out)
    assert 0 in statuses


@pytest.mark.parametrize(
    "function",
    [
        *["CreateDevice", "CreateCommandPool", "CreateSemaphore", "CreateBuffer", "MapMemory"],
        *["CreateDescriptorPool", "CreateShaderModule", "CreateComputePipelines", "QueueSubmit"],
    ],
)
def test_other_calls_may_fail_at_the_start(encode, small, function):
    call = 1 if function in ("CreateDevice", "CreateDescriptorPool") else 2
    done = encode(small, **{f"FAIL_{function}": f"{call} {OUT_OF_HOST_MEMORY}"})
    assert_refused(done, [1], "the Vulkan driver ran out of host memory while")


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["attn.qkv.weight", "mlp.linear_fc1.weight", "mlp.linear_fc2.bias"])
def test_weights_that_are_not_finite_are_an_error(encode, name, value, tmp_path):
    tower = checkpoints.qwen_tower(SMALL)
    tower.blocks[0].get_parameter(name).view(-1)[5] = value
    assert_refused(encode(saved(tower, tmp_path / "model")), [1], "not finite")


# ---- Machines without Vulkan ----


@pytest.mark.parametrize(
    ("absent", "cause"), [("loader", "not installed"), ("driver", "no Vulkan driver .*none is installed")]
)
def test_without_vulkan_the_cpu_works(build, spy, small, absent, cause, tmp_path):
    (tmp_path / "libvulkan.so.1").touch()  # the search ends at a file that cannot be loaded
    env = (
        {"LD_LIBRARY_PATH": vulkan.library_path(tmp_path, os.environ)}
        if absent == "loader"
        else vulkan.only_driver(tmp_path / "none")
    )
    worker = [build / "strata-vision", "--mmproj", small]
    refused = commands.run(*worker, "--gpu", env=env)
    assert refused.returncode == 3
    assert re.fullmatch(rf"ERR no GPU \(.*{cause}.*\)\n", refused.stdout)
    served = commands.run(*worker, env=env, input="ENC a.png a.sve\n")
    assert re.fullmatch(f"READY .*\n{OK}\n", served.stdout)
    rows_of(commands.run(build / "fovea", "encode", "-m", small, "a.png", "-o", "a.npy", env=env))


@pytest.mark.parametrize("chosen", [False, True])
def test_nvidias_headless_driver_serves_where_the_loader_finds_none(fovea, small, tmp_path, chosen):
    """Lavapipe stands in under its name. A user's own choice of drivers stands."""
    lavapipe = vulkan.TOOLS / "lib/libvulkan_lvp.so"
    if not lavapipe.exists():
        pytest.skip("conda-forge's lavapipe is not installed")
    (tmp_path / "libEGL_nvidia.so.0").symlink_to(lavapipe)
    env = dict.fromkeys(["XDG_DATA_DIRS", "XDG_CONFIG_DIRS"], str(tmp_path))
    env |= vulkan.only_driver(tmp_path / "none.json" if chosen else "")
    env["LD_LIBRARY_PATH"] = f"{tmp_path}:{lavapipe.parent}"
    picture = commands.picture(tmp_path / "a.png")
    done = fovea(
        "encode", "-v", "-m", small, picture, "-o", tmp_path / "a.npy", "--backend", "vulkan", env=env
    )
    assert ("no Vulkan driver starts" if chosen else " on llvmpipe") in done.stderr, done.stderr
    assert (done.returncode != 0) == chosen


def test_only_gpu_opens_the_loader(build, spy, small):
    worker = [build / "strata-vision", "--mmproj", small, "--max-tokens", 16]
    env = vulkan.device().environment | spy.environment() | {"FOVEA_BACKEND": "vulkan"}
    assert re.search(OK, commands.run(*worker, env=env, input="ENC a.png a.sve\n").stdout)
    assert spy.calls() == []
    del env["FOVEA_BACKEND"]
    answer = commands.run(*worker, "--gpu", env=env).stdout
    assert spy.count("Opened") == 1
    assert answer.startswith("ERR no GPU" if vulkan.device().software else "READY")


# ---- The pipeline cache ----


@pytest.mark.large
def test_the_cache_is_written_reused_and_replaced(encode, spy, small, tmp_path):
    def start():
        rows = rows_of(encode(small, env={"XDG_CACHE_HOME": str(tmp_path)}))
        [(_, loaded, _)] = spy.calls("CreatePipelineCache")
        return rows, loaded

    rows, loaded = start()
    assert loaded == 0
    [file] = (tmp_path / "fovea/pipelines").iterdir()
    good = file.read_bytes()
    assert start() == (rows, len(good) - 8)
    for spoiled in [b"", good[:-3], good[:20] + bytes([good[20] ^ 1]) + good[21:]]:
        file.write_bytes(spoiled)
        assert start() == (rows, 0)
        assert file.read_bytes() != spoiled
    assert start()[1] > 0
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("obstacle", ["read-only folder", "file"])
def test_a_cache_that_cannot_be_written_is_a_warning(encode, small, obstacle, tmp_path):
    folder = tmp_path / "fovea"
    if obstacle == "file":
        folder.touch()
    else:
        folder.mkdir(mode=0o500)
        if os.access(folder, os.W_OK):
            pytest.skip("root writes to a read-only folder")
    done = encode(small, env={"XDG_CACHE_HOME": str(tmp_path)})
    rows_of(done)
    assert "cannot keep compiled shaders" in done.stderr


def test_bench_shows_the_gpu_time_of_each_step(fovea, small):
    def report(*arguments):
        done = fovea("bench", "-m", small, "--runs", 1, "--json", *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["cases"][0]

    case = report()
    assert (case["device"], case["kernels"][:4]) == (vulkan.device().name, "tier")
    assert list(case["tower"]) == list(report("--backend", "cpu")["tower"])
    times = [step["ms"] for step in case["tower"].values()]
    assert min(times) > 0
    assert sum(times) < case["stages"]["total"]["ms"]
