"""Constant data: addresses and bytes that are known before the run."""

from __future__ import annotations

import numpy as np

from simgpu.clc import ir
from simgpu.clc.types import Pointer, Scalar, Vector, element_of

Address = tuple[ir.Variable | None, int]
"""A number of bytes past a variable, or past null."""


def constant_address(pointer: ir.Expr) -> Address | None:
    total = 0
    while isinstance(pointer.type, Pointer):
        match pointer:
            case ir.Const():
                return None, total
            case ir.Convert(operand=ir.Const(value=value)):
                return None, total + value
            case ir.Convert():
                pointer = pointer.operand
            case ir.Offset(index=ir.Const(value=index), type=Pointer(target=target)):
                total += index * target.size
                pointer = pointer.pointer
            case ir.AddressOf():
                address = _place_address(pointer.place)
                return address and (address[0], total + address[1])
            case _:
                break
    return None


def _place_address(place: ir.Expr) -> Address | None:
    total = 0
    while True:
        match place:
            case ir.Var():
                return place.variable, total
            case ir.Member():
                total += place.field.offset
                place = place.base
            case ir.Index(index=ir.Const(value=index)):
                total += index * place.type.size
                place = place.base
            case ir.Deref():
                address = constant_address(place.pointer)
                return address and (address[0], total + address[1])
            case _:
                return None


def bytes_of(constant: ir.Const) -> bytes:
    type = constant.type
    if isinstance(constant.value, bytes):
        return constant.value
    if isinstance(type, Scalar | Vector):
        return np.array(constant.value, element_of(type).dtype).tobytes().ljust(type.size, b"\0")
    return int(constant.value).to_bytes(type.size, "little")


def read_constant(place: ir.Expr) -> ir.Const | None:
    """Return the value of a fixed part of a `__constant` variable, if `place` is one."""
    variable, start = _place_address(place) or (None, 0)
    type = place.type
    if variable is None or variable.data is None or variable.relocations:
        return None
    if variable.space != "constant" and not variable.const:
        return None
    if not 0 <= start <= len(variable.data) - type.size or isinstance(type, Pointer):
        return None
    data = variable.data[start : start + type.size]
    if not isinstance(type, Scalar | Vector):
        return ir.Const(type, place.pos, data)
    values = np.frombuffer(data, element_of(type).dtype).tolist()
    value = tuple(values[: type.width]) if isinstance(type, Vector) else +values[0]
    return ir.Const(type, place.pos, value)
