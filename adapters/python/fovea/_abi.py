"""include/fovea.h for ctypes, under the header's own names. A test compiles them against the header."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
)
from enum import IntEnum
from typing import Any

FOVEA_MAX_PIXELS = 250_000_000


class fovea_status(IntEnum):
    OK = 0
    ERROR_ARGUMENT = 1
    ERROR_MEMORY = 2
    ERROR_FILE = 3
    ERROR_MODEL = 4
    ERROR_PICTURE = 5
    ERROR_LIMIT = 6
    ERROR_NETWORK = 7
    ERROR_DEVICE = 8
    ERROR_COMPUTE = 9


class fovea_backend(IntEnum):
    BACKEND_AUTO = 0
    BACKEND_CPU = 1
    BACKEND_VULKAN = 2
    BACKEND_CUDA = 3


class fovea_log_level(IntEnum):
    LOG_WARNING = 0
    LOG_INFO = 1
    LOG_DEBUG = 2


c_enum = c_uint
log_callback = CFUNCTYPE(None, c_void_p, c_enum, c_char_p)
progress_callback = CFUNCTYPE(None, c_void_p, c_char_p, c_uint64, c_uint64)


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class fovea_error(Structure):
    _fields_ = (("status", c_enum), ("message", c_char * 1020))


class fovea_settings(Structure):
    _fields_ = (
        *_each(c_char_p, "device engine_device"),
        *_each(c_enum, "backend fit precision pool"),
        *_each(c_int, "max_tokens min_tokens threads vram_budget_mib vulkan_tier profile"),
        ("user", c_void_p),
        ("log", log_callback),
        ("progress", progress_callback),
        *_each(c_int, "cuda_tier batch_tokens normalize"),
        ("reserved", c_int * 29),
    )


class fovea_model_info(Structure):
    _fields_ = (
        *_each(c_char_p, "path family format weight_types"),
        *_each(c_uint64, "parameters weight_bytes"),
        *_each(c_int, "blocks tower_width heads feed_forward_width patch_size"),
        *_each(c_int, "row_width deepstack_parts min_tokens max_tokens"),
    )


class fovea_grid(Structure):
    _fields_ = (
        *_each(c_int, "tokens columns rows leading row_width pixel_width pixel_height"),
        *_each(c_int, "tile_columns tile_rows tile_tokens"),
        ("reserved", c_int * 6),
    )


class fovea_encoder_info(Structure):
    _fields_ = (
        ("backend", c_enum),
        *_each(c_char_p, "device kernels"),
        ("threads", c_int),
        *_each(c_uint64, "device_bytes streamed_bytes"),
        *_each(c_char_p, "address reason"),
    )


class fovea_rows(Structure):
    _fields_ = (("grid", fovea_grid), ("values", POINTER(c_float)))


class fovea_stage(Structure):
    _fields_ = (("name", c_char_p), *_each(c_double, "milliseconds flop"))


_settings, _error, _handles = POINTER(fovea_settings), POINTER(fovea_error), POINTER(c_void_p)

# The result, then the arguments.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "fovea_version": (c_char_p,),
    "fovea_backends": (c_char_p,),
    "fovea_picture_formats": (c_char_p,),
    "fovea_default_settings": (None, _settings),
    "fovea_settings_set": (c_enum, _settings, c_char_p, c_char_p, _error),
    "fovea_settings_from_environment": (c_enum, _settings, _error),
    "fovea_picture_from_file": (c_enum, c_char_p, _handles, _error),
    "fovea_picture_from_bytes": (c_enum, c_void_p, c_size_t, _handles, _error),
    "fovea_picture_from_pixels": (c_enum, c_void_p, c_int, c_int, c_int, c_size_t, _handles, _error),
    "fovea_picture_width": (c_int, c_void_p),
    "fovea_picture_height": (c_int, c_void_p),
    "fovea_picture_close": (None, c_void_p),
    "fovea_model_describe": (POINTER(fovea_model_info), c_void_p),
    "fovea_model_grid": (c_enum, c_void_p, c_int, c_int, POINTER(fovea_grid), _error),
    "fovea_encoder_open": (c_enum, c_char_p, _settings, _handles, _error),
    "fovea_encoder_model": (c_void_p, c_void_p),
    "fovea_encoder_describe": (POINTER(fovea_encoder_info), c_void_p),
    "fovea_encode_many": (c_enum, c_void_p, _handles, c_size_t, POINTER(fovea_rows), _error),
    "fovea_encoder_stages": (c_size_t, c_void_p, POINTER(POINTER(fovea_stage))),
    "fovea_encoder_close": (None, c_void_p),
}
