"""The fovea command as scripts see it: arguments, files, streams and exit statuses."""

import json
import os
import pty
import re
import shutil
import signal
import stat
import struct
import subprocess
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from support import commands, sve
from support.commands import picture
from support.mock_hub import REPOSITORY, MockHub

COMMANDS = ["encode", "worker", "info", "pull", "bench"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture(Path("a.png"))


@pytest.fixture
def fovea(build):
    return partial(commands.run, build / "fovea")


@pytest.fixture
def encode(fovea, tiny_gguf):
    return partial(fovea, "encode", "-m", tiny_gguf)


def succeeded(result):
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def assert_one_line_failure(result, status, pattern):
    assert result.returncode == status, result.stderr
    assert not result.stdout
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert re.search(pattern, result.stderr), result.stderr


def files(folder="."):
    return sorted(os.listdir(folder))


# ---- Arguments ----


def test_version_names_backends_and_formats(fovea):
    assert re.fullmatch(
        r"fovea \d+\.\d+\.\d+\nbackends: cpu.*\npicture formats: jpeg png.*\n", succeeded(fovea("--version"))
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_manual_cover_every_option(fovea, command):
    assert re.search(rf"^  {command} ", succeeded(fovea("--help")), re.M)
    text = succeeded(fovea(command, "--help"))
    assert text.startswith("usage: ")
    docs = Path(__file__).parent.parent / "docs"
    manual = (docs / "commands.md").read_text() + (docs / "strata.md").read_text()
    assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


def test_no_command_shows_the_usage(fovea):
    result = fovea()
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("usage: fovea")


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("paint", "not a command"),
        ("encode a.png -o x.npy", "needs a model"),
        ("encode -m none -o x.npy", "needs a picture"),
        ("encode -m none a.png", "needs an output"),
        ("encode -m none a.png -o", "needs a value"),
        ("encode -m none a.png -o -", "/dev/stdout"),
        ("encode -m none a.png -o x.txt", r"\.sve, \.npy"),
        ("encode -m none a.png a.png -o x.npy", "need a folder"),
        ("encode -m none - - -o out", "stdin holds one"),
        ("encode -m none a.png -o x.npy --format sve", "contradicts"),
        ("encode -m none a.png -o out --format csv", "sve, npy, safetensors or vllm"),
        ("encode -m none a.png -o x.npy --thread 2", "unknown option --thread"),
        ("encode -m none a.png -o x.npy --verbose=1", "takes no value"),
        ("encode -m none a.png -o x.npy --max-tokens 16385", "0 to 16384"),
        ("encode -m none a.png -o x.npy --precision=int4", "auto, f32 or int8"),
        ("info", "one model"),
        ("info none --size 640", "WIDTHxHEIGHT"),
        ("info none --size 640x0", "WIDTHxHEIGHT"),
        ("pull", "one model"),
        ("pull a.png", "hf:"),
        ("bench", "needs a model"),
        ("bench -m none --tokens 300,", "separated by commas"),
        ("bench -m none --runs 0", "from 1 to"),
    ],
)
def test_bad_arguments_are_found_before_the_model_is_read(fovea, line, pattern):
    assert_one_line_failure(fovea(*line.split()), 2, pattern)
    assert files() == ["a.png"]


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("a.png -o absent/x.npy", "cannot write absent/x.npy: No such file"),
        ("a.png -o absent/deeper/", "cannot write absent/deeper/: No such file"),
        ("a.png -o a.png/x.npy", "Not a directory"),
        ("absent.png -o out", "^fovea: absent.png: No such file"),
    ],
)
def test_bad_paths_are_found_before_the_model_is_read(fovea, line, pattern):
    assert_one_line_failure(fovea("encode", "-m", "none", *line.split()), 1, pattern)
    assert files() == ["a.png"]


def test_options_win_over_variables(encode):
    few = {"FOVEA_MAX_TOKENS": "20"}
    assert "grid 5x4," in succeeded(encode("a.png", "-o", "x.npy", env=few))
    assert "grid 10x8," in succeeded(encode("a.png", "-o", "x.npy", "--max-tokens=80", env=few))
    assert_one_line_failure(encode("a.png", "-o", "x.npy", env={"FOVEA_FIT": "crop"}), 2, "FOVEA_FIT")


def test_two_dashes_end_the_options(encode):
    picture(Path("-v"))
    assert succeeded(encode("--output=x.npy", "--", "-v")).startswith("-v: grid")


def test_verbose_logs_go_to_stderr(encode):
    result = encode("a.png", "-o", "x.npy", "-v")
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 1)
    assert result.stderr.startswith("fovea: ")


