"""Arrays to the 8-bit pixels that the library takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fovea._abi import FOVEA_MAX_PIXELS
from fovea._errors import LimitError, PictureError, PictureTypeError

_MOST_CHANNELS = 4


def check_size(width: int, height: int) -> None:
    """Before anything is copied, and before ctypes would cut a side to 32 bits."""
    if width <= 0 or height <= 0:
        raise PictureError(f"the picture is empty: {width}x{height}")
    if width * height > FOVEA_MAX_PIXELS:
        raise LimitError(f"the picture has {width}x{height} pixels, and the limit is {FOVEA_MAX_PIXELS}")


def _check_form(array: NDArray[Any]) -> None:
    if array.dtype.kind != "u" or array.itemsize > 2:
        hint = "; scale it to 0..255 and use .astype(numpy.uint8)" if array.dtype.kind in "bif" else ""
        raise PictureTypeError(f"an array must be uint8 or uint16, not {array.dtype}{hint}")
    if array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= _MOST_CHANNELS):
        return
    hint = ""
    if array.ndim == 3 and array.shape[0] <= _MOST_CHANNELS:
        hint = "; if the channels come first, use numpy.moveaxis(array, 0, -1)"
    elif array.ndim == 4:
        hint = "; give a batch to encode_many"
    raise PictureTypeError(
        f"an array must be [height, width] or [height, width, 1 to 4 channels], not {list(array.shape)}{hint}"
    )


def to_8_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Scales and rounds 16-bit samples, as the library does with a file's."""
    return ((samples.astype(np.uint32) + 128) // 257).astype(np.uint8)


def pixels_of_array(source: object) -> NDArray[np.uint8]:
    """Contiguous, as [height, width, channels]."""
    try:
        array = np.asarray(source)
    except (TypeError, ValueError, RuntimeError) as error:  # such as a tensor on a GPU
        raise PictureTypeError(f"the {type(source).__name__} gives no NumPy array: {error}") from error
    _check_form(array)
    check_size(array.shape[1], array.shape[0])
    return np.ascontiguousarray(np.atleast_3d(array if array.itemsize == 1 else to_8_bits(array)))
