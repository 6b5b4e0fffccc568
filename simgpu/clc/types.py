"""The types of OpenCL C, with their layout on a little-endian 64-bit device.

Types compare by value, except a `Struct`, which equals only itself. They carry no qualifiers and
no typedef names: `const` and the address space belong to a `Pointer` or to a variable. An enum is
`int` or `uint`, `size_t` is `ulong` and `ptrdiff_t` is `long`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Space = Literal["private", "local", "global", "constant", "generic"]
"""Only a pointer's target is "generic", which means any of the first three."""
Access = Literal["read_only", "write_only", "read_write"]
VECTOR_WIDTHS = (2, 3, 4, 8, 16)


@dataclass(frozen=True, slots=True, eq=False)
class Scalar:
    """A number. There is one object for each, so `is` works too.

    Without `cl_khr_fp16`, `half` is only the target of pointers. An atomic type is a scalar of its
    own, laid out as its value is, and no expression reads or writes it.
    """

    name: str
    kind: Literal["b", "i", "u", "f"]
    """NumPy's letter: bool, signed, unsigned or floating."""
    size: int

    @property
    def align(self) -> int:
        return self.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{self.size}")

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Vector:
    """`width` numbers. In memory, three take the room and the alignment of four."""

    element: Scalar
    width: int

    @property
    def stored_width(self) -> int:
        return 4 if self.width == 3 else self.width

    @property
    def size(self) -> int:
        return self.element.size * self.stored_width

    @property
    def align(self) -> int:
        return self.size

    def __str__(self) -> str:
        return f"{self.element}{self.width}"


@dataclass(frozen=True, slots=True)
class Pointer:
    """The address of a `target` in `space`; `const` and `volatile` describe the target."""

    target: Type
    space: Space = "private"
    const: bool = False
    volatile: bool = False

    size = align = 8

    def __str__(self) -> str:
        space = "" if self.space == "private" else f"__{self.space} "
        return f"{'const ' * self.const}{space}{self.target} *"


@dataclass(frozen=True, slots=True)
class Array:
    """`length` elements in a row. The length is 0 where the source gives none."""

    element: Type
    length: int

    @property
    def size(self) -> int:
        return self.element.size * self.length

    @property
    def align(self) -> int:
        return self.element.align

    def __str__(self) -> str:
        lengths, element = f"[{self.length or ''}]", self.element
        while isinstance(element, Array):
            lengths, element = f"{lengths}[{element.length or ''}]", element.element
        return f"{element}{lengths}"


class Field(NamedTuple):
    """A member of a struct or a union. An anonymous inner struct or union has the name ""."""

    name: str
    type: Type
    offset: int
    const: bool = False


@dataclass(slots=True, eq=False)
class Struct:
    """A struct or a union. A packed one may hold fields that are not aligned to their type."""

    tag: str
    union: bool = False
    fields: tuple[Field, ...] = field(default=(), repr=False)
    size: int = 0
    align: int = 1
    complete: bool = False
    alias: str = ""
    """This is its first typedef, by which one with no tag is known."""

    def __str__(self) -> str:
        if self.alias and not self.tag:
            return self.alias
        return f"{'union' if self.union else 'struct'} {self.tag or '(unnamed)'}"


@dataclass(frozen=True, slots=True)
class Image:
    """An image: the type of parameters only, which are passed on but never assigned."""

    name: str
    """`image1d_t`, `image1d_buffer_t`, `image1d_array_t`, `image2d_t`, `image2d_array_t` or
    `image3d_t`."""
    access: Access = "read_only"

    size = align = 8

    def __str__(self) -> str:
        return f"__{self.access} {self.name}"


@dataclass(frozen=True, slots=True, eq=False)
class Opaque:
    """`void`, `sampler_t` or `event_t`."""

    name: str
    size: int
    align: int

    def __str__(self) -> str:
        return self.name


Type = Scalar | Vector | Pointer | Array | Struct | Image | Opaque

