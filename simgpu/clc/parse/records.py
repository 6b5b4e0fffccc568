"""Structs, unions and enums, with their layout."""

from __future__ import annotations

from simgpu.clc import ir, limits
from simgpu.clc.parse import attributes, declarations, declarators, expressions, specifiers
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import TAGS, Attributes, Declarator, Declared
from simgpu.clc.semantics.fold import integer_range
from simgpu.clc.semantics.places import is_complete
from simgpu.clc.source import Position
from simgpu.clc.tokens import Token
from simgpu.clc.types import (
    INT,
    LONG,
    UINT,
    ULONG,
    Array,
    Field,
    Image,
    Opaque,
    Scalar,
    Struct,
    Type,
    named_fields,
)


def parse(p: Parser) -> Declared:
    """Read a specifier that starts with `struct`, `union` or `enum`."""
    keyword = p.advance()
    found = Attributes()
    attributes.read_into(p, found)
    tag = "" if p.token.text == "{" else p.name().text
    # A definition, or a bare `struct S;`, hides a tag of an outer scope.
    scopes = p.tags[-1:] if p.token.text in ("{", ";") else reversed(p.tags)
    type = next((scope[tag] for scope in scopes if tag in scope), None)
    if type is not None:
        if keyword.text != (str(type).split()[0] if isinstance(type, Struct) else "enum"):
            raise keyword.pos.error(f"'{tag}' was not declared with {keyword}")
        if p.token.text == "{" and is_complete(type):
            raise keyword.pos.error(f"'{keyword.text} {tag}' is already defined")
    else:
        is_enum = keyword.text == "enum"
        type = _enum(p, keyword, found) if is_enum else Struct(tag, keyword.text == "union")
        if tag:
            p.tags[-1][tag] = type
    if isinstance(type, Struct) and p.token.text == "{":
        packing = p.packing
        p.advance()
        p.descend()
        members = _members(p)
        p.ascend()
        attributes.read_into(p, found)
        _lay_out(p, type, members, found, packing, keyword.pos)
    return Declared(type, f"{keyword.text} {tag}".rstrip())


def _enum(p: Parser, keyword: Token, found: Attributes) -> Type:
    if not p.accept("{"):
        raise keyword.pos.error("this enum is not defined")
    values: list[int] = []
    while not values or (p.accept(",") and p.token.text != "}"):
        name = p.name()
        attributes.read_into(p, Attributes())
        if p.accept("="):
            values.append(expressions.integer_constant(p, f"the value of {name}"))
        else:
            values.append(values[-1] + 1 if values else 0)
        type = _holding(values[-1:], (INT, UINT, LONG, ULONG), name.pos)
        p.declare(name.text, ir.Const(type, name.pos, values[-1]), name.pos)
    p.expect("}")
    attributes.read_into(p, found)
    if found.packed or found.aligned:
        raise keyword.pos.unsupported("a packed or aligned enum is a compiler's extension")
    return _holding(values, (UINT, INT, ULONG, LONG), keyword.pos)


def _holding(values: list[int], types: tuple[Scalar, ...], pos: Position) -> Scalar:
    for type in types:
        if min(values) in integer_range(type) and max(values) in integer_range(type):
            return type
    raise pos.error("no integer type holds the values of this enum")


def _members(p: Parser) -> list[Declarator]:
    members = []
    while not p.accept("}"):
        if p.accept(";"):
            continue
        if p.token.text == "_Static_assert":
            declarations.static_assert(p)
            continue
        p.accept("__extension__")
        first = p.token
        found = specifiers.parse(p)
        if found.storage or found.kernel or found.inline:
            raise first.pos.error("a member cannot have a storage class")
        if p.accept(";"):
            type = found.declared.type
            if first.text in TAGS and isinstance(type, Struct) and not type.tag:
                members.append(Declarator("", first.pos, found.declared, None, found.attributes))
            continue
        while True:
            if p.token.text != ":":
                members.append(_checked(declarators.named(p, found)))
            if p.token.text == ":":
                raise p.token.pos.error("OpenCL C has no bit-fields; use shifts and masks")
            if not p.accept(","):
                break
        if p.token.text != "}":
            p.expect(";")
    return members


def _checked(member: Declarator) -> Declarator:
    type, pos = member.declared.type, member.pos
    if member.params is not None:
        raise pos.error("a member cannot be a function")
    if member.declared.space:
        raise pos.error("a member cannot have an address space of its own")
    if isinstance(declarators.innermost(type), Image | Opaque):
        raise pos.error(f"a member cannot have the type '{type}'")
    if not is_complete(type) and not isinstance(type, Array):
        raise pos.error(f"the size of the member '{member.name}' is unknown")
    return member


def _lay_out(
    p: Parser,
    struct: Struct,
    members: list[Declarator],
    found: Attributes,
    packing: int,
    pos: Position,
) -> None:
    """Place the members. Unless `packing` is 0, none is aligned to more than that."""
    if struct.complete:
        raise pos.error(f"'{struct}' is defined inside itself")
    for member in members[:-1] if len(members) > 1 and not struct.union else members:
        if not is_complete(member.declared.type):
            raise member.pos.error("only the last of a struct's members may lack a length")
    if any(member.declared.device_sized for member in members):
        p.device_sized.add(struct)
    fields = []
    end = 0
    struct.align = max(found.aligned, 1)
    for name, _, declared, _, own in members:
        natural = 1 if found.packed or own.packed else declared.align or declared.type.align
        align = max(natural, own.aligned)
        align = min(align, packing or align)
        offset = 0 if struct.union else _round_up(end, align)
        fields.append(Field(name, declared.type, offset, declared.const))
        end = max(end, offset + declared.type.size)
        struct.align = max(struct.align, align)
    struct.fields = tuple(fields)
    struct.size = _round_up(end, struct.align)
    struct.complete = True
    if struct.size > limits.TYPE_BYTES:
        raise declarators.too_large(pos)
    declarators.note_parts(p, struct, [field.type for field in fields], pos)
    names = [field.name for field in named_fields(struct)]
    if len(set(names)) < len(names):
        seen: set[str] = set()
        for member in members:
            pos = member.pos if member.name in seen else pos
            seen.add(member.name)
        raise pos.error(f"two members of '{struct}' have the same name")


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
