"""Which numbers the bytes of an argument stand for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from simgpu.backend.signature import ImageFormat
from simgpu.clc import types

_CHANNELS = {"FLOAT": types.FLOAT, "HALF_FLOAT": types.HALF}
_CHANNEL_BITS = {"INT8": 1, "INT16": 2, "INT32": 4}


class Number(NamedTuple):
    """A scalar inside an element."""

    path: str
    """What follows the element in OpenCL C to name it, such as `.position.s1`."""
    offset: int
    dtype: np.dtype[Any]


class Element:
    """The type of which an argument is an array."""

    def __init__(self, of: types.Type) -> None:
        if not of.size or isinstance(of, types.Opaque):
            of = types.UCHAR
        self.size = of.size
        self.numbers = list(_numbers(of, "", 0, in_union=False))
        self.owners = np.full(self.size, -1)
        """For each byte the index of its number, or -1 for padding, which a store may spoil."""
        for index, (_, offset, dtype) in reversed(list(enumerate(self.numbers))):
            self.owners[offset : offset + dtype.itemsize] = index

    @classmethod
    def of_pixels(cls, layout: ImageFormat) -> Element:
        """Return one channel of an image. Those that pack several in a word count as bytes."""
        kind, _, bits = layout.channel_type.partition("_")
        integers = types.SIGNED if kind.startswith("S") else types.UNSIGNED
        return cls(_CHANNELS.get(layout.channel_type) or integers[_CHANNEL_BITS.get(bits, 1)])

    def name(self, start: int) -> str:
        """Return the subscript, with any member, of the number that starts at a byte."""
        index, within = divmod(start, self.size)
        return f"[{index}]{self.numbers[self.owners[within]].path}"


def _numbers(of: types.Type, path: str, offset: int, *, in_union: bool) -> Iterator[Number]:
    parts: list[tuple[types.Type, str, int]]
    match of:
        case types.Vector(element, width):
            parts = [(element, f".s{n:x}", n * element.size) for n in range(width)]
        case types.Array(element, length):
            parts = [(element, f"[{n}]", n * element.size) for n in range(length)]
        case types.Struct():
            in_union = in_union or of.union
            parts = [(f.type, f".{f.name}" * bool(f.name), f.offset) for f in of.fields]
        case types.Scalar():
            # Nothing says which member of a union is live, so its bits have to match.
            as_bits = of.kind == "b" or (in_union and of.kind == "f")
            yield Number(path, offset, (types.UNSIGNED[of.size] if as_bits else of).dtype)
            return
        case _:  # an address, which is each device's own affair
            return
    for part, suffix, start in parts:
        yield from _numbers(part, path + suffix, offset + start, in_union=in_union)


BYTES = Element(types.UCHAR)
