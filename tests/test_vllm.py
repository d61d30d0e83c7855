"""`--format vllm`, read back as vLLM's documentation says that the server does."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import checkpoints, clip_families, commands, measure


@pytest.fixture
def encode(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda model, *arguments: commands.run(build / "fovea", "encode", "-m", model, *arguments)


def array_of(text):
    return np.load(io.BytesIO(base64.b64decode(text, validate=True)), allow_pickle=False)


def test_qwen_gets_its_rows_and_its_grid_in_patches(encode, tiny_folder):
    pictures = [commands.picture(Path(f"{width}.png"), width, 256) for width in (320, 352)]
    for name in ("vllm", "npy"):
        assert encode(tiny_folder, *pictures, "-o", "out/", "--format", name).returncode == 0
    for picture in pictures:
        part = json.loads(Path(f"out/{picture.stem}.json").read_text())
        assert (list(part), part["type"]) == (["type", "image_embeds"], "image_embeds")
        rows, grid = (array_of(part["image_embeds"][key]) for key in ("image_embeds", "image_grid_thw"))
        assert rows.dtype == np.float32
        np.testing.assert_array_equal(rows, np.load(f"out/{picture.stem}.npy"))
        wanted = checkpoints.qwen_processor()(images=Image.open(picture))["image_grid_thw"][0]
        assert (grid.dtype, grid.tolist()) == (np.int64, list(wanted))


def test_llava_gets_its_rows_as_a_plain_string(encode, tmp_path):
    case = clip_families.CASES["llava"](tmp_path)
    assert encode(case.model, case.pictures[0], "-o", "a.json", "--format", "vllm").returncode == 0
    part = json.loads(Path("a.json").read_text())
    assert (list(part), part["type"]) == (["type", "image_embeds"], "image_embeds")
    measure.check(array_of(part["image_embeds"]), case.expected[0], measure.SEEDED)


def test_a_json_name_needs_the_format(encode, tiny_folder):
    picture = commands.picture(Path("a.png"))
    assert encode(tiny_folder, picture, "-o", "a.json").returncode == 2
    assert encode(tiny_folder, picture, "-o", "a.json", "--format", "vllm").returncode == 0
    assert json.loads(Path("a.json").read_text())["type"] == "image_embeds"


def test_rows_that_vllm_cannot_take_are_refused(encode, tiny_folder, tiny_vit):
    arguments = [commands.picture(Path("a.png")), "-o", "a.json", "--format", "vllm"]
    for done, cause in [
        (encode(tiny_vit, *arguments), "not for vit"),
        (encode(tiny_folder, *arguments, "--pool", "mean"), "--pool"),
        (encode(tiny_folder, *arguments, "--normalize"), "--normalize"),
    ]:
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert not Path("a.json").exists()
