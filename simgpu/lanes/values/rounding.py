"""Running error bounds: how far a device's float may be from ours, given bounds on the operands.

Bounds are absolute and in double precision. These are pure functions on NumPy values.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simgpu.lanes.values.affine import Value, Values

Function = Callable[..., Any]


def ulps(size: Value, count: float) -> Value:
    """Return a bound of `count` units in the last place of floats as large as `size`."""
    limits, size = np.finfo(size.dtype), np.abs(size).astype(np.float64)
    # A device may flush a subnormal result to zero, but it gets an exact zero right.
    return size * (count * float(limits.eps)) + size * (size < limits.tiny)


def _product(a: Value, a_error: Value, b: Value, b_error: Value) -> Value:
    return np.abs(a) * b_error + (np.abs(b) + b_error) * a_error


def _quotient(a: Value, a_error: Value, b: Value, b_error: Value) -> Value:
    return (a_error + np.abs(a / b) * b_error) / np.maximum(np.abs(b) - b_error, 0)


def _sum(a: Value, a_error: Value, b: Value, b_error: Value) -> Value:
    return a_error + b_error


_ARITHMETIC: dict[Function, Function] = {
    operator.add: _sum,
    operator.sub: _sum,
    operator.mul: _product,
    operator.truediv: _quotient,
}


def after_arithmetic(function: Function, operands: Values, errors: Values, result: Value) -> Value:
    """Return the bound on the result of `+`, `-`, `*` or `/`."""
    (a, b), (a_error, b_error) = operands, errors
    bound = _ARITHMETIC[function](a, a_error, b, b_error)
    # Other operands may also make the exact result round the other way.
    return bound + ulps(result, 1) * (bound != 0)


def too_close(operands: Values, errors: Values) -> Value:
    """Say where a comparison of two floats could come out the other way."""
    (a, b), margin = operands, errors[0] + errors[1]
    return (np.abs(a.astype(np.float64) - b) <= margin) & (margin != 0)


def deviations(
    function: Callable[..., Values], operands: Values, errors: Sequence[Value | None]
) -> list[Value]:
    """Return how far each result of `function` moves as each operand in turn moves by its error.

    An operand with no error has None. The sum over the operands is a first-order bound.
    """
    results = function(*operands)
    totals: list[Value] = [np.float64(0)] * len(results)
    for position, error in enumerate(errors):
        if error is None:
            continue
        operand, sides = operands[position], []
        for moved in (operand - error, operand + error):
            changed = [*operands[:position], moved.astype(operand.dtype), *operands[position + 1 :]]
            sides.append(list(map(_distance, results, function(*changed))))
        totals = [sum_ + np.maximum(*both) for sum_, *both in zip(totals, *sides, strict=True)]
    return totals


def _distance(a: Value, b: Value) -> Value:
    """Return how far apart two numbers are. A NaN is infinitely far from all but a NaN."""
    same = (a == b) | ((a != a) & (b != b))
    if a.dtype.kind != "f":
        return ~same * np.float64(1)
    return np.where(same, 0, np.fmin(np.abs(a.astype(np.float64) - b), np.inf))[()]
