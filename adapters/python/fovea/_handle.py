"""A `fovea_encoder`, guarded against what would crash it: two threads, use after close, and fork."""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import TypeVar

from fovea._errors import ClosedError
from fovea._library import library

Result = TypeVar("Result")


class Handle:
    def __init__(self, pointer: ctypes.c_void_p) -> None:
        self._pointer: ctypes.c_void_p | None = pointer
        self._process = os.getpid()
        # Re-entrant, so that a signal handler which interrupts a call cannot deadlock on it.
        self._lock = threading.RLock()
        self._in_use = False
        self._closed = False

    @property
    def _inherited(self) -> bool:
        """A forked child lacks the encoder's threads, and may see its lock held for ever."""
        return os.getpid() != self._process

    @property
    def closed(self) -> bool:
        return self._closed or self._inherited

    def check(self) -> None:
        if self._inherited:
            raise ClosedError("an encoder does not survive fork; open one in this process")
        if self._closed:
            raise ClosedError("the encoder is closed")

    def use(self, action: Callable[[ctypes.c_void_p | None], Result]) -> Result:
        self.check()
        with self._lock:
            if self._in_use:
                raise RuntimeError("an encoder cannot be used by a signal handler that interrupts it")
            try:
                self._in_use = True
                self.check()
                return action(self._pointer)
            finally:
                self._in_use = False
                if self._closed:
                    self._free()

    def close(self) -> None:
        """Waits for another thread's call. This thread's own, cut by a signal handler, frees as it ends."""
        if self._inherited:
            return
        self._closed = True
        with self._lock:
            if not self._in_use:
                self._free()

    def _free(self) -> None:
        pointer, self._pointer = self._pointer, None
        library.fovea_encoder_close(pointer)
