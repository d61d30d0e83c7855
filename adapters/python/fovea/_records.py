"""What an encoder returns: plain values that outlive it. Fields have the names of include/fovea.h."""

import ctypes
import os
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Grid:
    """Rows are `leading` class tokens, then `columns` x `rows` cells, left to right and top to bottom.

    A model that cuts tiles gives `tile_columns` x `tile_rows` of them and then an overview, each of
    `tile_tokens` cells. `pixel_width` and `pixel_height` are the picture as the network sees it.
    """

    tokens: int
    columns: int
    rows: int
    leading: int
    row_width: int
    pixel_width: int
    pixel_height: int
    tile_columns: int
    tile_rows: int
    tile_tokens: int


class Encoded(NamedTuple):
    rows: NDArray[np.float32]
    """[grid.tokens, grid.row_width]; the caller's own."""
    grid: Grid


@dataclass(frozen=True)
class ModelInfo:
    path: str
    family: str
    format: str
    weight_types: str
    parameters: int
    weight_bytes: int
    blocks: int
    tower_width: int
    heads: int
    feed_forward_width: int
    patch_size: int
    row_width: int
    deepstack_parts: int
    min_tokens: int
    max_tokens: int


@dataclass(frozen=True)
class DeviceInfo:
    """Where an encoder runs, and why. `address` is the card's PCI address; empty for the CPU."""

    backend: str
    name: str
    kernels: str
    threads: int
    device_bytes: int
    streamed_bytes: int
    address: str
    reason: str


@dataclass(frozen=True)
class Stage:
    name: str
    milliseconds: float
    flop: float


Record = TypeVar("Record", Grid, ModelInfo, DeviceInfo, Stage)


def copy_of(structure: ctypes.Structure, kind: type[Record], **given: Any) -> Record:
    values: dict[str, Any] = {f.name: getattr(structure, f.name) for f in fields(kind) if f.name not in given}
    values |= given
    values |= {name: os.fsdecode(value) for name, value in values.items() if isinstance(value, bytes)}
    return kind(**values)