def test_an_absent_device_is_status_3(encode):
    assert_one_line_failure(encode("a.png", "-o", "x.npy", "--device", "ff:1f.7"), 3, "must be auto|ff:1f.7")
    both = encode("a.png", "-o", "x.npy", "--device", "cpu", "--backend", "vulkan")
    assert_one_line_failure(both, 2, "both the CPU and a GPU")


# ---- encode ----


def test_all_formats_hold_the_same_rows(encode):
    for name in ["x.npy", "x.sve", "x.safetensors"]:
        line = succeeded(encode("a.png", "-o", name))
        assert re.fullmatch(rf"a\.png: grid 10x8, 80 x 96 values, \d+\.\d ms -> {name}\n", line)
    rows = np.load("x.npy")
    assert (rows.shape, rows.dtype) == ((80, 96), np.float32)
    assert rows.std() > 0.1
    assert Path("x.sve").read_bytes() == b"SVE1" + struct.pack("<4i", 80, 10, 8, 96) + rows.tobytes()
    with safe_open("x.safetensors", "np") as file:
        assert file.metadata() == {"family": "qwen3vl_merger", "leading_tokens": "0"}
        assert np.array_equal(file.get_tensor("embeddings"), rows)
        grid = file.get_tensor("grid")
        assert (grid.tolist(), grid.dtype) == ([8, 10], np.int32)


def test_class_tokens_in_each_format(fovea, tiny_vit):
    vit = partial(fovea, "encode", "-m", tiny_vit, "a.png", "-o")
    for arguments in [["x.sve"], ["x.safetensors"], ["cls.npy", "--pool", "cls"]]:
        succeeded(vit(*arguments))
    assert struct.unpack_from("<4i", Path("x.sve").read_bytes(), 4) == (37, 37, 1, 80)
    assert np.array_equal(np.load("cls.npy"), sve.read(Path("x.sve"))[:1])
    with safe_open("x.safetensors", "np") as file:
        assert (file.metadata()["leading_tokens"], file.get_tensor("grid").tolist()) == ("1", [6, 6])


def test_stdin_and_stdout_carry_picture_and_rows(encode):
    data = picture(Path("large.png"), 800, 640).read_bytes()  # more than the first buffer holds
    succeeded(encode("large.png", "-o", "x.sve"))
    result = encode("-", "-o", "/dev/stdout", "--format", "sve", input=data, encoding=None)
    assert result.stdout == Path("x.sve").read_bytes()
    assert result.stderr.startswith(b"stdin: grid 25x20")


def test_pictures_never_share_an_output(encode):
    names = ["x/cat.png", "y/cat.png", "Cat.jpg", "cat-2.png", "n" * 251 + ".png"]
    for index, name in enumerate(names):
        picture(Path(name), 256 + 32 * index, 256)
    succeeded(encode(*names, "-o", "out", "--format", "sve"))
    tokens = {name[:9]: len(sve.read(Path("out", name))) for name in files("out")}
    assert tokens == {"cat.sve": 64, "cat-3.sve": 72, "Cat-4.sve": 80, "cat-2.sve": 88, "n" * 9: 96}


def test_an_output_never_overwrites_an_input(fovea, encode, tiny_folder):
    before = picture(Path("b.npy")).read_bytes()
    os.symlink("b.npy", "link.npy")
    shutil.copytree(tiny_folder, "model")
    with open("b.npy") as stdin:
        from_stdin = encode("-", "-o", "b.npy", stdin=stdin)
    for result in [
        from_stdin,
        encode("b.npy", "-o", "link.npy"),
        encode("a.png", "b.npy", "-o", "."),
        fovea("encode", "-m", "model", "a.png", "-o", "model/model.safetensors"),
    ]:
        assert_one_line_failure(result, 2, "would overwrite an input")
    assert Path("b.npy").read_bytes() == before


def test_odd_file_names_stay_one_line(encode):
    name = os.fsdecode("é %s\n".encode() + b"\xff.png")
    picture(Path(name))
    assert re.fullmatch(
        r"é %s\?\?\.png: grid .* -> out/é %s\?\?\.npy\n", succeeded(encode(name, "-o", "out"))
    )
    assert files("out") == [name.replace(".png", ".npy")]


def test_bad_pictures_do_not_stop_the_others(encode):
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:9000])
    Path("words.png").write_text("not a picture")
    picture(Path("thin.png"), 402, 2)
    commands.picture_claiming(Path("huge.png"), 20000, 20000)
    bad = ["cut.png", "words.png", "absent.png", "thin.png", "huge.png"]
    result = encode(*bad[:2], "a.png", *bad[2:], "-o", "out/")
    assert (result.returncode, files("out"), len(result.stdout.splitlines())) == (1, ["a.npy"], 1)
    lines = result.stderr.splitlines()
    assert [line.count(name) for line, name in zip(lines, bad, strict=True)] == [1] * len(bad)
    assert "200" in lines[3]
    assert "250" in lines[4]


