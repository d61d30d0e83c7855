"""The benchmark's models and pictures, made on first use and kept in the cache folder."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support import checkpoints, mmproj, mtmd, photos, text_gguf

TOWERS = {
    # The encoder of Qwen3.8-Flash-Next: 908 MB in BF16.
    "reference": checkpoints.QwenTower(heads=16, head_size=72, feed_forward=4304, output=2560, blocks=27),
    "tiny": checkpoints.QwenTower(),
}
# By token count. The last is a 12-megapixel photograph, which a limit of 1024 tokens shrinks.
PICTURE_SIZES = {300: (640, 480), 768: (1024, 768), 1024: (1024, 1024), 4096: (2048, 2048), 972: (4032, 3024)}


def kept(path: Path, make: Callable[[Path], object]) -> Path:
    """An interrupted run must not leave half a file under the final name."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{path.name}")
        make(partial)
        partial.rename(path)
    return path


def picture(folder: Path, tokens: int) -> Path:
    width, height = PICTURE_SIZES[tokens]
    path = folder / f"photo-{width}x{height}.jpg"
    return kept(path, lambda partial: photos.save(photos.mosaic(width, height), partial))


def _model(tower: str) -> Any:
    """In BF16, as checkpoints are published, so that every file holds the same weights."""
    return checkpoints.qwen_tower(TOWERS[tower]).bfloat16()


def gguf_file(folder: Path, tower: str, file_type: str) -> Path:
    path = folder / f"{tower}-{file_type.lower()}.gguf"
    return kept(path, lambda partial: mmproj.write(_model(tower), partial, file_type))


def checkpoint(folder: Path, tower: str) -> Path:
    processor = checkpoints.qwen_processor()
    return kept(folder / tower, lambda partial: checkpoints.save(_model(tower), processor, partial))


def text_model(folder: Path, tower: str) -> Path:
    return kept(folder / f"{tower}-text.gguf", lambda partial: text_gguf.write(TOWERS[tower], partial))


def parse_folders(description: str | None) -> tuple[Path, Path]:
    """The build and the cache, for a benchmark that takes no other option."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--build", type=Path, default=os.environ.get("FOVEA_BUILD", "build"))
    parser.add_argument("--cache", type=Path, default=mtmd.CACHE / "bench", help="for models and pictures")
    options = parser.parse_args()
    return options.build.resolve(), options.cache.resolve()
