"""Giving raw registers, bytes and addresses of a run the names and types of the source."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simgpu.clc import types
from simgpu.insight.steps import Access
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.launch import Argument, Pointer
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values.geometry import Lanes


class Stored(NamedTuple):
    """The bytes of a variable in memory."""

    data: bytes
    unwritten: bytes
    """This has a byte for each, which is not 0 if it was never written. It is empty if all were."""


class Names:
    """A number becomes a NumPy scalar of its type, and a vector or an array of them an array.

    A struct becomes a dict, any other array a list, and a pointer text such as `&a[3]`. What was
    never written is None, or masked in an array.
    """

    def __init__(
        self,
        machine: Machine,
        args: Sequence[Argument],
        object_types: Mapping[int, types.Type],
        lane: Lanes | None,
    ) -> None:
        self._machine, self._types, self._lane = machine, object_types, lane
        self._starts = {n: x.start for n, x in enumerate(args, 1) if isinstance(x, Pointer)}
        self._known: dict[tuple[types.Type, Stored], Any] = {}

    def in_registers(self, type: types.Type, values: Sequence[Any]) -> Any:
        if isinstance(type, types.Pointer | types.Image):
            return None if values[0] is None else self._pointer(type, int(values[0]))
        return _number_or_vector(values)

    def in_memory(self, type: types.Type, stored: Stored | None) -> Any:
        """Return `...` for a variable that was too large to keep."""
        if stored is None:
            return ...
        if (type, stored) not in self._known:
            data = np.frombuffer(stored.data, np.uint8)
            unwritten = np.frombuffer(stored.unwritten or bytes(len(data)), np.uint8)
            self._known[type, stored] = self._decoded(type, data, unwritten)
        return self._known[type, stored]

    def _decoded(self, type: types.Type, data: Any, unwritten: Any) -> Any:
        def part(inner: types.Type, start: int) -> Any:
            place = slice(start, start + inner.size)
            return self._decoded(inner, data[place], unwritten[place])

        if isinstance(type, types.Struct):
            return {each.name: part(each.type, each.offset) for each in types.named_fields(type)}
        shape: list[int] = []
        element: types.Type = type
        while isinstance(element, types.Array):
            shape.append(element.length)
            element = element.element
        if not isinstance(element, types.Scalar | types.Vector):
            if isinstance(type, types.Array):
                return [part(type.element, at * type.element.size) for at in range(type.length)]
            return self.in_registers(type, [None if unwritten.any() else data.view(np.uint64)[0]])
        dtype, width = types.element_of(element).dtype, types.width_of(element)
        used = slice(width) if width > 1 else 0
        values = data.view(dtype).reshape(*shape, -1)[..., used]
        mask = unwritten.reshape(*shape, -1, dtype.itemsize).any(axis=-1)[..., used]
        if not values.ndim:
            return None if mask else values[()]
        return np.ma.masked_array(values, mask) if mask.any() else values

    def _pointer(self, type: types.Pointer | types.Image, address: int) -> str:
        space = self._machine.space
        region = space.regions.get(address >> TAG_SHIFT) or space.shared_at(address)
        if region is None:
            return hex(address) if address else "NULL"
        if isinstance(type, types.Image):
            return region.object.name
        start = address - region.origin - self._first_byte(region)
        # A pointer to a wider type is shown by the first element that it covers.
        return "&" + re.sub(r":\d+\]$", "]", self._spelled(region, start, type.target.size))

    def _first_byte(self, region: MemoryRegion) -> int:
        """Return where element 0 is. A pointer to shared virtual memory may point further in."""
        return region.low + self._starts.get(region.object.number, 0)

    def access(self, site: AccessSite, pointer: Any, index: Any, values: Sequence[Any]) -> Access:
        """Name a load or a store, even one that is out of bounds."""
        value = _number_or_vector(values)
        if pointer is None or index is None:
            return Access("?", 0, value, "?")
        signed = (int(index) + 2**63) % 2**64 - 2**63
        address = int(pointer) + signed * site.scale + site.shift
        if region := self._machine.space.regions.get(int(pointer) >> TAG_SHIFT):
            start = address - region.origin - self._first_byte(region)
        elif self._lane and (parts := self._machine.memory.peek(self._lane, site, pointer, index)):
            region, first, _ = parts[0].place  # the pointer had been a number
            start = first * site.size - self._first_byte(region)
        else:
            return Access("?", 0, value, f"*{address % 2**64:#x}")
        if region.object.element == types.HALF and site.dtype == np.uint16 and value is not None:
            value = value.view(np.float16)  # `vload_half` and `vstore_half` move bare bits
        element = start // (region.object.unit or site.size)
        return Access(region.object.name, element, value, self._spelled(region, start, site.nbytes))

    def texel(self, image: Any, coords: Sequence[Any], colour: Sequence[Any]) -> Access:
        name = self._machine.space.regions[int(image) >> TAG_SHIFT].object.name
        coords = coords[: len(self._machine.images.format_of(image).size)]
        index = tuple(None if each is None else each.item() for each in coords)
        text = f"{name}({', '.join(map(str, coords))})"
        return Access(name, index, _number_or_vector(colour), text)  # type: ignore[arg-type]

    def _spelled(self, region: MemoryRegion, start: int, nbytes: int) -> str:
        """Return how C names some bytes of an object."""
        object = region.object
        element = object.element if object.unit else types.UCHAR
        type = self._types.get(object.number) or types.Array(element, 0)
        text, outermost = object.name, True
        while start or nbytes < type.size or (outermost and isinstance(type, types.Array)):
            outermost = False
            if isinstance(type, types.Array | types.Vector):
                index, rest = divmod(start, type.element.size)
                if nbytes > type.element.size and not rest:
                    count = nbytes // type.element.size
                    whole = count == types.width_of(type)  # a 3-vector, without its padding
                    return text if whole else f"{text}[{index}:{index + count}]"
                if isinstance(type, types.Array):
                    text += f"[{index}]"
                else:
                    text += f".{'xyzw'[index]}" if type.width <= 4 and index < 4 else f".s{index:x}"
                type, start = type.element, rest
            elif isinstance(type, types.Struct) and (member := _member_at(type, start, nbytes)):
                text, type, start = f"{text}.{member.name}", member.type, start - member.offset
            else:
                return f"{text} (from byte {start})"
        return text


def _member_at(struct: types.Struct, start: int, nbytes: int) -> types.Field | None:
    fields = types.named_fields(struct)
    return next((x for x in fields if x.offset <= start <= x.offset + x.type.size - nbytes), None)


def _number_or_vector(values: Sequence[Any]) -> Any:
    known = [value for value in values if value is not None]
    if len(values) == 1 or not known:
        return values[0]
    if len(known) == len(values):
        return np.array(values)
    filled = [known[0] if value is None else value for value in values]
    return np.ma.masked_array(filled, [value is None for value in values])
