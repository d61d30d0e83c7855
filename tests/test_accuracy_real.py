"""Published weights on real photographs, against transformers in float32 and in its own bfloat16."""

from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import transformers
from PIL import Image

from support import int8, measure, photos, reference

pytestmark = pytest.mark.download

MODELS = {
    "facebook/dinov2-small": (transformers.BitImageProcessorPil, photos.NAMES),
    "google/vit-base-patch16-224": (transformers.ViTImageProcessorPil, photos.NAMES[:2]),
}


@dataclass
class RealCase:
    model: Path
    pictures: list[Path]
    float32: list[measure.Rows]
    bfloat16: list[measure.Rows]


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.large] * ("base" in name)) for name in MODELS],
)
def real(request, tmp_path_factory):
    processor_class, names = MODELS[request.param]
    for file in ("config.json", "preprocessor_config.json", "model.safetensors"):
        model = Path(huggingface_hub.hf_hub_download(request.param, file)).parent
    processor = processor_class.from_pretrained(model)
    folder = tmp_path_factory.mktemp("photos")
    pictures = [photos.save(photos.photo(name), folder / f"{name}.jpg") for name in names]

    def rows(dtype):
        tower = transformers.AutoModel.from_pretrained(model, dtype=dtype)
        return [reference.rows(tower, processor, Image.open(picture)) for picture in pictures]

    return RealCase(model, pictures, rows("float32"), rows("bfloat16"))


def no_worse_than(bfloat16, float32):
    theirs = measure.cosines(bfloat16, float32)
    return measure.Bar(worst=float(theirs.min()), mean=max(measure.REAL_MEAN, float(theirs.mean())))


def test_rows_match(build, real, target, tmp_path, record_property):
    pictures = real.pictures[:1] if target.slow else real.pictures
    checks = []
    for index, rows in enumerate(target.encode(build, real.model, pictures, tmp_path)):
        wanted = real.float32[index]
        bar = measure.FLOAT32 if target.precision == "f32" else no_worse_than(real.bfloat16[index], wanted)
        checks.append(measure.check(rows, wanted, bar))
    record_property("accuracy", max(checks)[1])


@pytest.mark.parametrize("level", int8.LEVELS)
def test_int8_rows_match(real, level, tmp_path, record_property):
    results, _ = int8.encode(level, real.model, real.pictures, tmp_path)
    rows, wanted = np.concatenate(results), np.concatenate(real.float32)
    each = measure.cosines(rows, wanted)
    record_property("accuracy", f"int8: worst {each.min():.4f}, mean {each.mean():.5f}")
    # The worst token has no bar: in ViT-base, rounding one kind of layer alone can send a token far off.
    assert each.mean() >= 0.995
    assert np.quantile(each, 0.01) >= 0.98
    assert np.quantile(np.abs(measure.lengths(rows) / measure.lengths(wanted) - 1), 0.99) <= 0.03
