"""Keywords to `fovea_settings`. The library checks the values, as it does for the command's options."""

from collections.abc import Mapping
from typing import Literal, TypedDict

import numpy as np

from fovea._abi import fovea_backend, fovea_settings
from fovea._library import c_text, call, library


class Settings(TypedDict, total=False):
    """The options of `fovea encode`. One that is left out or None comes from its FOVEA_* variable, if set."""

    device: str | None
    engine_device: str | None
    backend: Literal["auto", "cpu", "vulkan", "cuda"] | None
    fit: Literal["stretch", "letterbox"] | None
    precision: Literal["auto", "f32", "int8"] | None
    pool: Literal["none", "cls", "mean"] | None
    normalize: bool | None
    max_tokens: int | None
    min_tokens: int | None
    threads: int | None
    batch_tokens: int | None
    vulkan_tier: int | None
    cuda_tier: int | None
    vram_budget: int | None


def _as_text(name: str, value: object) -> bytes:
    if isinstance(value, bool | np.bool_) and name == "normalize":
        value = int(value)
    if name.endswith("device") and not isinstance(value, str):
        raise TypeError(f'{name} must be text such as "cpu" or "CUDA0,cpu", not {value!r}')
    return c_text(str(value), name)


def to_structure(settings: Mapping[str, object]) -> fovea_settings:
    structure = fovea_settings()
    library.fovea_default_settings(structure)
    call(library.fovea_settings_from_environment, structure)
    for name, value in settings.items():
        if name not in Settings.__annotations__:
            raise TypeError(f"unknown setting {name!r}; use {', '.join(Settings.__annotations__)}")
        if value is not None:
            text = _as_text(name, value)
            call(library.fovea_settings_set, structure, name.replace("_", "-").encode(), text)
            # These point into `text` or the environment. Assigning makes copies that the structure keeps.
            structure.device, structure.engine_device = structure.device, structure.engine_device
    return structure


def asks_for_cpu(structure: fovea_settings) -> bool:
    first_device = (structure.device or b"").split(b",")[0]
    return bool(structure.backend == fovea_backend.BACKEND_CPU or first_device.strip().lower() == b"cpu")
