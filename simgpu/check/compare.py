"""Decides whether the simulator's bytes and the device's agree. Pure functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Bytes
from simgpu.backend.signature import Sizes
from simgpu.check.elements import Element

Mask = NDArray[np.bool_]
Values = NDArray[Any]
Reruns = Callable[[], Sequence[Bytes]]
"""Returns what the simulator computes when inexact operations err as far as they may."""

_ULPS = {2: 2, 4: 64, 8: 64}
"""The default tolerance, by the size of the float. The loosest built-in may be off by 16."""
_SPREAD_MARGIN = 2


class Tolerance(NamedTuple):
    """What `ctx.tolerance` asked for; None stands for the default."""

    rtol: float | None = None
    atol: float | None = None


class Difference(NamedTuple):
    """The first number that differs, and how many do."""

    where: str
    ours: Any
    theirs: Any
    count: int  # type: ignore[assignment]
    is_float: bool


class Verdict(NamedTuple):
    skipped: int
    """Bytes that may legally differ, and so were not compared."""
    difference: Difference | None = None


def _gather(data: Bytes, starts: Values, dtype: np.dtype[Any]) -> Values:
    padded = np.concatenate([data, np.zeros(dtype.itemsize, np.uint8)])
    at_every_byte: Values = np.ndarray(data.size, dtype, padded, 0, (1,))
    return at_every_byte[starts]


def _distance(a: Values, b: Values) -> Values:
    """Return how far apart floats are: any NaN equals any other, and is far from all else."""
    gap = np.abs(a.astype(np.result_type(a, np.float64)) - b)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def _floats_differ(
    ours: Values, theirs: Values, tolerance: Tolerance, others: Callable[[], list[Values]]
) -> Mask:
    info = np.finfo(ours.dtype)
    default = _ULPS[ours.dtype.itemsize] * float(info.eps)
    rtol = default if tolerance.rtol is None else tolerance.rtol
    # A device may flush subnormal numbers to zero.
    atol = float(info.tiny) if tolerance.atol is None else tolerance.atol
    allowed = atol + rtol * np.where(np.isfinite(ours), np.abs(ours), 0).astype(np.float64)
    gap = _distance(ours, theirs)
    if rtol >= default and np.any(gap > allowed):
        # Cancellation magnifies legal errors without bound, so measure what they do here.
        spread = np.max([_distance(ours, other) for other in others()], axis=0, initial=0)
        allowed = allowed + _SPREAD_MARGIN * spread
    return np.greater(gap, allowed)


@np.errstate(all="ignore")
def compare(
    ours: Bytes,
    theirs: Bytes,
    open_: Mask | None,
    element: Element,
    tolerance: Tolerance,
    reruns: Reruns = tuple,
) -> Verdict:
    """Compare flat arrays of elements, except for padding and the bytes that `open_` marks."""
    if (element.owners < 0).any():
        padding = np.resize(element.owners < 0, ours.size)
        open_ = padding if open_ is None else open_ | padding
    skipped = 0 if open_ is None else int(np.count_nonzero(open_))
    unequal = ours != theirs
    positions = np.flatnonzero(unequal if open_ is None else unequal & ~open_)
    if not positions.size:
        return Verdict(skipped)
    within = positions % element.size
    owners = element.owners[within]
    starts = positions - within + np.array([number.offset for number in element.numbers])[owners]
    kinds = np.array([number.dtype.char for number in element.numbers])[owners]
    firsts, count = [], 0
    for dtype in map(np.dtype, np.unique(kinds).tolist()):
        at = np.unique(starts[kinds == dtype.char])
        mine, other = _gather(ours, at, dtype), _gather(theirs, at, dtype)

        def others(at: Values = at, dtype: np.dtype[Any] = dtype) -> list[Values]:
            return [_gather(rerun, at, dtype) for rerun in reruns()]

        if dtype.kind == "f":
            differ = _floats_differ(mine, other, tolerance, others)
        else:  # bits that move with an inexact result are a float, stored through a cast
            differ = (np.array([mine, *others()]) == mine).all(axis=0)
            skipped += int(np.count_nonzero(~differ)) * dtype.itemsize
        if differ.any():
            count += int(np.count_nonzero(differ))
            first = differ.argmax()
            firsts.append((int(at[first]), mine[first], other[first], dtype.kind == "f"))
    if not firsts:
        return Verdict(skipped)
    start, value, real_value, is_float = min(firsts, key=lambda first: first[0])
    return Verdict(skipped, Difference(element.name(start), value, real_value, count, is_float))


@np.errstate(all="ignore")
def compare_transforms(ours: Values, theirs: Values, axes: Sizes, tolerance: Tolerance) -> Verdict:
    """Compare FFT results, each transform of a batch relative to its largest magnitude."""
    points = math.prod(ours.shape[axis] for axis in axes)
    default = (64 + 8 * math.log10(points)) * float(np.finfo(ours.dtype).eps)
    rtol = default if tolerance.rtol is None else tolerance.rtol
    atol = float(np.finfo(ours.dtype).tiny) if tolerance.atol is None else tolerance.atol
    largest = np.abs(ours).max(axis=axes, keepdims=True).astype(np.float64)
    # Where infinities and NaNs end up depends on the algorithm.
    finite = np.broadcast_to(np.isfinite(largest), ours.shape)
    differ = finite & (_distance(ours, theirs) > atol + rtol * largest)
    skipped = int(np.count_nonzero(~finite)) * ours.itemsize
    if not differ.any():
        return Verdict(skipped)
    first, count = int(differ.argmax()), int(np.count_nonzero(differ))
    values = (ours.flat[first], theirs.flat[first])
    return Verdict(skipped, Difference(f"[{first}]", *values, count, True))
