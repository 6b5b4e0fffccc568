"""Fast paths for common built-ins on scalars, for which NumPy takes microseconds.

Each returns None where it cannot tell, as for NaN, zeros of either sign, or arguments that may be
outside the domain.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from simgpu.lanes.intrinsics.math.entry import Numbers

_ONE = np.float32(1)
_HALVES_OF_A_FLOAT = 2.0**25


def minimum(a: Numbers, b: Numbers) -> Numbers:
    return a if a < b else b if b < a else None


def maximum(a: Numbers, b: Numbers) -> Numbers:
    return a if a > b else b if b > a else None


def finite_minimum(a: Numbers, b: Numbers) -> Numbers:
    return minimum(a, b) if math.isfinite(a) and math.isfinite(b) else None


def finite_maximum(a: Numbers, b: Numbers) -> Numbers:
    return maximum(a, b) if math.isfinite(a) and math.isfinite(b) else None


def clamp(x: Numbers, low: Numbers, high: Numbers) -> Numbers:
    if low < x < high:
        return x
    return low if x < low < high else high if low < high < x else None


def fma(a: Numbers, b: Numbers, c: Numbers) -> Numbers:
    if type(a) is not np.float32:
        return None
    product, addend = float(a) * float(b), float(c)
    total = product + addend
    # Rounding twice errs only if the first rounding lands halfway between two floats.
    exact = total - product == addend and total - addend == product
    return _ONE * total if exact or math.frexp(total)[0] * _HALVES_OF_A_FLOAT % 1 else None


def _from_double(function: Callable[..., float]) -> Callable[..., Numbers]:
    """Use the C library's double, unless its last bits, in which NumPy's may differ, matter."""

    def call(x: Numbers, y: Numbers = None) -> Numbers:
        if type(x) is not np.float32:
            return None
        try:
            result = function(x) if y is None else function(x, y)
        except (ValueError, OverflowError):
            return None
        past_a_tie = (math.frexp(result)[0] * _HALVES_OF_A_FLOAT + 1) % 2
        return _ONE * result if 1e-4 < past_a_tie < 1.9999 and 1e-37 < abs(result) < 1e38 else None

    return call


_IN_MATH = """acos acosh asin asinh atan atan2 atanh cbrt cosh exp exp2 expm1 hypot log log10 log1p
    log2 pow sinh tan tanh"""
FROM_DOUBLE = {name: _from_double(getattr(math, name)) for name in _IN_MATH.split()}


# These take the components of their vectors in a row, and give those of their results.


def dot(*both: Numbers) -> tuple[Numbers]:
    width = len(both) // 2
    total = both[0] * both[width]
    for each in range(1, width):
        total = total + both[each] * both[width + each]
    return (total,)


def _length_in_double(p: Sequence[Numbers]) -> float | None:
    if type(p[0]) is not np.float32:
        return None
    squares = 0.0
    for each in map(float, p):
        squares += each * each
    return math.sqrt(squares) if 0 < squares < math.inf else None


def length(*p: Numbers) -> tuple[Numbers] | None:
    size = _length_in_double(p)
    return None if size is None else (_ONE * size,)


def distance(*both: Numbers) -> tuple[Numbers] | None:
    return length(*map(operator.sub, both, both[len(both) // 2 :]))


def normalize(*p: Numbers) -> list[Numbers] | None:
    size = _length_in_double(p)
    return None if size is None else [_ONE * (float(each) / size) for each in p]
