"""Conversions, implicit and explicit. Every operand here is already loaded."""

from __future__ import annotations

from typing import TypeGuard

from simgpu.clc import ir
from simgpu.clc.options import Options
from simgpu.clc.semantics import fold
from simgpu.clc.semantics.static import constant_address
from simgpu.clc.source import Position
from simgpu.clc.types import (
    BOOL,
    EVENT,
    INT,
    SAMPLER,
    UINT,
    ULONG,
    VOID,
    Pointer,
    Scalar,
    Space,
    Type,
    Vector,
    element_of,
    width_of,
)


def is_integer(type: Type) -> TypeGuard[Scalar]:
    return isinstance(type, Scalar) and type.kind != "f"


def is_null(value: ir.Expr) -> bool:
    """Whether `value` is a null pointer constant."""
    if not isinstance(value, ir.Const) or value.value != 0:
        return False
    return is_integer(value.type) or value.type in (Pointer(VOID), Pointer(VOID, "generic"))


def holds(space: Space, other: Space) -> bool:
    """Say whether a pointer to one space can hold any pointer to another."""
    return space == other or (space == "generic" and other != "constant")


def rank(type: Scalar) -> tuple[bool, int, int]:
    """Order the scalars so that, of two operands, the lower converts to the higher."""
    return type.kind == "f", type.size, "biuf".index(type.kind)


def promoted(type: Type) -> Type:
    return INT if is_integer(type) and type.size < INT.size else type


def promote(value: ir.Expr) -> ir.Expr:
    return change(value, promoted(value.type))


def change(value: ir.Expr, type: Type) -> ir.Expr:
    """Convert with no questions asked: among scalars and pointers, or to a vector."""
    if value.type is type or value.type == type:
        return value
    if isinstance(type, Vector):
        if isinstance(value.type, Vector):
            return ir.Builtin(type, value.pos, f"convert_{type}", (value,))
        value = change(value, type.element)
        splat = ir.Splat(type, value.pos, value)
        constant = isinstance(value, ir.Const) and (value.value,) * type.width
        return fold.constant(constant, splat) if constant else splat
    if isinstance(value.type, Pointer) or isinstance(type, Pointer):
        return _change_pointer(value, type)
    if isinstance(value, ir.Const):
        folded = fold.convert(value.value, element_of(type))
        if folded is not None:
            return fold.constant(folded, ir.Convert(type, value.pos, value))
    if isinstance(value, ir.Convert) and value.operand.type is BOOL:
        return change(value.operand, type)
    return ir.Convert(type, value.pos, value)


def _change_pointer(value: ir.Expr, type: Type) -> ir.Expr:
    pos = value.pos
    if isinstance(type, Pointer):
        if isinstance(value, ir.Const) and value.value == 0:
            return ir.Const(type, pos, 0)
        return ir.Convert(type, pos, change(value, ULONG) if is_integer(value.type) else value)
    address = constant_address(value)
    if address and address[0] is None:  # the usual way to spell offsetof
        return change(ir.Const(ULONG, pos, address[1] % (1 << 64)), type)
    if type is BOOL:
        return ir.Compare(BOOL, pos, "!=", value, ir.Const(value.type, pos, 0))
    return change(ir.Convert(ULONG, pos, value), type)


def truth(value: ir.Expr) -> ir.Expr:
    """Return `value` as a condition."""
    if not isinstance(value.type, Scalar | Pointer):
        hint = "; use any() or all()" if isinstance(value.type, Vector) else ""
        raise value.pos.error(f"a condition must be a scalar, not '{value.type}'{hint}")
    return change(value, BOOL)


def _change_scalar(value: ir.Expr, type: Type) -> ir.Expr:
    if value.type is BOOL and isinstance(type, Vector):  # true fills a vector with -1
        value = change(value, INT)
        if isinstance(value, ir.Const):
            return change(ir.Const(INT, value.pos, -value.value), type)
        value = ir.Unary(INT, value.pos, "-", value)
    return change(value, type)


def implicit(options: Options, value: ir.Expr, type: Type, pos: Position) -> ir.Expr:
    """Convert as for an assignment, an argument or a returned value."""
    source = value.type
    if source == type and type is not VOID:
        return value
    if isinstance(source, Scalar) and isinstance(type, Scalar | Vector):
        return _change_scalar(value, type)
    if isinstance(type, Pointer) and is_null(value):
        return change(value, type)
    if isinstance(source, Pointer) and type is BOOL:
        return change(value, type)
    if isinstance(source, Pointer) and isinstance(type, Pointer):
        _check_space(source, type, pos)
        if source.target != type.target and VOID not in (source.target, type.target):
            options.warn(pos, f"'{source}' is used as '{type}' with no cast")
        elif source.const > type.const or source.volatile > type.volatile:
            options.warn(pos, f"'{source}' loses a qualifier as '{type}'")
        return change(value, type)
    if type is SAMPLER and isinstance(value, ir.Const) and source in (INT, UINT):
        return ir.Const(type, value.pos, value.value)
    if type is EVENT and is_null(value):
        return ir.Const(type, value.pos, 0)
    raise _mismatch(source, type, pos)


def explicit(value: ir.Expr, type: Type, pos: Position) -> ir.Expr:
    """Convert as for a cast to anything but void."""
    source = value.type
    if source == type:
        return value
    if isinstance(source, Scalar) and isinstance(type, Scalar | Vector):
        return _change_scalar(value, type)
    if isinstance(source, Pointer) and isinstance(type, Pointer):
        if not is_null(value) and not holds(source.space, type.space):
            _check_space(source, type, pos)
        return change(value, type)
    if (isinstance(source, Pointer) and is_integer(type)) or (
        is_integer(source) and isinstance(type, Pointer)
    ):
        return change(value, type)
    if type is EVENT and is_null(value):
        return ir.Const(type, pos, 0)
    raise _mismatch(source, type, pos)


def _check_space(source: Pointer, type: Pointer, pos: Position) -> None:
    if holds(type.space, source.space):
        return
    why = f"a pointer to __{source.space} memory never points to __{type.space} memory"
    if holds(source.space, type.space):
        why = f"use to_{type.space}(), or a cast"
    raise pos.error(f"cannot convert '{source}' to '{type}': {why}")


def _mismatch(source: Type, type: Type, pos: Position) -> Exception:
    convertible = isinstance(source, Vector) and width_of(type) == source.width
    hint = f"; use convert_{type}()" if convertible else ""
    return pos.error(f"cannot convert '{source}' to '{type}'{hint}")


def compose(type: Vector, parts: list[ir.Expr], pos: Position) -> ir.Expr:
    """Build a vector from all its components."""
    for part in parts:
        fits = isinstance(part.type, Vector) and part.type.element is type.element
        if not fits and not isinstance(part.type, Scalar):
            raise part.pos.error(f"'{part.type}' cannot be a part of '{type}'")
    count = sum(width_of(part.type) for part in parts)
    if count != type.width:
        raise pos.error(f"'{type}' needs {type.width} components, not {count}")
    if len(parts) == 1:
        return parts[0]
    parts = [p if isinstance(p.type, Vector) else change(p, type.element) for p in parts]
    values: list[fold.Number] = []
    for part in parts:
        if not isinstance(part, ir.Const):
            return ir.Compose(type, pos, tuple(parts))
        values += part.value if isinstance(part.type, Vector) else [part.value]
    return ir.Const(type, pos, tuple(values))
