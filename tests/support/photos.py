"""Real photographs, from those that come inside the scikit-image package."""

from pathlib import Path

import skimage.data
from PIL import Image

NAMES = ("astronaut", "chelsea", "coffee", "rocket")


def photo(name: str, size: tuple[int, int] | None = None) -> Image.Image:
    picture = Image.fromarray(getattr(skimage.data, name)())
    return picture.resize(size, Image.Resampling.LANCZOS) if size else picture


def mosaic(width: int, height: int) -> Image.Image:
    """Photographs side by side at their own scale. An enlarged one would be smooth and decode too fast."""
    side = 300
    tiles = [photo(name).crop((100, 0, 100 + side, side)) for name in NAMES]
    picture = Image.new("RGB", (width, height))
    for top in range(0, height, side):
        for left in range(0, width, side):
            picture.paste(tiles[(left + 2 * top) // side % len(tiles)], (left, top))
    return picture


def save(picture: Image.Image, path: Path) -> Path:
    picture.save(path, quality=92)
    return path
