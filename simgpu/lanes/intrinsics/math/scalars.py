"""Short cuts for common built-ins on scalars, for which NumPy takes microseconds.

Each returns None where it cannot tell, as for NaN or zeros of either sign.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from simgpu.lanes.values.affine import Value

_ONE = np.float32(1)
_HALVES_OF_A_FLOAT = 2.0**25


def _min(a: Value, b: Value) -> Value:
    return a if a < b else b if b < a else None


def _max(a: Value, b: Value) -> Value:
    return a if a > b else b if b > a else None


def _clamp(x: Value, low: Value, high: Value) -> Value:
    if low < x < high:
        return x
    return low if x < low < high else high if low < high < x else None


def _fma(a: Value, b: Value, c: Value) -> Value:
    if type(a) is not np.float32:
        return None
    product, addend = float(a) * float(b), float(c)
    total = product + addend
    # Rounding twice errs only if the first rounding lands halfway between two floats.
    exact = total - product == addend and total - addend == product
    return _ONE * total if exact or math.frexp(total)[0] * _HALVES_OF_A_FLOAT % 1 else None


ON_SCALARS: dict[str, Callable[..., Value]] = {
    "min": _min,
    "fmin": _min,
    "max": _max,
    "fmax": _max,
    "clamp": _clamp,
    "fma": _fma,
}
