"""A Ray Data stage with one encoder for each actor.

pictures = ray.data.read_binary_files("photos/", include_paths=True)
fovea.ray.encode(pictures, "hf:facebook/dinov2-small", column="bytes", actors=4).write_parquet("out/")
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

try:
    import pyarrow as pa
    import ray
except ModuleNotFoundError as error:
    raise ImportError(f"fovea.ray needs {error.name}; install fovea with its extra, fovea[ray]") from error

from fovea._arrow import RESULT_COLUMNS, holds_paths, pictures_in, result_columns
from fovea._cards import open_on
from fovea._errors import ArgumentError, ComputeError, DeviceError, OutOfMemoryError
from fovea._library import portable_name
from fovea._settings import Settings, to_structure

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["EncodeBatch", "encode"]


def _check(settings: Settings) -> None:
    if settings.get("device") is not None:
        raise ArgumentError("Ray chooses the device; set `gpus`, and `cards` unless they are NVIDIA's")
    to_structure(settings)


class EncodeBatch:
    """The actor, for `Dataset.map_batches` with batch_format="pyarrow". See `encode`."""

    def __init__(
        self,
        model: str,
        column: str = "path",
        prefix: str = "",
        keep_pictures: bool = False,
        cards: Sequence[str] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        _check(settings)
        self._column, self._keep_pictures = column, keep_pictures
        self._added = [prefix + name for name in RESULT_COLUMNS]
        gpus = ray.get_gpu_ids() if ray.is_initialized() else []  # or asking would start a cluster
        self._encoder = open_on(gpus, model, cards, settings)

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self._column not in batch.column_names:
            raise ArgumentError(f"there is no column {self._column!r}, only {batch.column_names}")
        if taken := [name for name in self._added if name in batch.column_names]:
            raise ArgumentError(f"the data set has columns {taken} already; give a `prefix`")
        pictures = batch[self._column]
        results = self._encoder.encode_many(pictures_in(pictures))
        if any(isinstance(result, ComputeError | DeviceError | OutOfMemoryError) for result in results):
            # A broken model or device must fail the job, and not turn every picture into an error.
            self._encoder.encode(np.full((64, 64, 3), 128, np.uint8))
        if not (self._keep_pictures or holds_paths(pictures.type) or pa.types.is_null(pictures.type)):
            batch = batch.drop_columns(self._column)
        device = self._encoder.device
        columns = result_columns(results, self._encoder.model.row_width, device.address or device.name)
        for name, column in zip(self._added, columns, strict=True):
            batch = batch.append_column(name, column)
        return batch


def encode(
    dataset: ray.data.Dataset,
    model: str | os.PathLike[str],
    *,
    column: str = "path",
    actors: int | tuple[int, int] = 1,
    cpus: float = 1,
    gpus: float = 0,
    cards: Sequence[str] | None = None,
    batch_size: int = 32,
    prefix: str = "",
    keep_pictures: bool = False,
    ray_options: Mapping[str, Any] | None = None,
    **settings: Unpack[Settings],
) -> ray.data.Dataset:
    """Adds the columns embedding, grid, device and error, each name after `prefix`.

    `column` holds paths, files' bytes or tensors; all but paths are dropped unless `keep_pictures`. A bad
    picture gives a row with an error and no embedding. `actors` is a number, or the least and the most.
    Each actor gets `cpus`, which is also its default number of threads, and `gpus`, at most 1. For cards
    other than NVIDIA's, `cards[n]` names Ray's GPU n. `ray_options` go to `map_batches`.
    """
    _check(settings)
    if not 0 <= gpus <= 1:
        raise ArgumentError(f"gpus is each actor's share of one card, from 0 to 1, not {gpus}")
    if cards is not None and (isinstance(cards, str) or not gpus):
        raise ArgumentError("cards is a list with a name for each GPU, and needs gpus above 0")
    if not settings.get("threads"):
        settings["threads"] = max(1, math.ceil(cpus))
    least, most = (actors, actors) if isinstance(actors, int) else actors
    return dataset.map_batches(
        EncodeBatch,
        fn_constructor_args=(portable_name(model),),
        fn_constructor_kwargs=dict(
            column=column, prefix=prefix, keep_pictures=keep_pictures, cards=cards, **settings
        ),
        compute=ray.data.ActorPoolStrategy(min_size=least, max_size=most),
        batch_format="pyarrow",
        batch_size=batch_size,
        num_cpus=cpus,
        num_gpus=gpus,
        **(ray_options or {}),
    )
