"""Places: reading them, taking their addresses, and reaching into them."""

from __future__ import annotations

import re

from simgpu.clc import ir
from simgpu.clc.dialect import FP16, FP64
from simgpu.clc.options import Options
from simgpu.clc.semantics.builder import Builder, Rvalue, Text, rvalue, use
from simgpu.clc.semantics.convert import is_integer, promote
from simgpu.clc.source import Position
from simgpu.clc.types import (
    DOUBLE,
    HALF,
    SAMPLER,
    VECTOR_WIDTHS,
    VOID,
    Array,
    Field,
    Image,
    Pointer,
    Scalar,
    Struct,
    Type,
    Vector,
    element_of,
    is_atomic,
    shaped,
    width_of,
)

_HALVES = {
    "lo": lambda n: range(n // 2),
    "hi": lambda n: range(n // 2, n),
    "even": lambda n: range(0, n, 2),
    "odd": lambda n: range(1, n, 2),
}
_NUMBERED = re.compile(r"[sS][0-9a-fA-F]+")


def load(build: Builder, expr: ir.Expr) -> ir.Expr:
    """Return the value of an operand: an array decays, and a known constant is filled in."""
    if isinstance(expr, Rvalue):
        expr = expr.value
    type = expr.type
    if isinstance(type, Array):
        return _address(_stored(build, expr), type.element, expr.pos)
    refuse_atomic(type, expr.pos)
    if isinstance(expr, ir.Var):
        build.sequencing.note(expr.variable, changes=False)
        known = build.known.get(expr.variable)
        return expr if known is None else ir.Const(type, expr.pos, known.value, known.unfolded)
    refuse_half(build.options, type, expr.pos)
    if isinstance(type, Struct) and not type.complete:
        raise expr.pos.error(f"'{type}' is used before it is defined")
    return expr


def refuse_half(options: Options, type: Type, pos: Position) -> None:
    is_half = type is HALF or (isinstance(type, Vector) and type.element is HALF)
    if is_half and FP16 not in options.features:
        instead = "keep half for storage only, with vload_half and vstore_half on a 'half *'"
        raise options.lacking(FP16, "arithmetic on half", pos, instead)


def refuse_double(options: Options, type: Type, pos: Position) -> None:
    if not options.fp64 and isinstance(type, Scalar | Vector) and element_of(type) is DOUBLE:
        raise options.lacking(FP64, "double precision", pos, "use float")


def refuse_atomic(type: Type, pos: Position) -> None:
    if is_atomic(type):
        raise pos.error(f"no operator takes '{type}'; use atomic_load, atomic_store or their like")


def pointer_to(place: ir.Expr, target: Type) -> Pointer | None:
    """Return the type of a pointer to `target` inside `place`, or None if that is no place."""
    const = False
    while isinstance(place, ir.Member | ir.Index | ir.Swizzle):
        const |= isinstance(place, ir.Member) and place.field.const
        place = place.base
    if isinstance(place, ir.Var):
        return Pointer(target, place.variable.space, const or place.variable.const)
    if isinstance(place, ir.Deref) and isinstance(outer := place.pointer.type, Pointer):
        return Pointer(target, outer.space, const or outer.const, outer.volatile)
    return None


def address_of(build: Builder, place: ir.Expr, pos: Position) -> ir.Expr:
    if isinstance(place, ir.Swizzle):
        raise pos.error("cannot take the address of a vector's component")
    if isinstance(place.type, Image) or place.type is SAMPLER:
        raise pos.error(f"cannot take the address of '{place.type}'")
    if isinstance(place, ir.Deref):
        return rvalue(place.pointer)
    return _address(_stored(build, place), place.type, pos)


def _stored(build: Builder, expr: ir.Expr) -> ir.Expr:
    if not isinstance(expr, Text):
        return expr
    return use(ir.Variable("(string)", expr.type, "constant", expr.pos, data=expr.data), expr.pos)


def _address(place: ir.Expr, target: Type, pos: Position) -> ir.Expr:
    type = pointer_to(place, target)
    if type is None:
        raise pos.error("cannot take the address of a value that is not stored anywhere")
    root = place
    while isinstance(root, ir.Member | ir.Index):
        root = root.base
    if isinstance(root, ir.Var):
        root.variable.address_taken = True
    return ir.AddressOf(type, pos, place)


def dereference(pointer: ir.Expr, pos: Position) -> ir.Expr:
    if not isinstance(pointer.type, Pointer):
        raise pos.error(f"expected a pointer, not '{pointer.type}'")
    if pointer.type.target is VOID:
        raise pos.error("cannot reach through a 'void *'; cast it first")
    return ir.Deref(pointer.type.target, pos, pointer)


def offset(pointer: ir.Expr, index: ir.Expr, pos: Position) -> ir.Expr:
    stride(pointer.type, pos)
    return ir.Offset(pointer.type, pos, pointer, promote(index))


def stride(pointer: Type, pos: Position) -> int:
    assert isinstance(pointer, Pointer)
    if not is_complete(pointer.target) and pointer.target is not VOID:
        raise pos.error(f"arithmetic on a pointer to '{pointer.target}', whose size is unknown")
    return pointer.target.size


def is_complete(type: Type) -> bool:
    if isinstance(type, Struct):
        return type.complete
    return type.length > 0 if isinstance(type, Array) else type is not VOID


def subscript(build: Builder, base: ir.Expr, index: ir.Expr, pos: Position) -> ir.Expr:
    """`base[index]`, of two operands that are not yet loaded."""
    if is_integer(base.type):
        base, index = index, base
    index = load(build, index)
    if not isinstance(base.type, Array | Pointer | Vector):
        raise pos.error(f"only an array, a pointer or a vector takes an index, not '{base.type}'")
    if not is_integer(index.type):
        raise pos.error(f"an index must be an integer, not '{index.type}'")
    if isinstance(base.type, Pointer) or not is_complete(base.type):
        return dereference(offset(load(build, base), index, pos), pos)
    if isinstance(base, Rvalue):
        return rvalue(subscript(build, base.value, index, pos))
    if isinstance(base.type, Array):
        return ir.Index(base.type.element, pos, _stored(build, base), promote(index))
    if isinstance(index, ir.Const) and 0 <= index.value < base.type.width:
        return _select(base, (index.value,), pos)
    if isinstance(base, ir.Swizzle) or pointer_to(base, base.type) is None:
        return rvalue(subscript(build, build.hold(base), index, pos))
    return dereference(offset(_address(base, base.type.element, pos), index, pos), pos)


def member(build: Builder, base: ir.Expr, name: str, pos: Position) -> ir.Expr:
    """`base.name`."""
    type = base.type
    if isinstance(base, Rvalue):
        inner = member(build, base.value, name, pos)
        return inner if isinstance(inner, Rvalue) else rvalue(inner)
    if isinstance(type, Vector):
        return _select(base, _components(type, name, pos), pos)
    if not isinstance(type, Struct):
        hint = "; use '->'" if isinstance(type, Pointer) else ""
        raise pos.error(f"'{type}' is not a struct, a union or a vector{hint}")
    if isinstance(base, ir.Const):
        base = build.hold(base)
    for field in field_path(type, name, pos):
        base = ir.Member(field.type, pos, base, field)
    return base


def field_path(struct: Struct, name: str, pos: Position) -> list[Field]:
    """Return the field `name`, after the anonymous members that hold it."""
    path = _find_field(struct, name)
    if not path:
        raise pos.error(f"'{struct}' has no member '{name}'")
    return path


def _find_field(struct: Struct, name: str) -> list[Field]:
    for field in struct.fields:
        if field.name == name:
            return [field]
        anonymous = not field.name and isinstance(field.type, Struct) and field.type
        if anonymous and (inner := _find_field(anonymous, name)):
            return [field, *inner]
    return []


def _components(vector: Vector, name: str, pos: Position) -> tuple[int, ...]:
    if name in _HALVES:
        return tuple(_HALVES[name](vector.stored_width))
    if _NUMBERED.fullmatch(name):
        components = tuple(int(digit, 16) for digit in name[1:])
    else:
        letters = "xyzw" if name[0] in "xyzw" else "rgba"
        components = tuple(letters.find(letter) for letter in name)
    if not all(0 <= component < vector.width for component in components):
        raise pos.error(f"'{vector}' has no component '{name}'")
    if len(components) not in (1, *VECTOR_WIDTHS):
        raise pos.error(f"no vector has {len(components)} components, as '{name}' would")
    return components


def _select(base: ir.Expr, components: tuple[int, ...], pos: Position) -> ir.Expr:
    assert isinstance(base.type, Vector)
    type = shaped(base.type.element, len(components))
    if isinstance(base, ir.Const) and max(components) < base.type.width and not base.unfolded:
        values = tuple(base.value[component] for component in components)
        return ir.Const(type, pos, values if len(values) > 1 else values[0])
    if isinstance(base, ir.Swizzle):
        named = (*base.components, width_of(base.base.type))
        components = tuple(named[component] for component in components)
        base = base.base
    return ir.Swizzle(type, pos, base, components)
