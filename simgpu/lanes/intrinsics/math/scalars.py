"""Fast paths for common built-ins on scalars, for which NumPy takes microseconds.

Each returns None where it cannot tell, as for NaN, zeros of either sign, or arguments that may be
outside the domain.
"""

from __future__ import annotations

import math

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