@pytest.mark.parametrize("fault", commands.MODEL_FAULTS)
def test_a_bad_model_gets_one_line(fovea, tiny_gguf, fault):
    model = commands.spoiled_model(tiny_gguf, fault, Path("bad.gguf"))
    for result in [fovea("encode", "-m", model, "a.png", "a.png", "-o", "out"), fovea("info", model)]:
        assert_one_line_failure(result, 1, commands.MODEL_FAULTS[fault])
    assert not Path("out").exists()


@pytest.mark.parametrize("precision", ["auto", "f32"])
@pytest.mark.parametrize("tensor", ["v.patch_embd.bias", "v.blk.1.attn_qkv.weight", "mm.2.weight"])
def test_non_finite_weights_give_no_output(fovea, tiny_gguf, tensor, precision):
    model = commands.model_with_values(tiny_gguf, tensor, float("nan"), 1, Path("bad.gguf"))
    result = fovea("encode", "-m", model, "a.png", "-o", "x.npy", "--precision", precision)
    assert_one_line_failure(result, 1, "finite")
    assert files() == ["a.png", "bad.gguf"]


def test_an_overflow_gives_no_output(fovea, tiny_gguf):
    model = commands.model_with_values(tiny_gguf, "mm.2.weight", 3e38, 256, Path("bad.gguf"))
    assert_one_line_failure(fovea("encode", "-m", model, "a.png", "-o", "x.npy"), 1, "a.png: .*not finite")
    assert files() == ["a.png", "bad.gguf"]


# ---- Whole or not at all ----


def test_a_full_disk_keeps_the_old_output(encode):
    Path("x.npy").write_text("old")
    result = encode("a.png", "-o", "x.npy", preexec_fn=commands.file_size_limit(4096))
    assert_one_line_failure(result, 1, "cannot write x.npy: File too large")
    assert (files(), Path("x.npy").read_text()) == (["a.png", "x.npy"], "old")


def test_a_fifo_is_written_in_place(encode):
    os.mkfifo("pipe.npy")
    reader = os.open("pipe.npy", os.O_RDONLY | os.O_NONBLOCK)
    for name in ["pipe.npy", "x.npy"]:
        succeeded(encode("a.png", "-o", name, "--max-tokens", 4))  # fits in the pipe
    assert os.read(reader, 1 << 16) == Path("x.npy").read_bytes()
    os.close(reader)
    assert Path("pipe.npy").is_fifo()


def test_devices_are_written_in_place(encode):
    test_a_fifo_is_written_in_place(encode)  # first on a file of our own, as root could replace a device
    assert "-> /dev/null" in succeeded(encode("a.png", "-o", "/dev/null"))
    assert_one_line_failure(encode("a.png", "-o", "/dev/full"), 1, "No space left")


def test_links_and_permissions_survive(encode):
    os.mkdir("real")
    os.symlink("real/x.npy", "link.npy")
    succeeded(encode("a.png", "-o", "link.npy", umask=0o022))
    assert stat.S_IMODE(os.stat("real/x.npy").st_mode) == 0o644
    os.chmod("real/x.npy", 0o640)
    succeeded(encode("a.png", "-o", "link.npy"))
    assert Path("link.npy").is_symlink()
    assert stat.S_IMODE(os.stat("real/x.npy").st_mode) == 0o640


