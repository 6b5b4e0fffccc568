"""Making the common operations, for lowering, passes and probes alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.lanes.codegen.steps import (
    BINARY,
    BOOL,
    COMPARISONS,
    Callee,
    Expr,
    Lit,
    Op,
    Opcode,
    number,
)
from simgpu.lanes.intrinsics import operators
from simgpu.lanes.memory import addresses
from simgpu.lanes.memory.addresses import ADDRESS
from simgpu.lanes.sites import DType, Location, MemoryObject
from simgpu.lanes.values.taint import tainted

INDEX = np.dtype(np.int64)
_LARGEST_SHIFT = 1 << 32
_BY_SYMBOL = {operator.symbol: opcode for opcode, operator in BINARY.items()}


def short_name(dtype: DType) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{dtype.itemsize * 8}"


def binary(symbol: str, left: Expr, right: Expr | int, at: Location | None = None) -> Op:
    """Return the operation that C and Python both write as `symbol`."""
    if isinstance(right, int):
        right = number(left.dtype, right)
    opcode = _BY_SYMBOL[symbol]
    return Op(BOOL if opcode in COMPARISONS else left.dtype, opcode, (left, right), at=at)


def address(object: MemoryObject) -> Lit:
    """Return the address of a variable, or of an argument that is not in global memory."""
    return Lit(
        ADDRESS, np.uint64(addresses.address_of(addresses.object_tag(object.number))), object
    )


def offset(pointer: Expr, index: Expr | int, scale: int = 1) -> Expr:
    """Return `pointer + index * scale`."""
    if isinstance(index, int):
        if not index:
            return pointer
        index = number(INDEX, index)
    return Op(ADDRESS, Opcode.OFFSET, (pointer, index), Callee(addresses.offset, extra=(scale,)))


def scale_of(offset: Op) -> int:
    assert offset.opcode is Opcode.OFFSET and offset.callee is not None
    return int(offset.callee.extra[0])


def split_address(address: Expr) -> tuple[Expr, Expr | None, int, int]:
    """Return pointer, index, scale and shift, so that the access need not add them lane by lane."""
    index, scale, shift = None, 0, 0
    while isinstance(address, Op) and address.opcode is Opcode.OFFSET:
        inner = address.args[1]
        if isinstance(inner, Lit) and abs(int(inner.value) * scale_of(address)) < _LARGEST_SHIFT:
            shift += int(inner.value) * scale_of(address)
        elif index is None and scale_of(address):
            index, scale = inner, scale_of(address)
        else:
            break
        address = address.args[0]
    return address, index, scale, shift


def cast(value: Expr, target: DType, at: Location | None = None) -> Expr:
    """Return C's cast of anything but a float to an integer, which needs a check site."""
    if value.dtype == target:
        return value
    if target == BOOL:
        return binary("!=", value, 0, at)
    label = f"{short_name(value.dtype)}_to_{short_name(target)}"
    return Op(
        target, Opcode.CAST, (value,), Callee(operators.caster(value.dtype, target), label), at
    )


def bitcast(value: Expr, target: DType) -> Expr:
    """Return the same bits as another type of the same size."""
    if value.dtype == target or "f" not in (value.dtype.kind, target.kind):
        return cast(value, target)
    return Op(target, Opcode.BITCAST, (value,), Callee(operators.bitcast, extra=(target,)))


def retaint(function: Callable[..., Any], value: Expr, *more: Expr) -> Op:
    """Return `function(value, *more)`, which is `value` with another taint."""
    return Op(value.dtype, Opcode.RETAINT, (value, *more), Callee(function))


def with_taint(value: Expr, taint: Any) -> Op:
    return retaint(tainted, value, Lit(taint.dtype, taint))


def truth_in(expr: Expr) -> Expr | None:
    """Return the bool that an integer was cast from, if it was."""
    if isinstance(expr, Op) and expr.opcode is Opcode.CAST and expr.args[0].dtype == BOOL:
        return expr.args[0]
    return None


def copied(expr: Expr) -> Expr:
    """Return the expression whose bits `expr` has, looking through casts that keep them."""
    while isinstance(expr, Op) and expr.opcode in (Opcode.CAST, Opcode.BITCAST):
        source, target = expr.args[0].dtype, expr.dtype
        integers = source.kind in "iu" and target.kind in "iu"
        if expr.opcode is Opcode.CAST and not (integers and source.itemsize == target.itemsize):
            break
        expr = expr.args[0]
    return expr
