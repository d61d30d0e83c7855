"""Whatever a caller gives as a picture, to a `fovea_picture`."""

import ctypes
import os
import sys
import weakref
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

from fovea._arrays import pixels_of_array
from fovea._errors import FoveaError, OutOfMemoryError, PictureTypeError
from fovea._library import c_text, call, library


class _Array(Protocol):
    def __array__(self) -> Any: ...


class _PillowImage(Protocol):
    """Spares users of type checkers installing Pillow."""

    def getbands(self) -> tuple[str, ...]: ...


Picture: TypeAlias = (
    str | os.PathLike[str] | os.PathLike[bytes] | bytes | bytearray | memoryview | _PillowImage | _Array
)


def is_pillow_image(source: object) -> bool:
    module = sys.modules.get("PIL.Image")  # whoever has an image has imported it
    return module is not None and isinstance(source, module.Image)


class Decoded:
    """Upright 8-bit RGB in the library's memory. `file` is empty unless it came from one."""

    def __init__(self, source: object) -> None:
        self.pointer = ctypes.c_void_p()
        self.file = b""
        self.close = weakref.finalize(self, library.fovea_picture_close, self.pointer)
        self.close.atexit = False  # a daemon thread may still be encoding it
        self._decode(source)
        self.pixels: int = library.fovea_picture_width(self.pointer) * library.fovea_picture_height(
            self.pointer
        )

    def _decode(self, source: Any) -> None:
        if isinstance(source, str | os.PathLike):
            self.file = c_text(source, "the path")
            call(library.fovea_picture_from_file, self.file, self.pointer, file=self.file)
        elif isinstance(source, bytes | bytearray | memoryview):
            content = bytes(source)  # another thread could change the other two meanwhile
            call(library.fovea_picture_from_bytes, content, len(content), self.pointer)
        elif is_pillow_image(source):
            from fovea._pillow import pixels_of_image

            self._take_pixels(pixels_of_image(source))
        elif hasattr(source, "__array__"):
            self._take_pixels(source)
        else:
            raise PictureTypeError(
                f"a picture is a path, bytes, a Pillow image or an array, not {type(source).__name__}"
            )

    def _take_pixels(self, array: object) -> None:
        pixels = pixels_of_array(array)
        height, width, channels = pixels.shape
        call(library.fovea_picture_from_pixels, pixels.ctypes.data, width, height, channels, 0, self.pointer)


def try_decode(source: object) -> Decoded | FoveaError:
    try:
        return Decoded(source)
    except FoveaError as error:
        error.__cause__ = error.__context__ = None  # their frames would keep the picture's memory
        return error.with_traceback(None)
    except MemoryError:
        return OutOfMemoryError("no memory to convert the picture")


def decode_ahead(sources: Iterable[object], threads: int) -> Generator[Decoded | FoveaError, None, None]:
    """In order. Paths and bytes are decoded on `threads` threads.

    The rest is read at once, since an iterator may reuse an array or close an image for its next step.
    """
    waiting: deque[Future[Decoded | FoveaError] | Decoded | FoveaError] = deque()

    def oldest() -> Decoded | FoveaError:
        first = waiting.popleft()
        return first.result() if isinstance(first, Future) else first

    def begin(source: object) -> Future[Decoded | FoveaError] | Decoded | FoveaError:
        if isinstance(source, str | os.PathLike | bytes):
            with suppress(RuntimeError):  # no thread can be had, as once the main one has ended
                return pool.submit(try_decode, source)
        return try_decode(source)

    with ThreadPoolExecutor(threads, "fovea-decode") as pool:
        for source in sources:
            waiting.append(begin(source))
            if len(waiting) > threads:
                yield oldest()
        while waiting:
            yield oldest()