def stop_while_writing(process, folder):
    """Stops the process again and again, until it is caught with a temporary file."""
    while True:
        os.kill(process.pid, signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), "it ended without being caught"
        if any(name.startswith(".") for name in os.listdir(folder)):
            return
        os.kill(process.pid, signal.SIGCONT)
        os.sched_yield()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_only_whole_files(build, tiny_gguf, number):
    picture(Path("b"), 32, 32)
    os.mkdir("out")
    process = subprocess.Popen(
        [build / "fovea", "encode", "-m", tiny_gguf, "--max-tokens=1", "--threads=1", "-o", "out"]
        + ["b"] * 20000,
        stdout=subprocess.DEVNULL,
        env=commands.environment(),
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    try:
        stop_while_writing(process, "out")
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.wait(commands.TIMEOUT) == -number
    finally:
        process.kill()
    assert [name for name in files("out") if name.startswith(".")] == []
    assert all(np.load(f"out/{name}").shape == (1, 96) for name in files("out"))


def test_a_failed_stdout_is_a_failure(fovea, encode, tiny_gguf):
    with open("/dev/full", "w") as full:
        for result in [fovea("--version", stdout=full), fovea("info", tiny_gguf, "--json", stdout=full)]:
            assert_one_line_failure(result, 1, "stdout: No space left")
    assert_one_line_failure(encode("a.png", "-o", "x.npy", preexec_fn=lambda: os.close(1)), 1, "stdout")
    assert np.load("x.npy").shape == (80, 96)


# ---- info, bench and pull ----


def test_info_describes_both_formats_alike(fovea, tiny_gguf, tiny_folder):
    shapes = {"family": "qwen3vl_merger", "blocks": 2, "tower_width": 64, "heads": 2, "row_width": 96}
    shapes |= {"feed_forward_width": 112, "patch_size": 16, "deepstack_parts": 1, "weight_types": "F32"}
    for model, file_format in [(tiny_gguf, "gguf"), (tiny_folder, "safetensors")]:
        info = json.loads(succeeded(fovea("info", model, "--json", "--size", "640x480")))
        assert info.items() >= (shapes | {"format": file_format, "path": str(model)}).items()
        assert info["weight_bytes"] == 4 * info["parameters"] > 0
        assert [info["grid"][key] for key in ["tokens", "columns", "rows"]] == [300, 20, 15]


def test_info_as_text_follows_the_settings(fovea, tiny_gguf):
    text = succeeded(fovea("info", tiny_gguf, "--size=4000x4000", "--max-tokens=256"))
    assert re.search(r"^family +qwen3vl_merger$", text, re.M)
    assert re.search(r"^grid +16x16, 256 tokens, seen as 512x512 pixels$", text, re.M)
    assert_one_line_failure(fovea("info", tiny_gguf, "--size=20000x20000"), 1, "250")


def test_json_survives_any_path(fovea, tiny_gguf):
    name = os.fsdecode(b'"\\\n\xc3\xa9\xed\xa0\x80.gguf')
    shutil.copy(tiny_gguf, name)
    assert json.loads(succeeded(fovea("info", name, "--json")))["path"].endswith('"\\\né???.gguf')


def test_bench_reports_every_stage(fovea, tiny_gguf, tmp_path):
    result = fovea("bench", "-m", tiny_gguf, "--runs", 1, "--json", env={"TMPDIR": str(tmp_path)})
    cases = json.loads(succeeded(result))["cases"]
    sizes = [(case["width"], case["height"], case["grid"]["tokens"]) for case in cases]
    assert sizes == [(640, 480, 300), (1024, 768, 768)]
    for case in cases:
        stages = case["stages"]
        assert list(stages) == ["decode", "resize", "tower", "write", "total"]
        assert stages["total"]["ms"] > stages["tower"]["ms"] > 0
        assert stages["tower"]["gflops"] > 0
        assert 0 < sum(part["ms"] for part in case["tower"].values()) < stages["total"]["ms"]
    assert files() == ["a.png"]


def test_bench_as_text_with_a_picture(fovea, tiny_gguf):
    text = succeeded(fovea("bench", "-m", tiny_gguf, "a.png", "--tokens", "20,80", "--runs", 2))
    assert re.findall(r"^a\.png, 320x256 pixels: grid (\w+)", text, re.M) == ["5x4", "10x8"]
    assert len(re.findall(r"^  tower +[\d.]+ +[\d.]+$", text, re.M)) == 2


def test_bench_names_a_bad_picture_before_loading(fovea):
    assert_one_line_failure(fovea("bench", "-m", "none", "a.png", "b.png"), 1, "^fovea: b.png: No such file")


@pytest.fixture
def hub():
    with closing(MockHub()) as server:
        server.files["mmproj.gguf"] = bytes(8 << 20)
        yield server


@pytest.fixture
def online(fovea, hub, tmp_path):
    variables = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "no_proxy": "*"}
    return partial(fovea, env=variables)


def test_pull_prints_the_path_and_a_few_lines(online, hub):
    result = online("pull", f"hf:{REPOSITORY}")
    assert result.returncode == 0, result.stderr
    assert Path(result.stdout.removesuffix("\n")).read_bytes() == hub.files["mmproj.gguf"]
    lines = result.stderr.splitlines()
    assert 2 <= len(lines) <= 5
    assert lines[-1] == "fovea: mmproj.gguf: 100% of 8.0 MiB"


def test_pull_draws_a_bar_on_a_terminal(online):
    screen, terminal = pty.openpty()
    assert online("pull", f"hf:{REPOSITORY}", stderr=terminal).returncode == 0
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how a terminal says that it has ended
        while part := os.read(screen, 4096):
            shown += part
    os.close(screen)
    assert re.search(rb"\r\[#{20}\] 100% of 8.0 MiB .* mmproj.gguf", shown)
    assert shown.count(b"\n") == 1


def test_other_commands_show_their_downloads(online, hub, tiny_gguf):
    hub.files["mmproj.gguf"] = tiny_gguf.read_bytes()
    result = online("worker", "--mmproj", f"hf:{REPOSITORY}")
    assert (result.returncode, result.stdout) == (0, "READY 96 fovea\n")
    assert "mmproj.gguf: 100%" in result.stderr
