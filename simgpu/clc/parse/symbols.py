"""What declarations say, and what names stand for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from simgpu.clc import ir
from simgpu.clc.semantics.library import IMAGES, LATER_TYPES, NAMED_TYPES
from simgpu.clc.source import Position
from simgpu.clc.types import Access, Image, Space, Type

SPACES: dict[str, Space] = {
    prefix + space: space
    for space in ("private", "local", "global", "constant")
    for prefix in ("", "__")
} | {"__generic": "generic"}
ACCESSES: dict[str, Access] = {
    prefix + access: access
    for access in ("read_only", "write_only", "read_write")
    for prefix in ("", "__")
}
CONST = frozenset({"const", "__const", "__const__"})
VOLATILE = frozenset({"volatile", "__volatile", "__volatile__"})
RESTRICT = frozenset({"restrict", "__restrict", "__restrict__"})
ATTRIBUTE = frozenset({"__attribute__", "__attribute"})
QUALIFIERS = frozenset({*SPACES, *ACCESSES, *CONST, *VOLATILE, *RESTRICT})
TYPEOF = frozenset({"__typeof", "__typeof__"})
STORAGE = frozenset({"typedef", "static", "extern", "auto", "register"})
KERNEL = frozenset({"kernel", "__kernel"})
INLINE = frozenset({"inline", "__inline", "__inline__"})
TAGS = frozenset({"struct", "union", "enum"})
INTEGER_WORDS = frozenset({"signed", "unsigned", "char", "short", "int", "long"})
TYPE_WORDS = frozenset({"void", "bool", "_Bool", "half", "float", "double", *IMAGES})
SPECIFIERS = QUALIFIERS | ATTRIBUTE | STORAGE | KERNEL | INLINE | TAGS | INTEGER_WORDS | TYPE_WORDS
SPECIFIERS |= TYPEOF
KEYWORDS = SPECIFIERS | {
    *("break", "case", "continue", "default", "do", "else", "false", "for", "goto", "if"),
    *("return", "sizeof", "switch", "true", "vec_step", "while"),
}


class Declared(NamedTuple):
    """A type with its qualifiers. Those of an array's element count as the array's."""

    type: Type
    spelling: str
    """As a driver reports it for a kernel's parameter."""
    const: bool = False
    volatile: bool = False
    restrict: bool = False
    space: Space | None = None
    align: int = 0
    """From an `aligned` attribute on a typedef."""
    device_sized: bool = False
    """It is `size_t` or its like, which a host cannot pass."""
    long_long: bool = False
    """It is, or leads to, `long long`, on whose size drivers do not agree."""


@dataclass(slots=True)
class Attributes:
    packed: bool = False
    aligned: int = 0
    required_local_size: tuple[int, ...] | None = None
    sub_group_size: int | None = None
    vector_width: int = 0
    overloadable: bool = False


class Declarator(NamedTuple):
    name: str
    pos: Position
    declared: Declared
    """For a function, what it returns."""
    params: list[Declarator] | None
    attributes: Attributes


@dataclass(slots=True)
class Routine:
    """A function of the program, declared or defined."""

    function: ir.Function
    params: list[Declared] = field(default_factory=list)
    required_local_size: tuple[int, ...] | None = None
    sub_group_size: int | None = None
    defined: bool = False


@dataclass(slots=True)
class Overloads:
    """The program's functions of one name. Only `overloadable` ones may be several."""

    routines: list[Routine] = field(default_factory=list)
    plain: Routine | None = None
    """This one is not `overloadable`."""


# A typedef; a variable; an enumerator or a sampler, which stand for a value; or a function.
Symbol = Declared | ir.Variable | ir.Expr | Overloads

_DEVICE_SIZED = ("size_t", "ptrdiff_t", "intptr_t", "uintptr_t")
BUILTIN_TYPES: dict[str, Declared] = {
    **{n: Declared(type, n, device_sized=n in _DEVICE_SIZED) for n, type in NAMED_TYPES.items()},
    **{name: Declared(Image(name), name) for name in IMAGES},
    "_Bool": Declared(NAMED_TYPES["bool"], "bool"),
}
LATER_BUILTIN_TYPES = {name: Declared(type, name) for name, type in LATER_TYPES.items()}
