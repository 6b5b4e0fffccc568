"""Moving elements between the lanes and an array, as cheaply as the indices' shape allows."""

from __future__ import annotations

from typing import Any

import numpy as np

from simgpu.lanes.allocation import Bytes
from simgpu.lanes.sites import DType
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes, Strides

Spread = Strides | Indices | None
"""Each lane adds this to a common first index: `Strides.offsets`, an array, or nothing."""

ONES = {size: int.from_bytes(b"\1" * size) for size in (1, 2, 4, 8)}
"""For each size, this is the word that has 1 in every byte."""


def gather(view: Any, lanes: Lanes, first: int, spread: Spread, borrow: bool = False) -> Value:
    """Return `view[first + spread]`. Only with `borrow` may the result share memory with it."""
    if spread is None:
        return view[first]
    if type(spread) is Strides:
        if spread.per_lane and lanes.full:
            run = view[first : first + spread.span + 1 : spread.per_lane]
            return run if borrow and spread.per_lane == 1 else run.copy()
        spread = lanes.offsets(spread)
    if first < 0:
        return view[indices(lanes, first, spread)]
    # The bounds are already checked, and "wrap" is the fastest mode.
    return (view[first:] if first else view).take(spread, mode="wrap")


def scatter(view: Any, lanes: Lanes, first: int, spread: Spread, value: Value) -> None:
    """Set `view[first + spread]`. Of several lanes with one index, the last wins."""
    if spread is None:
        view[first] = value[-1] if type(value) is np.ndarray else value
        return
    if type(spread) is Strides:
        if spread.per_lane and lanes.full:
            view[first : first + spread.span + 1 : spread.per_lane] = value
            return
        spread = lanes.offsets(spread)
    if first < 0:
        view[indices(lanes, first, spread)] = value
    else:
        view[first:][spread] = value


def indices(lanes: Lanes, first: int, spread: Spread) -> Indices:
    """Return `first + spread` with an element for every lane."""
    if spread is None:
        return np.full(lanes.count, first)
    offsets = lanes.offsets(spread) if isinstance(spread, Strides) else spread
    return offsets + first if first else offsets


class Views(dict[DType, Any]):
    """Shows some bytes as an array of each type that is asked for."""

    def __init__(self, data: Bytes) -> None:
        self.data = data

    def __missing__(self, dtype: DType) -> Any:
        whole = self.data.size - self.data.size % dtype.itemsize
        view = self[dtype] = self.data[:whole].view(dtype)
        return view
