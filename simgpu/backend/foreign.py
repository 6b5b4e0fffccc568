"""Host memory that a native program owns, and that we know only by its address.

Nothing keeps such memory alive. It may be touched only while a command has it, and never unless the
process still has its pages.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections.abc import Callable

import numpy as np

from simgpu.backend.operands import Bytes

_MS_ASYNC = 1


class _Range:
    def __init__(self, address: int, nbytes: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


# What is known of never-written bytes lives as long as the array, so the latest arrays are kept.
@functools.lru_cache(maxsize=64)
def at(address: int, nbytes: int) -> Bytes:
    """Return an array on the memory, without touching it."""
    return np.asarray(_Range(address, nbytes))


def is_foreign(array: object) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, _Range)


@functools.cache
def _msync() -> Callable[[int, int, int], int]:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    return prototype(("msync", ctypes.PyDLL(None)))


def is_mapped(start: int, stop: int) -> bool:
    """Say whether the process has all these addresses. `msync` fails if not, and else is idle."""
    page = start - start % mmap.PAGESIZE
    return stop < 1 << 63 and not _msync()(page, stop - page, _MS_ASYNC)


def is_gone(array: Bytes) -> bool:
    """Say whether a flat array is on foreign memory that the process has given back."""
    return is_foreign(array) and not is_mapped(array.ctypes.data, array.ctypes.data + array.size)
