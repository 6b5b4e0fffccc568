"""Probes that look at every arithmetic operation: for NaN, for overflow, and for finite math."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import OPERATORS, Opcode
from simgpu.lanes.intrinsics.math.entry import Flow
from simgpu.lanes.intrinsics.math.floats import first_not_finite
from simgpu.lanes.probes.wrapping import Inspector, Operation, inspect_operations
from simgpu.lanes.sites import Cause
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Affine, Value, Values
from simgpu.lanes.values.taint import plain, taint_of, tainted, where, worst

_MADE_NAN = Cause(
    "nan",
    "makes a NaN from operands that are none",
    "guard the operation: 0/0, inf - inf, 0 * inf and the root or logarithm of a negative "
    "number are NaN",
)
_OVERFLOW = Cause(
    "overflow",
    "overflows a signed integer, whose true value would be {value}",
    "compute in a wider type, or in an unsigned one if it is meant to wrap",
)
_NOT_FINITE = Cause(
    "undefined-result",
    "computes with {value}, though the build options promise that all values are finite",
    "drop -cl-fast-relaxed-math and -cl-finite-math-only, or guard the operation; under them even "
    "isnan and isinf may be compiled away",
)
_MAY_OVERFLOW = (Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY, Opcode.NEGATE)
_ONLY_MOVE = (Flow.SELECT, Flow.BITSELECT, Flow.SHUFFLE, Flow.REPACK)


def _floats(values: Values) -> list[Value]:
    return [number for number in map(plain, values) if number.dtype.kind == "f"]


def _any_of(conditions: list[Value]) -> Value:
    return functools.reduce(operator.or_, conditions)


def _still_sound(operands: Values) -> Value:
    """Say which lanes have no earlier cause to be blamed."""
    return worst(map(taint_of, operands)) < taints.PADDING


def _computes_on_floats(operation: Operation) -> bool:
    moves = operation.builtin is not None and operation.builtin.flow in _ONLY_MOVE
    return not moves and any(dtype.kind == "f" for dtype in operation.operands)


@dataclass(frozen=True)
class NanCheck(Probe):
    """Taints a NaN where it is made from numbers, so that a store to global memory reports it."""

    per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        def rule(operation: Operation) -> Inspector | None:
            if not (_computes_on_floats(operation) and operation.results[0].kind == "f"):
                return None
            origin = kernel.site(operation.at, "made", cause=_MADE_NAN).number
            return functools.partial(_inspect_nan, taints.made_at(taints.NAN, origin))

        inspect_operations(kernel, "nan", rule)


def _inspect_nan(taint: Value, operands: Values, results: Values) -> Values:
    nans = [number != number for number in map(plain, results)]
    if not any(map(taints.anywhere, nans)):
        return results
    given = _any_of([number != number for number in _floats(operands)])
    return [tainted(x, where(nan & ~given, taint)) for x, nan in zip(results, nans, strict=True)]


@dataclass(frozen=True)
class OverflowCheck(Probe):
    """Taints the result of signed arithmetic that does not fit its type."""

    per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        def rule(operation: Operation) -> Inspector | None:
            if operation.results[0].kind != "i" or operation.opcode not in _MAY_OVERFLOW:
                return None
            origin = kernel.site(operation.at, "made", cause=_OVERFLOW).number
            return functools.partial(
                _inspect_overflow, OPERATORS[operation.opcode].function, origin
            )

        inspect_operations(kernel, "overflow", rule)


def _inspect_overflow(
    function: Callable[..., Value], origin: int, operands: Values, results: Values
) -> Values:
    (result,) = results
    if type(result) is Affine:  # a result stays linear only if it cannot wrap
        return results
    # Wrapping moves a result by its type's whole range, which even a rounded double shows.
    number = plain(result)
    true = function(*(np.float64(plain(operand)) for operand in operands))
    wrapped = abs(true - number) > 2.0 ** (8 * number.itemsize - 1)
    if not taints.anywhere(wrapped):
        return results
    taint = taints.made_at(taints.INVALID, origin, true)
    return [tainted(result, where(wrapped & _still_sound(operands), taint))]


@dataclass(frozen=True)
class FiniteMath(Probe):
    """Taints what is computed from, or comes out as, a NaN or an infinity.

    The build options `-cl-finite-math-only` and `-cl-fast-relaxed-math` promise that there is none.
    """

    per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        def rule(operation: Operation) -> Inspector | None:
            if not _computes_on_floats(operation):
                return None
            origin = kernel.site(operation.at, "made", cause=_NOT_FINITE).number
            return functools.partial(_inspect_finite, origin)

        inspect_operations(kernel, "finite", rule)


def _inspect_finite(origin: int, operands: Values, results: Values) -> Values:
    numbers = _floats([*operands, *results])
    broken = ~functools.reduce(operator.and_, map(np.isfinite, numbers))
    if not taints.anywhere(broken):
        return results
    culprit = functools.reduce(first_not_finite, numbers)
    taint = where(
        broken & _still_sound(operands), taints.made_at(taints.UNDEFINED, origin, culprit)
    )
    return [tainted(result, taint) for result in results]
