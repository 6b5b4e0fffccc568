"""The geometric functions. Each takes vectors, or scalars as vectors of one component."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.lanes.intrinsics.math import scalars
from simgpu.lanes.intrinsics.math.entry import (
    UNBOUNDED,
    Builtin,
    Components,
    Domain,
    Entry,
    Flow,
    Numbers,
    as_value,
    components_of,
)


def _dot(p: Components, q: Components) -> Numbers:
    return functools.reduce(operator.add, map(operator.mul, p, q))


def _cross(p: Components, q: Components) -> Components:
    product = (p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0])
    return product if len(p) == 3 else (*product, p[0].dtype.type(0))


def _fast_length(p: Components) -> Numbers:
    return np.sqrt(_dot(p, p))


def _widened(p: Components) -> Components:
    return tuple(each.astype(np.float64) for each in p)


def _length(p: Components) -> Numbers:
    """The squares may overflow or vanish where the length does not."""
    if p[0].dtype != np.float64:
        return _fast_length(_widened(p)).astype(p[0].dtype)
    scaled, exponent = _near_one(p)
    return np.ldexp(_fast_length(scaled), exponent)


def _near_one(p: Components) -> tuple[Components, Numbers]:
    """Scale p by the power of two that brings its largest component near 1."""
    exponent = np.frexp(functools.reduce(np.fmax, map(np.abs, p)))[1]
    return tuple(np.ldexp(each, -exponent) for each in p), exponent


def _fast_normalize(p: Components) -> Components:
    length = _fast_length(p)
    divisor = length + (length == 0)
    return tuple(each / divisor for each in p)


def _normalize(p: Components) -> Components:
    dtype = p[0].dtype
    infinite = functools.reduce(operator.or_, map(np.isinf, p))
    if infinite.any():
        p = tuple(
            np.where(np.isinf(each), np.sign(each), np.where(infinite, 0 * each, each))
            for each in p
        )
    safe = _widened(p) if dtype != np.float64 else _near_one(p)[0]
    return tuple(each.astype(dtype, copy=False) for each in _fast_normalize(safe))


def _difference(p: Components, q: Components) -> Components:
    return tuple(map(operator.sub, p, q))


def _sum_of_sizes(p: Components, q: Components) -> Numbers:
    return functools.reduce(operator.add, map(np.abs, p)) * functools.reduce(
        np.fmax, map(np.abs, q)
    )


def _on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: as_value(components_of(function(*map(components_of, values))))


def _entry(function: Callable[..., Any], ulps: float, **more: Any) -> Builtin:
    return Builtin(_on_values(function), ulps, componentwise=False, **more)


_SQUARES_FIT = Domain(
    _on_values(lambda p: np.isinf(_dot(p, p))),
    "passes {name} a vector whose sum of squares is too large for a float",
    "use normalize, which has no such limit",
    _on_values(_length),
)

# The limits are those for four components.
TABLE: dict[str, Entry] = {
    "cross": _entry(_cross, 3, magnitude=_on_values(_sum_of_sizes), flow=Flow.CROSS),
    "distance": _entry(lambda p, q: _length(_difference(p, q)), 11, on_scalars=scalars.distance),
    "dot": _entry(_dot, 7, magnitude=_on_values(_sum_of_sizes), on_scalars=scalars.dot),
    "length": _entry(_length, 5, on_scalars=scalars.length),
    "normalize": _entry(_normalize, 6, on_scalars=scalars.normalize),
    "fast_distance": _entry(lambda p, q: _fast_length(_difference(p, q)), UNBOUNDED),
    "fast_length": _entry(_fast_length, UNBOUNDED),
    "fast_normalize": _entry(_fast_normalize, UNBOUNDED, domain=_SQUARES_FIT),
}
