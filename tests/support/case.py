"""A model on disk, with pictures and the rows that transformers gives for them in float32."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from support import checkpoints, photos, reference
from support.measure import Rows

# File name: photograph and size.
PICTURES = {
    "landscape.jpg": ("chelsea", (451, 300)),  # 14x9 tokens, 504 patches
    "portrait.png": ("astronaut", (230, 350)),
    "dot.png": ("coffee", (1, 1)),
    "strip.png": ("rocket", (305, 30)),
    "tie.png": ("coffee", (336, 272)),  # 10.5 by 8.5 tokens, which round to even
    "long.jpg": ("rocket", (1700, 70)),  # more patches across than the position table has
}
PHOTOS = ("landscape.jpg", "portrait.png")


@dataclass(frozen=True)
class Case:
    model: Path
    pictures: list[Path]
    expected: list[Rows]
    flags: tuple[str, ...] = ()
    top_tier: int = 3  # of Vulkan; the third takes heads of up to 128


def picture_file(folder: Path, name: str) -> Path:
    return photos.save(photos.photo(*PICTURES[name]), folder / name)


def make_case(folder: Path, path: Path, tower: Any, processor: Any, names: Sequence[str]) -> Case:
    pictures = [picture_file(folder, name) for name in names]
    return Case(path, pictures, [reference.rows(tower, processor, Image.open(file)) for file in pictures])


def saved(folder: Path, model: Any, processor: Any, names: Sequence[str] = PHOTOS) -> Case:
    return make_case(folder, checkpoints.save(model, processor, folder / "model"), model, processor, names)
