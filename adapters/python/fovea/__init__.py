"""Pictures to the embedding rows that a vision-language model reads.

with fovea.Encoder("hf:facebook/dinov2-small") as encoder:
    rows, grid = encoder.encode("cat.jpg")
"""

from fovea._encoder import Encoder
from fovea._errors import (
    ArgumentError,
    ClosedError,
    ComputeError,
    DeviceError,
    FileError,
    FoveaError,
    LimitError,
    ModelError,
    NetworkError,
    OutOfMemoryError,
    PictureError,
    PictureTypeError,
)
from fovea._library import backends, picture_formats, version
from fovea._pictures import Picture
from fovea._records import DeviceInfo, Encoded, Grid, ModelInfo, Stage
from fovea._settings import Settings

__version__ = version()
__all__ = [
    "ArgumentError",
    "ClosedError",
    "ComputeError",
    "DeviceError",
    "DeviceInfo",
    "Encoded",
    "Encoder",
    "FileError",
    "FoveaError",
    "Grid",
    "LimitError",
    "ModelError",
    "ModelInfo",
    "NetworkError",
    "OutOfMemoryError",
    "Picture",
    "PictureError",
    "PictureTypeError",
    "Settings",
    "Stage",
    "backends",
    "picture_formats",
]
