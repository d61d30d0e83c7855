"""One exception for each status of the library."""

from fovea._abi import fovea_error, fovea_status


class FoveaError(Exception):
    """The base of all that fovea raises."""


class ArgumentError(FoveaError, ValueError):
    """A setting or an argument is wrong."""


class PictureTypeError(ArgumentError, TypeError):
    """What was given as a picture is none, or is an array of the wrong type or shape."""


class ClosedError(FoveaError, ValueError):
    """The encoder was closed, or belongs to the process that this one was forked from."""


class OutOfMemoryError(FoveaError, MemoryError):
    """Host memory ran out."""


class FileError(FoveaError, OSError):
    """A file could not be read or written."""


class ModelError(FoveaError):
    """The model is damaged or of an unknown kind."""


class PictureError(FoveaError):
    """The picture is damaged or of an unknown format."""


class LimitError(PictureError):
    """The picture is too large or too thin."""


class NetworkError(FoveaError, ConnectionError):
    """A download failed."""


class DeviceError(FoveaError):
    """The device asked for is not there or has no room."""


class ComputeError(FoveaError):
    """The device failed, or the result is not finite."""


CLASSES: dict[int, type[FoveaError]] = {
    fovea_status.ERROR_ARGUMENT: ArgumentError,
    fovea_status.ERROR_MEMORY: OutOfMemoryError,
    fovea_status.ERROR_FILE: FileError,
    fovea_status.ERROR_MODEL: ModelError,
    fovea_status.ERROR_PICTURE: PictureError,
    fovea_status.ERROR_LIMIT: LimitError,
    fovea_status.ERROR_NETWORK: NetworkError,
    fovea_status.ERROR_DEVICE: DeviceError,
    fovea_status.ERROR_COMPUTE: ComputeError,
}


def readable(text: bytes) -> str:
    """File names need not be UTF-8, and a message must be fit to print or store."""
    return text.decode(errors="backslashreplace")


def exception(error: fovea_error, file: bytes = b"") -> FoveaError:
    """The library's messages give the cause alone, so the name of the `file` at fault is added."""
    message = file + b": " + error.message if file else error.message
    return CLASSES.get(error.status, FoveaError)(readable(message))
