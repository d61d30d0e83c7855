"""Opens an encoder on a thread of its own, while the caller's thread passes on its log and progress.

ctypes drops an exception that is raised in a callback, so on the caller's thread Ctrl-C would be lost, and
a download of gigabytes could not be left.
"""

import ctypes
import logging
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from fovea import _abi
from fovea._errors import DeviceError, exception, readable
from fovea._handle import Handle
from fovea._library import library
from fovea._settings import asks_for_cpu

Progress = Callable[[str, int, int], object]
Events = SimpleQueue[Callable[[], object] | None]

_logger = logging.getLogger("fovea")
_LEVELS: dict[int, int] = {
    _abi.fovea_log_level.LOG_WARNING: logging.WARNING,
    _abi.fovea_log_level.LOG_INFO: logging.INFO,
    _abi.fovea_log_level.LOG_DEBUG: logging.DEBUG,
}
_NOT_THE_MODELS_FAULT = (_abi.fovea_status.ERROR_ARGUMENT, _abi.fovea_status.ERROR_DEVICE)
_gpu_process: int | None = None  # the process in which a GPU's driver was started


def _set_callbacks(settings: _abi.fovea_settings, events: Events, progress: Progress | None) -> None:
    def log(_user: int | None, level: int, line: bytes) -> None:
        events.put(partial(_logger.log, _LEVELS.get(level, logging.DEBUG), "%s", readable(line)))

    def report(_user: int | None, file: bytes, done: int, total: int) -> None:
        if progress:
            events.put(partial(progress, readable(file), done, total))

    settings.log, settings.progress = _abi.log_callback(log), _abi.progress_callback(report)


def _open(model: bytes, settings: _abi.fovea_settings) -> Handle:
    global _gpu_process
    pointer = ctypes.c_void_p()
    error = _abi.fovea_error()
    if status := library.fovea_encoder_open(model, settings, pointer, error):
        raise exception(error, b"" if status in _NOT_THE_MODELS_FAULT else model)
    if library.fovea_encoder_describe(pointer).contents.backend != _abi.fovea_backend.BACKEND_CPU:
        _gpu_process = os.getpid()
    return Handle(pointer)


def open_handle(
    owner: object, model: bytes, settings: _abi.fovea_settings, progress: Progress | None
) -> Handle:
    """The handle is closed when `owner` is collected, also if the caller has left before it was open."""
    if _gpu_process not in (None, os.getpid()) and not asks_for_cpu(settings):
        raise DeviceError(
            "this process was forked from one that had used a GPU, and drivers do not survive that; "
            'use the "spawn" start method, or device="cpu"'
        )
    events: Events = SimpleQueue()
    opened: Future[Handle] = Future()
    _set_callbacks(settings, events, progress)

    def work() -> None:
        try:
            handle = _open(model, settings)
            weakref.finalize(owner, handle.close)
            opened.set_result(handle)
        except BaseException as error:
            opened.set_exception(error)
        events.put(None)

    thread = threading.Thread(target=work, name="fovea-open", daemon=True)
    thread.start()
    try:
        while event := events.get():
            event()
    except Exception:
        thread.join()  # only Ctrl-C and SystemExit leave it running
        raise
    thread.join()
    return opened.result()
