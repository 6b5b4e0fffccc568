"""Declarators: the stars, brackets and parameter lists around a name."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from simgpu.clc import ir, limits
from simgpu.clc.dialect import GENERIC
from simgpu.clc.parse import attributes, expressions, specifiers
from simgpu.clc.parse.parser import Parser, too_deep
from simgpu.clc.parse.symbols import (
    ATTRIBUTE,
    KEYWORDS,
    QUALIFIERS,
    RESTRICT,
    Attributes,
    Declarator,
    Declared,
)
from simgpu.clc.semantics.places import is_complete, refuse_half
from simgpu.clc.source import Position
from simgpu.clc.tokens import Token
from simgpu.clc.types import (
    BOOL,
    SAMPLER,
    VOID,
    Array,
    Image,
    Pointer,
    Scalar,
    Type,
    Vector,
    is_atomic,
)


class _Star(NamedTuple):
    pos: Position
    qualifiers: list[Token]


class _Brackets(NamedTuple):
    pos: Position
    length: int
    restrict: bool


class _Parameters(NamedTuple):
    pos: Position
    params: list[Declarator]


_Step = _Star | _Brackets | _Parameters


def named(p: Parser, found: specifiers.Specifiers) -> Declarator:
    return _declarator(p, found, needs_name=True)


def type_name(p: Parser) -> Declared:
    pos = p.token.pos
    found = specifiers.parse(p)
    result = _declarator(p, found, needs_name=False)
    if result.name or result.params is not None or found.storage:
        raise (result.pos if result.name else pos).error("expected only a type here")
    return result.declared


def _declarator(p: Parser, found: specifiers.Specifiers, needs_name: bool) -> Declarator:
    own = replace(found.attributes)
    pos = p.token.pos
    name, steps = _steps(p, own, needs_name)
    attributes.read_into(p, own)
    declared, params = found.declared, None
    if own.vector_width:
        declared = _vector_of(declared, own.vector_width, pos)
    for step in steps:
        if params is not None:
            raise step.pos.error("OpenCL C has no pointers to functions")
        if isinstance(step, _Star):
            declared = specifiers.qualify(p, _pointer_to(p, declared, step.pos), step.qualifiers)
        elif isinstance(step, _Brackets):
            declared = _array_of(p, declared, step)
        else:
            params = step.params
    return Declarator(name.text if name else "", name.pos if name else pos, declared, params, own)


def _steps(p: Parser, own: Attributes, needs_name: bool) -> tuple[Token | None, list[_Step]]:
    """Return the name, and what to do to the base type, in order."""
    p.descend()
    steps: list[_Step] = []
    attributes.read_into(p, own)
    while p.token.text == "*":
        steps.append(star := _Star(p.advance().pos, []))
        while p.token.text in QUALIFIERS or p.token.text in ATTRIBUTE:
            attributes.read_into(p, own)
            if p.token.text in QUALIFIERS:
                star.qualifiers.append(p.advance())
    name, inner = None, list[_Step]()
    if p.token.text == "(" and (needs_name or not _starts_parameters(p)):
        p.advance()
        name, inner = _steps(p, own, needs_name)
        p.expect(")")
    elif needs_name or p.at_name() or p.token.text in KEYWORDS:
        name = p.name()
    suffixes: list[_Step] = []
    while p.token.text in ("[", "("):
        suffixes.append(_brackets(p) if p.token.text == "[" else _parameters(p))
    p.ascend()
    return name, steps + suffixes[::-1] + inner


def _starts_parameters(p: Parser) -> bool:
    return p.peek().text == ")" or p.starts_type(p.peek())


def _brackets(p: Parser) -> _Brackets:
    pos = p.advance().pos
    restrict = False
    while p.token.text in QUALIFIERS or p.token.text == "static":
        restrict |= p.advance().text in RESTRICT
    length = 0
    if p.token.text != "]":
        length = expressions.integer_constant(p, "the length of an array")
        if length < 1:
            raise pos.error(f"the length of an array must be at least 1, not {length}")
    p.expect("]")
    return _Brackets(pos, length, restrict)


def _parameters(p: Parser) -> _Parameters:
    result = _Parameters(p.advance().pos, [])
    more = p.token.text != ")"
    with p.scope():
        while more:
            if p.token.text == "...":
                raise p.token.pos.error("OpenCL C has no functions with variable arguments")
            found = specifiers.parse(p)
            param = _declarator(p, found, needs_name=False)
            if param.declared.type is VOID and not (param.name or result.params):
                break
            if found.storage or found.kernel or param.params is not None:
                raise param.pos.error("a parameter cannot be a function or have a storage class")
            param = param._replace(declared=_as_parameter(p, param.declared, param.pos))
            if param.name:
                variable = ir.Variable(param.name, param.declared.type, "private", param.pos)
                p.declare(param.name, variable, param.pos)
            result.params.append(param)
            more = p.accept(",")
    p.expect(")")
    return result


def _as_parameter(p: Parser, declared: Declared, pos: Position) -> Declared:
    type = declared.type
    if isinstance(type, Array):
        pointer = _pointer_to(p, declared._replace(type=type.element), pos)
        return pointer._replace(restrict=declared.restrict)
    if type is VOID:
        raise pos.error("a parameter cannot have the type 'void'")
    if declared.space not in (None, "private"):
        raise pos.error(f"a parameter cannot be in __{declared.space} memory; pass a pointer")
    refuse_half(p.options, type, pos)
    return declared


def _pointer_to(p: Parser, target: Declared, pos: Position) -> Declared:
    if isinstance(target.type, Image) or target.type is SAMPLER:
        raise pos.error(f"a pointer cannot point to '{target.type}'")
    space = target.space or ("generic" if GENERIC in p.options.features else "private")
    type = Pointer(target.type, space, target.const, target.volatile)
    note_parts(p, type, [target.type], pos)
    return Declared(type, target.spelling + "*", long_long=target.long_long)


def _vector_of(element: Declared, width: int, pos: Position) -> Declared:
    if not isinstance(element.type, Scalar) or element.type is BOOL or is_atomic(element.type):
        raise pos.error(f"a vector cannot hold '{element.type}'")
    return element._replace(type=Vector(element.type, width), device_sized=False)


def _array_of(p: Parser, element: Declared, brackets: _Brackets) -> Declared:
    pos, length, restrict = brackets
    if not is_complete(element.type) or isinstance(element.type, Image) or element.type is SAMPLER:
        raise pos.error(f"an array cannot hold '{element.type}'")
    type = Array(element.type, length)
    if max(length, type.size) > limits.TYPE_BYTES:
        raise too_large(pos)
    note_parts(p, type, [element.type], pos)
    return element._replace(type=type, restrict=restrict)


def innermost(type: Type) -> Type:
    """Return the element of an array of arrays, or any other type itself."""
    while isinstance(type, Array):
        type = type.element
    return type


def note_parts(p: Parser, type: Type, parts: list[Type], pos: Position) -> None:
    """Bound the growth of types, which typedefs can drive with no nesting in the source."""
    extents = [p.type_extents.get(part, (0, 1)) for part in parts]
    depth = 1 + max((depth for depth, _ in extents), default=0)
    count = 1 + sum(count for _, count in extents)
    if depth > limits.TYPE_NESTING:
        raise too_deep(pos, limits.TYPE_NESTING)
    if count > limits.TYPE_PARTS:
        raise pos.unsupported(f"this type passes the limit of {limits.TYPE_PARTS:,} members")
    p.type_extents[type] = depth, 1 if isinstance(type, Pointer) else count


def disputed_size(pos: Position) -> Exception:
    return pos.unsupported(
        "the size of long long is the driver's choice, and 16 bytes on many; use long, which has 8"
    )


def too_large(pos: Position) -> Exception:
    return pos.unsupported(f"this type passes the limit of {limits.TYPE_BYTES:,} bytes")
