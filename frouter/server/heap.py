"""Giving freed memory back to the system.

glibc keeps the freed pages that lie between live ones. With many threads those holes move about, and the
resident size creeps up although nothing leaks.
"""

import contextlib
import gc
import math
import time

_TIDY_AFTER_S = 3.0
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


class Heap:
    def __init__(self) -> None:
        self._due = math.inf

    def note_use(self) -> None:
        self._due = min(self._due, time.monotonic() + _TIDY_AFTER_S)

    def tidy_when_due(self) -> None:
        if time.monotonic() >= self._due:
            self._due = math.inf
            tidy()


def be_frugal() -> None:
    """For a small box. It costs a 270 kB request a fifth more CPU."""
    _glibc("mallopt", _M_ARENA_MAX, 1)  # Each further arena takes 64 MB of address space.
    _glibc("mallopt", _M_MMAP_THRESHOLD, 2**17)  # Or it rises to 32 MB, and freed bodies stay.


def tidy() -> None:
    gc.collect()
    _glibc("malloc_trim", 0)


def _glibc(function: str, *arguments: int) -> None:
    with contextlib.suppress(ImportError, AttributeError, OSError):  # ctypes is optional; musl needs none.
        import ctypes

        getattr(ctypes.pythonapi, function)(*arguments)
