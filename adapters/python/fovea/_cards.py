"""Opens an encoder on the card that a scheduler gave to this process.

Ray hides the other cards from CUDA, but Vulkan still lists them all, so `auto` could take any.
"""

import os
from collections.abc import Sequence

from fovea._encoder import Encoder
from fovea._errors import ArgumentError, DeviceError
from fovea._library import backends
from fovea._settings import Settings


def _cuda_name(gpu: str) -> str:
    """Ray leaves only `gpu` visible, unless it was told not to touch the variable."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return f"CUDA{gpu}"
    names = [name.strip() for name in visible.split(",")]
    if gpu not in names:
        raise DeviceError(f"Ray gave this actor GPU {gpu}, which CUDA_VISIBLE_DEVICES={visible} hides")
    return f"CUDA{names.index(gpu)}"


def _open_nvidia(model: str, gpu: str, settings: Settings) -> Encoder:
    """The library finds the card that CUDA numbers so among Vulkan's too, if asked for that backend."""
    settings = settings | {"device": _cuda_name(gpu)}
    attempts = [settings]
    backend = settings.get("backend") or os.environ.get("FOVEA_BACKEND") or "auto"
    if backend == "auto" and "vulkan" in backends():
        attempts.append(settings | {"backend": "vulkan"})
    failures = []
    for attempt in attempts:
        try:
            return Encoder(model, **attempt)
        except DeviceError as error:
            failures.append(str(error))
    raise DeviceError(
        f"Ray gave this actor GPU {gpu}. Unless the cards are NVIDIA's, name them in `cards`. "
        + " Through Vulkan: ".join(dict.fromkeys(failures))
    )


def open_on(
    gpus: Sequence[int | str], model: str, cards: Sequence[str] | None, settings: Settings
) -> Encoder:
    """`gpus` are Ray's ids, and `cards[n]` is the name of its GPU n. Without a GPU the CPU is used."""
    if not gpus:
        return Encoder(model, **settings | {"device": "cpu"})
    if len(gpus) > 1:
        raise ArgumentError(f"an encoder uses one GPU, and Ray gave this actor {len(gpus)}")
    gpu = str(gpus[0]).strip()
    if cards is None:
        return _open_nvidia(model, gpu, settings)
    if not gpu.isdecimal() or int(gpu) >= len(cards):
        raise DeviceError(f"Ray gave this actor GPU {gpu}, and `cards` names only {len(cards)}")
    return Encoder(model, **settings | {"device": cards[int(gpu)]})
