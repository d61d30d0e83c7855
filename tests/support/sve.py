"""SVE1, the file that a worker writes: five int32 (magic, tokens, columns, rows, width), then the rows."""

from pathlib import Path

import numpy as np

from support.measure import Rows

MAGIC = 0x31455653


def read(path: Path) -> Rows:
    magic, tokens, _, _, width = header = np.fromfile(path, "<i4", count=5)
    assert magic == MAGIC
    return np.fromfile(path, np.float32, offset=header.nbytes).reshape(tokens, width)


def write(path: Path, rows: Rows, columns: int) -> None:
    tokens, width = rows.shape
    with path.open("wb") as file:
        np.array([MAGIC, tokens, columns, tokens // columns, width], "<i4").tofile(file)
        rows.tofile(file)
