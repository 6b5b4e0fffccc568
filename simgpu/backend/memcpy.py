"""Copies between large host arrays, faster than one core can."""

from __future__ import annotations

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BYTES_A_THREAD = 2 << 20
_THREADS = min(8, os.cpu_count() or 1)


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    """One set for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(_THREADS, "simgpu-copy")


def copy_array(dst: NDArray[Any], src: NDArray[Any]) -> None:
    """Do `dst[...] = src` for equal shapes, on several cores if one would be the bottleneck."""
    parts = min(_THREADS, dst.nbytes // _BYTES_A_THREAD)
    if parts < 2 or np.may_share_memory(dst, src):
        dst[...] = src
        return
    if dst.flags.c_contiguous and src.flags.c_contiguous:
        dst, src = dst.reshape(-1), src.reshape(-1)
    pairs = (np.array_split(dst, parts), np.array_split(src, parts))
    list(_workers(os.getpid()).map(np.copyto, *pairs))
