"""The CUDA backend beyond the accuracy tests' small towers. Without a card the quick ones are emulated."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image

from support import checkpoints, commands, cuda, measure, photos, vulkan

pytestmark = pytest.mark.skipif(bool(cuda.device().missing), reason=f"no CUDA: {cuda.device().missing}")
needs_a_card = pytest.mark.skipif(cuda.device().emulated, reason="too slow for the CUDA emulator")

# Alone and packed, these take different tiles, and more of them than the card holds at once.
SIZES = [(32, 32), (640, 480), (1024, 768), (1500, 1100), (333, 777)]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(folder, **shape):
    tower = checkpoints.qwen_tower(checkpoints.QwenTower(blocks=2, **shape))
    return checkpoints.save(tower, checkpoints.qwen_processor(min_pixels=32 * 32), folder)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("wide"), heads=16, head_size=72, feed_forward=4304, output=512)


def run(build, *arguments, through=()):
    return commands.run(
        *through, build / "fovea", "encode", *cuda.FLAGS, *arguments, env=cuda.device().environment
    )


def encode(build, model, sizes, *flags, through=()):
    pictures = [photos.save(photos.photo("coffee", size), Path(f"{size[0]}.png")) for size in sizes]
    done = run(build, "-m", model, *pictures, "-o", "out/", "--max-tokens", 2048, *flags, through=through)
    assert done.returncode == 0, done.stdout + done.stderr
    return [np.load(f"out/{picture.stem}.npy") for picture in pictures], done.stdout


def least_budget(build, model, tokens):
    refused = run(
        build,
        "-m",
        model,
        commands.picture(Path("a.png")),
        "-o",
        "a.npy",
        "--max-tokens",
        tokens,
        "--vram-budget",
        1,
    )
    return vulkan.need_in_mib(refused.stderr)


def same_bytes(first, second):
    return [rows.tobytes() for rows in first] == [rows.tobytes() for rows in second]


@needs_a_card
def test_a_published_width_matches_float32_and_repeats(build, wide):
    rows = encode(build, wide, SIZES)[0]
    exact = encode(build, wide, SIZES, "--precision", "f32")[0]
    measure.check(
        exact[1],
        encode(build, wide, SIZES[1:2], "--precision", "f32", "--backend", "cpu")[0][0],
        measure.FLOAT32,
    )
    for tier in (
        rows,
        encode(build, wide, SIZES, "--cuda-tier", 2)[0],
        encode(build, wide, SIZES, "--cuda-tier", 1)[0],
    ):
        for got, wanted in zip(tier, exact, strict=True):
            measure.check(got, wanted, measure.SEEDED)
    assert same_bytes(encode(build, wide, SIZES, "--batch-tokens", 1)[0], rows)
    assert same_bytes(encode(build, wide, SIZES[::-1])[0][::-1], rows)


@needs_a_card
def test_every_budget_gives_the_resident_bytes(build, wide):
    rows = encode(build, wide, SIZES)[0]
    need = least_budget(build, wide, 2048)
    for budget in (need, need + 15):
        assert same_bytes(encode(build, wide, SIZES, "--vram-budget", budget)[0], rows)


@pytest.mark.repeat
@pytest.mark.parametrize("tier", [2, 3])
def test_slices_of_streamed_weights_give_the_resident_bytes(build, tmp_path, tier):
    """700 rows make three slices, the last of them short. Tier 3 fuses the norm that follows them."""
    model = saved(tmp_path / "model", heads=1, head_size=64, feed_forward=4096)
    need, flags = least_budget(build, model, 192), ["--max-tokens", 192, "--cuda-tier", tier]
    assert need <= 4 * 192 * 4096 * 2 / 2**20  # what the hidden rows alone would take whole
    sliced = encode(build, model, [(800, 224)], *flags, "--vram-budget", need)[0]
    assert same_bytes(sliced, encode(build, model, [(800, 224)], *flags)[0])


@pytest.mark.parametrize("tier", [2, 3])
def test_a_size_that_repeats_is_replayed_with_the_same_bytes(build, tmp_path, tier):
    """A size is recorded when it comes twice in a row. Both have the same rows and tiles."""
    model = saved(tmp_path / "model", heads=1, head_size=64, feed_forward=64)
    flat, upright = (96, 64), (64, 96)
    sizes = [flat, flat, flat, upright, flat, upright, upright, upright]
    noise = np.random.default_rng(0)
    for index, size in enumerate(sizes):
        Image.fromarray(noise.integers(0, 256, (*size[::-1], 3), np.uint8)).save(f"{index}.png")

    def rows(order, folder):
        flags = ["-m", model, "-o", f"{folder}/", "--cuda-tier", tier, "--max-tokens", 6, "--batch-tokens", 1]
        variables = cuda.device().environment | {"EMULATOR_GRAPHS": "1"}
        pictures = [f"{index}.png" for index in order]
        done = commands.run(build / "fovea", "encode", *cuda.FLAGS, *flags, *pictures, env=variables)
        assert done.returncode == 0, done.stderr
        return [np.load(f"{folder}/{index}.npy") for index in range(len(sizes))], done.stderr.count("a graph")

    repeated, replays = rows(range(len(sizes)), "repeated")
    alternating, none = rows([0, 3, 1, 5, 2, 6, 4, 7], "alternating")
    # The first recording is of no use when the second pair comes, so it stays, and serves the third.
    paired, later = rows([0, 1, 3, 5, 2, 4, 6, 7], "paired")
    assert same_bytes(repeated, alternating)
    assert same_bytes(paired, alternating)
    if cuda.device().emulated:
        records = tier < 3 or cuda.toolkit_version() >= 13
        assert (replays, none, later) == ((3, 0, 2) if records else (0, 0, 0))


@needs_a_card
@pytest.mark.parametrize("query", [300, -300])
def test_an_offset_of_thousands_in_all_scores_changes_nothing(build, tmp_path, query):
    """At head size 72 the softmax's reference travels in two float16 parts, and this needs both."""

    def rows(bias):
        config = transformers.ViTConfig(
            hidden_size=144, num_hidden_layers=1, num_attention_heads=2, image_size=320
        )
        tower = checkpoints.seeded(transformers.ViTModel(config))
        for name, parameter in tower.named_parameters():
            if found := re.search(r"\.([qk])(uery|ey|_proj)\.", name):
                parameter[0] = 0 if name.endswith("weight") else bias if found[1] == "q" else 100
        processor = transformers.ViTImageProcessorPil(size={"height": 320, "width": 320})
        return encode(build, checkpoints.save(tower, processor, tmp_path / str(bias)), SIZES[1:2])[0][0]

    shifted, plain = rows(query), rows(0)
    assert shifted.tobytes() != plain.tobytes()
    measure.check(shifted, plain, measure.SEEDED)


