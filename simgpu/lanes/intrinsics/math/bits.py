"""The same bits, seen as another type."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.intrinsics.math.entry import Numbers

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_SIGNED = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def unsigned(x: Numbers) -> Numbers:
    return x.view(_UNSIGNED[x.itemsize])


def signed(x: Numbers) -> Numbers:
    return x.view(_SIGNED[x.itemsize])


def width_in_bits(x: Numbers) -> int:
    return int(x.itemsize) * 8
