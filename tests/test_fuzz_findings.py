"""The fuzz targets' seeds, and the faults that fuzzing found. These need no libFuzzer."""

import json

import pytest

from fuzz import models, seeds
from fuzz.corpus import compact
from fuzz.towers import CHECKPOINTS, MMPROJS
from support.commands import run

TARGETS = [target.__name__ for target in seeds.TARGETS]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    seeds.write(folder)
    return folder


@pytest.fixture
def replay(build, written):
    def check(target, *files):
        weights = {"FOVEA_FUZZ_WEIGHTS": str(written / "weights")}
        done = run(build / "tests" / f"{target}_fuzz", *files, env=weights)
        assert done.returncode == 0, done.stderr
        assert done.stderr.splitlines() == [str(file) for file in files]

    return check


def checkpoint(folder, family, config=None, preprocessor=None):
    """The changes go to the tower's own section, where it has one."""
    tower = CHECKPOINTS[family]
    whole = json.loads(compact(tower.config))
    whole.get("vision_config", whole).update(config or {})
    (folder / "config.json").write_text(compact(whole))
    (folder / "preprocessor_config.json").write_text(compact(tower.preprocessor | (preprocessor or {})))
    (folder / "model.safetensors").write_bytes(models.safetensors_file(tower.shapes))
    return folder


def test_every_target_has_seeds(request):
    sources = (request.path.parent / "fuzz").glob("*_fuzz.c")
    assert sorted(source.stem.removesuffix("_fuzz") for source in sources) == sorted(TARGETS)


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_have_their_targets_properties(replay, written, name):
    replay(name, *(written / "seeds" / name).iterdir())


def test_every_family_has_a_seed_that_opens(build, tmp_path):
    """A seed that is refused would leave its family's code out of the fuzzers' reach."""

    def family_of(model):
        done = run(build / "fovea", "info", "--json", model)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["family"]

    for family in CHECKPOINTS:
        assert family_of(checkpoint(tmp_path, family)) == family
    for family, tower in MMPROJS.items():
        (tmp_path / "mmproj.gguf").write_bytes(models.gguf_file(tower))
        assert family_of(tmp_path / "mmproj.gguf") == family
    (tmp_path / "config.json").write_text('{"model_type": "other"}')
    supported = run(build / "fovea", "info", tmp_path).stderr.split("supported: ")[1]
    assert sorted(supported.strip().split(", ")) == sorted(CHECKPOINTS)


@pytest.mark.parametrize(
    ("family", "config", "preprocessor", "cause"),
    [
        ("mlp", {}, {"rescale_factor": 1e39}, "rescale_factor must be a positive number in the range"),
        ("vit", {"layer_norm_eps": 1e39}, {}, "layer_norm_eps must be a positive number in the range"),
        ("clip", {"layer_norm_eps": 1e-46}, {}, "layer_norm_eps must be a positive number in the range"),
        ("qwen2vl_merger", {}, {"min_pixels": 5e-324}, "min_pixels must be a positive number in the range"),
        ("vit", {}, {"rescale_factor": 1e38}, "take pixels beyond"),
        ("vit", {}, {"image_std": [1, 1e-300, 1]}, "take pixels beyond"),
        ("qwen3vl_merger", {}, {"image_mean": -1e300}, "take pixels beyond"),
    ],
)
def test_a_setting_that_float32_cannot_carry_is_named(build, tmp_path, family, config, preprocessor, cause):
    done = run(build / "fovea", "info", checkpoint(tmp_path, family, config, preprocessor))
    assert done.returncode == 1
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("Vulkan" + "0" * 252 + "1", 1),
        ("Vulkan" + "0" * 253 + "1", None),
        ("GPU-a" + "-" * 253 + "b", 0),
        ("GPU-a" + "-" * 254 + "f", None),
    ],
    ids=["longest_number", "cut_number", "longest_uuid", "cut_uuid"],
)
def test_a_device_name_is_read_whole_or_matches_nothing(build, tmp_path, name, entry):
    cards = [{"api": "vulkan", "type": "discrete", "uuid": digits * 16} for digits in ("ab", "cd")]
    (tmp_path / "machine.json").write_text(compact({"entries": cards}))
    done = run(build / "fovea", "devices", "--json", "--from", tmp_path / "machine.json", "--device", name)
    if "only these backends" in done.stderr:
        pytest.skip("this build has no Vulkan backend")
    assert done.returncode == (3 if entry is None else 0)
    assert json.loads(done.stdout)["choice"]["entry"] == entry


@pytest.mark.parametrize(
    "line", ["drm-total-vram:2048 MiB", "drm-client-id:123456", "drm-pdev:0000:03:00.0 and more"]
)
def test_an_fdinfo_line_is_never_read_in_part(replay, tmp_path, line):
    """The first byte has the target pad the value, so each line is cut at each of its characters."""
    for blanks in range(128):
        (tmp_path / str(blanks)).write_bytes(bytes([blanks]) + f"{line}\n".encode())
    replay("fdinfo", *tmp_path.iterdir())