def test_a_result_that_is_not_finite_is_an_error(build, tmp_path):
    tower = checkpoints.qwen_tower(checkpoints.TINY)
    tower.merger.linear_fc2.weight.view(-1)[-1] = np.inf
    model = checkpoints.save(tower, checkpoints.qwen_processor(), tmp_path / "model")
    done = run(build, "-m", model, commands.picture(Path("a.png")), "-o", "a.npy")
    assert (done.returncode, "not finite" in done.stderr) == (1, True), done.stderr


@needs_a_card
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
@pytest.mark.parametrize(
    ("head_size", "flags"), [(72, "--cuda-tier 3"), (72, "--cuda-tier 2"), (20, "--precision f32")]
)
def test_the_sanitizer_finds_nothing(build, tmp_path, tool, head_size, flags):
    sanitizer = shutil.which("compute-sanitizer")
    if not sanitizer:
        pytest.skip("compute-sanitizer is not installed")
    model = saved(tmp_path / "model", heads=3, head_size=head_size, feed_forward=811)
    through = [sanitizer, "--tool", tool, "--error-exitcode", 9, "--target-processes", "application-only"]
    said = encode(build, model, [(32, 32), (420, 290)], *flags.split(), through=through)[1]
    assert "SUMMARY: 0 " in said, said
