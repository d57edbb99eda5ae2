"""Giving freed memory back to the system.

glibc keeps the freed pages that lie between live ones. With many threads those holes move about, and the
resident size creeps up although nothing leaks.
"""

import contextlib
import gc
import math
import time

_TIDY_AFTER_S = 3.0


class Heap:
    def __init__(self) -> None:
        self._due = math.inf

    def note_use(self) -> None:
        self._due = min(self._due, time.monotonic() + _TIDY_AFTER_S)

    def tidy_when_due(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = math.inf
        gc.collect()
        # ctypes is optional, musl needs no trim, and an import fails while descriptors are used up.
        with contextlib.suppress(ImportError, AttributeError, OSError):
            import ctypes

            ctypes.pythonapi.malloc_trim(0)
