"""Vulkan's arithmetic without matrices: packed float16, the mixed dot product and int8."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from support import cases, checkpoints, commands, int8, measure, vulkan
from support.targets import LARGE

# It has the shaders of the accuracy tests' head_72, so a software device compiles no more.
TOWER = checkpoints.QwenTower(head_size=72, blocks=1)
SEEDED_INT8 = measure.Bar(worst=0.998, mean=0.999)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch, spy):
    monkeypatch.chdir(tmp_path)
    commands.picture(Path("a.png"), 128, 96)


def saved(tower):
    return checkpoints.save(tower, checkpoints.qwen_processor(min_pixels=32 * 32), Path("model"))


@pytest.fixture
def encode(build, spy):
    """Returns the rows and the log. Keywords in capitals are the spy's settings."""

    def run(model, *flags, **settings):
        if settings and not vulkan.device().software:
            pytest.skip("the spy disguises a software device")
        device = vulkan.device()
        variables = (device.unvalidated_environment if settings else device.environment) | spy.environment(
            **settings
        )
        arguments = [
            "encode",
            "-v",
            "-m",
            model,
            "a.png",
            "-o",
            "a.npy",
            "--max-tokens",
            16,
            "--vulkan-tier",
            1,
        ]
        done = commands.run(build / "fovea", *arguments, *flags, env=variables)
        assert done.returncode == 0, done.stderr
        vulkan.assert_layers_silent(done)
        return np.load("a.npy"), done.stderr

    return run


EXACT = ["--backend", "cpu", "--precision", "f32"]
FLOAT16 = ["--backend", "vulkan", "--vulkan-float16", "on"]


def test_edge_filters_on_a_smooth_sky(encode):
    """Each filter is its upper half less its lower half, so the sky's brightness cancels."""
    tower = checkpoints.qwen_tower(TOWER)
    filters = tower.patch_embed.proj.weight
    with torch.no_grad():
        filters[..., :8, :] *= 300
        filters[..., 8:, :] = -filters[..., :8, :].flatten(-2).flip(-1).roll(1, -1).unflatten(-1, (8, 16))
    sky = 240 + (np.random.default_rng(0).random((96, 128, 3)) < 0.1)
    Image.fromarray(sky.astype(np.uint8)).save("a.png")
    model = saved(tower)
    rows, log = encode(model, *FLOAT16)
    assert re.search("packed float16|float16 dots", log)
    measure.check(rows, encode(model, *EXACT)[0], measure.SEEDED)


@pytest.mark.parametrize("case", ["linear", "attention"] if LARGE else ["attention/72 sharp"])
def test_the_mixed_dot_product_matches_plain_loops(build, spy, case):
    if not vulkan.device().software:
        pytest.skip("a device that has it is checked with its other kernels")
    variables = vulkan.device().unvalidated_environment | spy.environment(MIXED_DOT=1)
    flags = ["--backend", "vulkan", "--precision", "auto", "--kernels", "dots", "--case", case]
    done = commands.run(build / "tests/check_kernels", *flags, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("case", ["attention"] if LARGE else ["attention/72", "attention/20 heads clamped"])
def test_tiled_attention_matches_plain_loops(build, case):
    flags = ["--backend", "vulkan", "--tier", 1, "--precision", "auto", "--kernels", "float16, tuned"]
    variables = vulkan.device().environment | vulkan.TILED_ATTENTION
    done = commands.run(build / "tests/check_kernels", *flags, "--case", case, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr
    vulkan.assert_layers_silent(done)


# ---- int8. Its other cases are in test_int8.py, and are slow on a software device ----


@pytest.mark.parametrize("name", ["outliers_beyond_f16", *["beyond_f16"] * LARGE])
def test_int8_takes_activations_beyond_float16(name, tmp_path):
    case = cases.CASES[name](tmp_path)
    results, log = int8.encode("vulkan", case.model, case.pictures, tmp_path, *case.flags)
    assert len(re.findall("self-test", log)) == 1
    for rows, expected in zip(results, case.expected, strict=True):
        measure.check(rows, expected, SEEDED_INT8)


INT8 = ["--backend", "vulkan", "--precision", "int8", "--vulkan-float16", "off"]


@pytest.mark.large
def test_int8_halves_the_weights_and_streams_them_alike(encode, spy):
    model = saved(checkpoints.qwen_tower(checkpoints.QwenTower(head_size=72, feed_forward=8192, blocks=4)))

    def on_device():
        return sum(size for size, on_device in spy.allocations() if on_device)

    encode(model, *INT8, "--precision", "auto", "--batch-tokens", 1)
    halves = on_device()
    resident, _ = encode(model, *INT8, "--batch-tokens", 1)
    assert on_device() < 0.7 * halves
    streamed, log = encode(model, *INT8, "--batch-tokens", 1, "--vram-budget", halves >> 21)
    assert "streaming weights" in log
    assert streamed.tobytes() == resident.tobytes()


@pytest.mark.large
def test_the_self_test_sees_wrong_integer_products(encode):
    model = saved(checkpoints.qwen_tower(TOWER))
    rows, log = encode(model, *INT8, UNSIGNED_DOT=1)
    assert re.search("runs with tier 1, float16 storage, because its self-test failed.*int8", log)
    assert "int8 runs as auto" in log
    measure.check(rows, encode(model, *EXACT)[0], measure.SEEDED)
