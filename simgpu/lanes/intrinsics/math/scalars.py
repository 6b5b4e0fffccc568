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
_ONES: dict[type, Numbers] = {np.float32: _ONE, np.float64: np.float64(1)}
_HALVES_OF_A_FLOAT = 2.0**25
# Two libraries' doubles lie within these factors of each other.
_BELOW, _ABOVE = 1 - 2.0**-40, 1 + 2.0**-40


def _either(a: Numbers, b: Numbers) -> Numbers:
    """Return one of two numbers if they are the same, down to the sign of a zero."""
    return a if a == b and (a or math.copysign(1, a) == math.copysign(1, b)) else None


def minimum(a: Numbers, b: Numbers) -> Numbers:
    return a if a < b else b if b < a else _either(a, b)


def maximum(a: Numbers, b: Numbers) -> Numbers:
    return a if a > b else b if b > a else _either(a, b)


def finite_minimum(a: Numbers, b: Numbers) -> Numbers:
    return minimum(a, b) if math.isfinite(a) and math.isfinite(b) else None


def finite_maximum(a: Numbers, b: Numbers) -> Numbers:
    return maximum(a, b) if math.isfinite(a) and math.isfinite(b) else None


def clamp(x: Numbers, low: Numbers, high: Numbers) -> Numbers:
    if low < x < high:
        return x
    if not low < high:
        return None
    return low if x < low else high if high < x else _either(x, low if x == low else high)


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
        # NumPy rounds Python's float to the other operand's type, in a comparison too.
        rounded = _ONE * (result * _BELOW)
        return rounded if rounded == result * _ABOVE else None

    return call


def _sinpi(x: float) -> float:
    turns = math.remainder(x, 2)
    folded = math.copysign(1, turns) - turns if abs(turns) > 0.5 else turns
    return math.sin(math.pi * folded) if folded else math.copysign(0, x)


def _cospi(x: float) -> float:
    return math.sin(math.pi * (0.5 - abs(math.remainder(x, 2))))


def _powr(x: float, y: float) -> float:
    return math.pow(x, y) if 0 < x < math.inf and math.isfinite(y) else math.nan


_IN_MATH = """acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc exp exp2 expm1 hypot log
    log10 log1p log2 pow sinh tan tanh"""
_ON_DOUBLES: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in _IN_MATH.split()},
    "acospi": lambda x: math.acos(x) / math.pi,
    "asinpi": lambda x: math.asin(x) / math.pi,
    "atan2pi": lambda y, x: math.atan2(y, x) / math.pi,
    "atanpi": lambda x: math.atan(x) / math.pi,
    "cospi": _cospi,
    "exp10": lambda x: math.pow(10, x),
    "pown": math.pow,
    "powr": _powr,
    "rootn": lambda x, n: _powr(x, 1 / int(n)) if n else math.nan,
    "sinpi": _sinpi,
    "tanpi": lambda x: _sinpi(x) / (_cospi(x) or math.nan),
    "tgamma": math.gamma,
}
FROM_DOUBLE = {name: _from_double(function) for name, function in _ON_DOUBLES.items()}


# These take the components of their vectors in a row, and give those of their results.


def dot(*both: Numbers) -> tuple[Numbers]:
    width = len(both) // 2
    total = both[0] * both[width]
    for each in range(1, width):
        total = total + both[each] * both[width + each]
    return (total,)


def _length_in_double(p: Sequence[Numbers]) -> float | None:
    """Return the length, unless the vector has to be scaled so that its squares fit."""
    squares = 0.0
    for each in map(float, p):
        squares += each * each
    if type(p[0]) is np.float64 and any(0 < abs(each) < 1e-50 for each in p):
        return None
    return math.sqrt(squares) if 0 < squares < 1e100 and type(p[0]) in _ONES else None


def length(*p: Numbers) -> tuple[Numbers] | None:
    size = _length_in_double(p)
    return None if size is None else (_ONES[type(p[0])] * size,)


def distance(*both: Numbers) -> tuple[Numbers] | None:
    return length(*map(operator.sub, both, both[len(both) // 2 :]))


def normalize(*p: Numbers) -> list[Numbers] | None:
    if (size := _length_in_double(p)) is None:
        return None
    one = _ONES[type(p[0])]
    return [one * (float(each) / size) for each in p]
