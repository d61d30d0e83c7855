"""`fovea info`, `fovea bench` and `fovea pull`."""

import json
import os
import pty
import re
import shutil
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

from support.cli import assert_one_line_failure, files, succeeded
from support.mock_hub import REPOSITORY, MockHub

pytestmark = pytest.mark.usefixtures("beside_a_picture")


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
