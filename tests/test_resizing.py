"""Resizing, against Pillow."""

import numpy as np
import pytest
from PIL import Image

from support.picture_files import noise, saved
from support.picture_tool import assert_pixels

FILTERS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]


def placements():
    """(size, canvas, scaled size, corner)"""
    stretches = [
        ((1008, 756), (296, 220)),
        ((305, 30), (320, 32)),
        ((30, 305), (32, 288)),
        ((1, 1), (64, 64)),
        ((64, 64), (1, 1)),
        ((2000, 10), (3, 40)),
        ((10, 2000), (300, 3)),
        ((97, 61), (97, 61)),
        ((97, 61), (97, 40)),
        ((97, 61), (130, 61)),
        ((100, 100), (90, 80)),  # the two sides of the rule that orders the passes
        ((100, 100), (90, 79)),
    ]
    for size, scaled in stretches:
        yield size, scaled, scaled, (0, 0)
    for scaled in ((97, 61), (97, 30), (50, 61), (200, 150), (90, 20)):
        for corner in ((0, 9), (13, 0), (-11, -7), (-20, 30), (64, 0), (0, -150)):
            yield (97, 61), (64, 64), scaled, corner
    random = np.random.default_rng(2)
    for top in [12] * 30 + [200] * 30:
        size, canvas, scaled = random.integers(1, top, (3, 2)).tolist()
        yield size, canvas, scaled, random.integers(-top // 4, top // 4, 2).tolist()


@pytest.fixture(scope="module")
def resizes():
    cases = []
    for size, canvas, scaled, corner in placements():
        # Black and white alone make the filters overshoot; other values show the rounding.
        pixels = noise(size[1], size[0], 3)
        pixels[..., 1] = pixels[..., 1] // 128 * 255
        image = Image.fromarray(pixels)
        for number, resample in enumerate(FILTERS):
            expected = Image.new("RGB", tuple(canvas))
            expected.paste(image.resize(scaled, resample), tuple(corner))
            suffix = "".join(f" {value}" for value in (*canvas, *scaled, *corner, number))
            cases.append((saved(image, "BMP"), suffix, np.asarray(expected)))
    return cases


@pytest.mark.parametrize(("cpu", "threads"), [("scalar", 1), ("scalar", 3), (None, 1), (None, 2), (None, 7)])
def test_resizing_gives_pillows_pixels(decoder, resizes, monkeypatch, cpu, threads):
    monkeypatch.delenv("FOVEA_CPU", raising=False)
    if cpu:
        monkeypatch.setenv("FOVEA_CPU", cpu)
    files, suffixes, expected = zip(*resizes, strict=True)
    for answer, pixels, suffix in zip(decoder.run(files, suffixes, threads), expected, suffixes, strict=True):
        assert_pixels(answer, pixels, note=suffix)
