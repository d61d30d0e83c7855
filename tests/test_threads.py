"""Threads that share the library. scripts/test-threads runs these under ThreadSanitizer, where a race fails
the program. They do without PyTorch, whose import would take longer than they do."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import commands
from support.picture_files import KINDS, photo, saved
from support.targets import LARGE

WIDTH, PATCH = 32, 4
ENVIRONMENT = {"FOVEA_BACKEND": "cpu", "FOVEA_MAX_TOKENS": "24", "FOVEA_BATCH_TOKENS": "48"}


@pytest.fixture
def model(tmp_path):
    """A Qwen3-VL tower of one block."""
    merged = 4 * WIDTH
    shapes = {
        "patch_embed.proj": (WIDTH, 3, 2, PATCH, PATCH),
        "blocks.0.attn.qkv": (3 * WIDTH, WIDTH),
        "merger.linear_fc1": (merged, merged),
        "merger.linear_fc2": (WIDTH, merged),
        **{f"blocks.0.{name}": (WIDTH, WIDTH) for name in ["attn.proj", "mlp.linear_fc1", "mlp.linear_fc2"]},
        **dict.fromkeys(["blocks.0.norm1", "blocks.0.norm2", "merger.norm"], (WIDTH,)),
    }
    shapes = {
        f"{name}.{part}": shape[:rank]
        for name, shape in shapes.items()
        for part, rank in [("weight", 5), ("bias", 1)]
    }
    shapes["pos_embed.weight"] = (16, WIDTH)
    random = np.random.default_rng(1)
    folder = tmp_path / "model"
    folder.mkdir()
    tensors = {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {"model_type": "qwen3_vl_vision", "depth": 1, "num_heads": 2, "num_position_embeddings": 16}
    config |= dict.fromkeys(["hidden_size", "intermediate_size", "out_hidden_size"], WIDTH)
    config |= {"patch_size": PATCH, "deepstack_visual_indexes": []}
    (folder / "config.json").write_text(json.dumps(config))
    processor = {"size": {"shortest_edge": 64, "longest_edge": 1 << 20}, "patch_size": PATCH}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def write_pictures(build, folder, count):
    formats = commands.run(build / "fovea", "--version").stdout
    kinds = [kind for kind in KINDS if kind.lower() in formats]
    folder.mkdir()
    paths = [folder / f"{index}.{kinds[index % len(kinds)].lower()}" for index in range(count)]
    for index, path in enumerate(paths):
        path.write_bytes(saved(photo(16 + index * 13 % 90, 16 + index * 7 % 50), path.suffix[1:].upper()))
    return paths


@pytest.mark.parametrize("precision", ["auto", "int8"])
def test_encoders_open_work_and_close_side_by_side(build, model, tmp_path, precision):
    pictures = write_pictures(build, tmp_path / "in", 6)
    env = ENVIRONMENT | {"FOVEA_PRECISION": precision}
    done = commands.run(build / "tests/share_threads", 40 if LARGE else 2, model, *pictures, env=env)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@pytest.mark.parametrize("as_folder", [False, True])
def test_readers_and_writers_of_many_files(build, model, tmp_path, as_folder):
    pictures = write_pictures(build, tmp_path / "in", 400 if LARGE else 30)
    for path in pictures[5::10]:
        path.write_bytes(path.read_bytes()[:60])
    inputs, outputs = [tmp_path / "in"] if as_folder else pictures, []
    for threads in (1, 4):
        out = tmp_path / f"out{threads}"
        done = commands.run(
            build / "fovea", "encode", "-m", model, *inputs, "-o", out, "--threads", threads, env=ENVIRONMENT
        )
        assert (done.returncode, "Sanitizer" in done.stderr) == (1, False), done.stderr
        outputs.append({path.name: path.read_bytes() for path in out.glob("*.npy")})
    assert len(outputs[0]) == len(pictures) * 9 // 10
    assert outputs[0] == outputs[1]
