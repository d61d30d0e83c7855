"""The encoder."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fovea import _abi
from fovea._arrays import check_size
from fovea._errors import FoveaError, exception
from fovea._library import c_text, call, library, portable_name
from fovea._opening import Progress, open_handle
from fovea._pictures import Decoded, Picture, decode_ahead, is_pillow_image
from fovea._records import DeviceInfo, Encoded, Grid, ModelInfo, Stage, copy_of
from fovea._settings import Settings, to_structure

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# A call into the library ends at either. They bound the memory of decoded pictures and of rows held twice.
GROUP_PIXELS = 100_000_000
GROUP_PICTURES = 64


class Encoder:
    """A model loaded on a device.

    `model` is an mmproj GGUF file, a Hugging Face checkpoint folder or "hf:OWNER/NAME[/FILE]". A download
    calls `progress(file, bytes_done, bytes_in_all)`. `profile` makes `stages` time the parts of the tower.

    Threads may share an encoder, and take turns. Pickling keeps the arguments, and unpickling opens anew.
    """

    model: ModelInfo
    device: DeviceInfo

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        progress: Progress | None = None,
        profile: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        name = c_text(model, "the model")
        structure = to_structure(settings)
        structure.profile = bool(profile)
        self._handle = open_handle(self, name, structure, progress)
        self.model, self.device = self._handle.use(_describe)
        self._reopen = partial(type(self), portable_name(model), profile=profile, **settings)

    def encode(self, picture: Picture) -> Encoded:
        """`picture` is a path, a file's bytes, a Pillow image or an array of [height, width, channels]."""
        self._handle.check()
        [result] = self._encode_group([Decoded(picture)])
        if isinstance(result, FoveaError):
            raise result
        return result

    def encode_many(self, pictures: Iterable[Picture]) -> list[Encoded | FoveaError]:
        """For each picture in order, what `encode` would return or raise. Faster on a GPU."""
        self._handle.check()
        if _is_one_picture(pictures):
            raise TypeError("encode_many takes several pictures; give one to encode, or put it in a list")
        with closing(decode_ahead(pictures, self.device.threads)) as decoded:
            return [result for group in _groups(decoded) for result in self._encode_group(group)]

    def grid(self, width: int, height: int) -> Grid:
        """The grid that a picture of this size would get."""
        width, height, grid = operator.index(width), operator.index(height), _abi.fovea_grid()
        check_size(width, height)
        self._handle.use(
            lambda encoder: call(
                library.fovea_model_grid, library.fovea_encoder_model(encoder), width, height, grid
            )
        )
        return copy_of(grid, Grid)

    def stages(self) -> list[Stage]:
        """Where the time of the last picture went, or of the last group of `encode_many`."""
        return self._handle.use(_stages)

    def close(self) -> None:
        """Frees the model and the device. Rows stay valid."""
        self._handle.close()

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def __enter__(self) -> Self:
        self._handle.check()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Encoder], tuple[()]]:
        self._handle.check()
        return self._reopen, ()

    def __repr__(self) -> str:
        return f"<fovea.Encoder {self.model.family} on {self.device.name}{', closed' if self.closed else ''}>"

    def _encode_group(self, group: Sequence[Decoded | FoveaError]) -> list[Encoded | FoveaError]:
        pictures = [each for each in group if isinstance(each, Decoded)]
        try:
            results = iter(self._handle.use(partial(_encode, pictures)))
        finally:
            for picture in pictures:
                picture.close()
        return [next(results) if isinstance(each, Decoded) else each for each in group]


def _is_one_picture(given: Any) -> bool:
    if hasattr(given, "__array__") and getattr(given, "ndim", 0) in (2, 3):
        return True
    return isinstance(given, str | os.PathLike | bytes | bytearray | memoryview) or is_pillow_image(given)


def _groups(decoded: Iterable[Decoded | FoveaError]) -> Iterator[list[Decoded | FoveaError]]:
    group: list[Decoded | FoveaError] = []
    pixels = 0
    for each in decoded:
        group.append(each)
        pixels += each.pixels if isinstance(each, Decoded) else 0
        if pixels >= GROUP_PIXELS or len(group) == GROUP_PICTURES:
            yield group
            group, pixels = [], 0
    if group:
        yield group


def _encode(pictures: Sequence[Decoded], encoder: object) -> list[Encoded | FoveaError]:
    count = len(pictures)
    pointers = (ctypes.c_void_p * count)(*(picture.pointer for picture in pictures))
    rows, errors = (_abi.fovea_rows * count)(), (_abi.fovea_error * count)()
    library.fovea_encode_many(encoder, pointers, count, rows, errors)
    return [
        _own_copy(own) if own.values else exception(error, picture.file)
        for picture, own, error in zip(pictures, rows, errors, strict=True)
    ]


def _own_copy(rows: _abi.fovea_rows) -> Encoded:
    grid = copy_of(rows.grid, Grid)
    values = np.empty((grid.tokens, grid.row_width), np.float32)
    ctypes.memmove(values.ctypes.data, rows.values, values.nbytes)
    return Encoded(values, grid)


def _describe(encoder: object) -> tuple[ModelInfo, DeviceInfo]:
    model = library.fovea_model_describe(library.fovea_encoder_model(encoder)).contents
    info = library.fovea_encoder_describe(encoder).contents
    backend = _abi.fovea_backend(info.backend).name.removeprefix("BACKEND_").lower()
    return copy_of(model, ModelInfo), copy_of(info, DeviceInfo, backend=backend, name=info.device)


def _stages(encoder: object) -> list[Stage]:
    stages = ctypes.POINTER(_abi.fovea_stage)()
    count = library.fovea_encoder_stages(encoder, stages)
    return [copy_of(stages[index], Stage) for index in range(count)]
