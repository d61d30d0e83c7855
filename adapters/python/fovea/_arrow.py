"""Pictures from Arrow columns, and results to them. Only Arrow's own types are written."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pyarrow as pa

from fovea._errors import ArgumentError, FoveaError
from fovea._records import Encoded, Grid

_GRID = pa.struct([(field.name, pa.int32()) for field in fields(Grid)])
RESULT_COLUMNS = ("embedding", "grid", "device", "error")


def holds_paths(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _holds_files(kind: pa.DataType) -> bool:
    """As Hugging Face's datasets store pictures."""
    return bool(pa.types.is_struct(kind)) and {"bytes", "path"} <= {field.name for field in kind}


def pictures_in(column: pa.ChunkedArray) -> Iterator[Any]:
    kind = column.type
    if _holds_files(kind):
        return (file and file["path" if file["bytes"] is None else "bytes"] for file in column.to_pylist())
    binary = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    tensors = isinstance(kind, pa.ExtensionType)  # Ray's, from read_images and from_numpy
    if holds_paths(kind) or binary or tensors or pa.types.is_null(kind):
        return (value.as_py() for value in column)
    if isinstance(kind, pa.FixedShapeTensorType):
        return (value.to_numpy() if value.is_valid else None for value in column)
    raise ArgumentError(f"a column of pictures holds paths, files' bytes or tensors, not {kind}")


def _embeddings(results: Sequence[Encoded | FoveaError], row_width: int) -> pa.Array:
    rows = [result.rows for result in results if isinstance(result, Encoded)]
    values = np.concatenate(rows).ravel() if rows else np.empty(0, np.float32)
    counts = [len(result.rows) if isinstance(result, Encoded) else 0 for result in results]
    return pa.LargeListArray.from_arrays(
        np.cumsum([0, *counts]),
        pa.FixedSizeListArray.from_arrays(values, row_width),
        mask=pa.array([isinstance(result, FoveaError) for result in results], pa.bool_()),
    )


def result_columns(results: Sequence[Encoded | FoveaError], row_width: int, device: str) -> list[pa.Array]:
    """In the order of RESULT_COLUMNS. The types are the same whichever pictures failed."""
    grids = [asdict(result.grid) if isinstance(result, Encoded) else None for result in results]
    errors = [
        None if isinstance(result, Encoded) else f"{type(result).__name__}: {result}" for result in results
    ]
    return [
        _embeddings(results, row_width),
        pa.array(grids, _GRID),
        pa.array([device] * len(results), pa.string()),
        pa.array(errors, pa.string()),
    ]
