"""Copies between large host arrays, faster than one core can.

The workers are plain threads on a `SimpleQueue`. An executor would not do: Ctrl-C can strike
inside its locks, which are written in Python, and leave them held.
"""

from __future__ import annotations

import functools
import os
import threading
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.interrupts import uninterrupted

_BYTES_A_THREAD = 2 << 20
_THREADS = min(8, os.cpu_count() or 1)


class _Part:
    """A piece of a copy, which the first thread to come does."""

    def __init__(self, dst: NDArray[Any], src: NDArray[Any]) -> None:
        self._ends: tuple[NDArray[Any], NDArray[Any]] | None = (dst, src)
        self._lock = threading.Lock()

    def run(self) -> None:
        with self._lock:
            if self._ends is not None:
                np.copyto(*self._ends)
                self._ends = None


def _work(parts: SimpleQueue[_Part]) -> None:
    while True:
        parts.get().run()


@functools.cache
def _workers(process: int) -> SimpleQueue[_Part]:
    """Start one set of workers for each process, since threads do not survive a fork."""
    parts: SimpleQueue[_Part] = SimpleQueue()
    for _ in range(_THREADS - 1):
        threading.Thread(target=_work, args=(parts,), name="simgpu-copy", daemon=True).start()
    return parts


def _share(parts: list[_Part]) -> None:
    for part in parts[1:]:
        _workers(os.getpid()).put(part)
    for part in parts:
        part.run()


def copy_array(dst: NDArray[Any], src: NDArray[Any]) -> None:
    """Do `dst[...] = src` for equal shapes, on several cores if one would be the bottleneck."""
    count = min(_THREADS, dst.nbytes // _BYTES_A_THREAD)
    if count < 2 or not dst.ndim or np.may_share_memory(dst, src):
        dst[...] = src
        return
    if dst.flags.c_contiguous and src.flags.c_contiguous:
        dst, src = dst.reshape(-1), src.reshape(-1)
    # No worker may still be writing when an exception leaves this function.
    uninterrupted(_share, list(map(_Part, np.array_split(dst, count), np.array_split(src, count))))