BOOL = Scalar("bool", "b", 1)
CHAR = Scalar("char", "i", 1)
UCHAR = Scalar("uchar", "u", 1)
SHORT = Scalar("short", "i", 2)
USHORT = Scalar("ushort", "u", 2)
INT = Scalar("int", "i", 4)
UINT = Scalar("uint", "u", 4)
LONG = Scalar("long", "i", 8)
ULONG = Scalar("ulong", "u", 8)
HALF = Scalar("half", "f", 2)
FLOAT = Scalar("float", "f", 4)
DOUBLE = Scalar("double", "f", 8)
VOID = Opaque("void", 1, 1)  # arithmetic on `void *` counts bytes, as on every driver
SAMPLER = Opaque("sampler_t", 8, 8)
EVENT = Opaque("event_t", 8, 8)

SIGNED = {1: CHAR, 2: SHORT, 4: INT, 8: LONG}
UNSIGNED = {1: UCHAR, 2: USHORT, 4: UINT, 8: ULONG}
INTEGERS = (CHAR, UCHAR, SHORT, USHORT, INT, UINT, LONG, ULONG)
SCALARS = {scalar.name: scalar for scalar in (BOOL, *INTEGERS, HALF, FLOAT, DOUBLE)}
ATOMICS = {
    value: Scalar(f"atomic_{value}", value.kind, value.size)
    for value in (INT, UINT, LONG, ULONG, HALF, FLOAT, DOUBLE)
}
ATOMIC_FLAG = Scalar("atomic_flag", "i", 4)


def is_atomic(type: Type) -> bool:
    return isinstance(type, Scalar) and type.name.startswith("atomic_")


def holds_pointers(type: Type) -> bool:
    if isinstance(type, Array):
        return holds_pointers(type.element)
    if isinstance(type, Struct):
        return any(holds_pointers(member.type) for member in type.fields)
    return isinstance(type, Pointer)


def element_of(type: Type) -> Scalar:
    """Return a scalar itself, or the element of a vector."""
    element = type.element if isinstance(type, Vector) else type
    assert isinstance(element, Scalar), type
    return element


def width_of(type: Type) -> int:
    """Return the width of a vector, or 1."""
    return type.width if isinstance(type, Vector) else 1


def shaped(element: Scalar, width: int) -> Scalar | Vector:
    """Return the vector of `width` elements, or the scalar itself for a width of 1."""
    return element if width == 1 else Vector(element, width)


def dtype_of(type: Type) -> np.dtype[Any] | None:
    """Return the layout of `type` for the host, or None if it has none, as for `void`."""
    match type:
        case Scalar():
            return type.dtype
        case Vector():
            return np.dtype((type.element.dtype, (type.stored_width,)))
        case Pointer():
            return ULONG.dtype
        case Array():
            element = dtype_of(type.element)
            if element is None:
                return None
            return np.dtype((element.base, (type.length, *element.shape)))
        case Struct(complete=True):
            fields = named_fields(type)
            formats = [dtype for member in fields if (dtype := dtype_of(member.type)) is not None]
            if len(formats) < len(fields):
                return None
            return np.dtype(
                {
                    "names": [member.name for member in fields],
                    "formats": formats,
                    "offsets": [member.offset for member in fields],
                    "itemsize": type.size,
                }
            )
    return None


def value_bytes(type: Type) -> NDArray[np.bool_]:
    """Say which bytes of an object are no padding, whatever member of a union is in use."""
    if isinstance(type, Array):
        return np.tile(value_bytes(type.element), type.length)
    if isinstance(type, Vector):
        return np.arange(type.size) < type.element.size * type.width
    if not isinstance(type, Struct):
        return np.ones(type.size, np.bool_)
    members = np.zeros((len(type.fields), type.size), np.bool_)
    for row, member in zip(members, type.fields, strict=True):
        row[member.offset : member.offset + member.type.size] = value_bytes(member.type)
    return np.asarray(members.all(axis=0) if type.union else members.any(axis=0))


def named_fields(struct: Struct) -> list[Field]:
    """Return the fields that `.name` can reach, looking through anonymous members."""
    fields = []
    for member in struct.fields:
        if member.name:
            fields.append(member)
        elif isinstance(member.type, Struct):
            fields += [
                inner._replace(offset=member.offset + inner.offset)
                for inner in named_fields(member.type)
            ]
    return fields
