"""Turning the memory arguments of a launch into regions, and writing their shadow back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.clc import types
from simgpu.lanes import block
from simgpu.lanes.findings import CheckSite, Reports
from simgpu.lanes.launch import Pointer
from simgpu.lanes.memory.segments import FRESH, MemoryRegion, Segment, address_of
from simgpu.lanes.values.taint import SHADOW_PENDING

_ALIGNMENT = 128
_LASTING = block.UNWRITTEN | block.UNSPECIFIED


@dataclass(frozen=True)
class MemoryObject:
    """What the compiler knows about a region: a parameter that names memory, or a variable."""

    number: int
    site: CheckSite
    space: types.Space
    size: int = 0
    """Of a variable."""
    data: bytes | None = None
    """The contents of a constant."""
    const: bool = False
    unit: int = 0
    """The size of what messages call an element of it; 0 if they count bytes."""
    used_as: set[types.Type] = field(default_factory=set, compare=False)
    """The types that the kernel accesses it as."""


def _covered(type: types.Type) -> NDArray[np.bool_]:
    """Say which bytes of an object hold a value, whatever member of a union is in use."""
    if isinstance(type, types.Array):
        return np.tile(_covered(type.element), type.length)
    if isinstance(type, types.Vector):
        return np.arange(type.size) < type.element.size * type.width
    if not isinstance(type, types.Struct):
        return np.ones(type.size, np.bool_)
    members = np.zeros((len(type.fields), type.size), np.bool_)
    for row, member in zip(members, type.fields, strict=True):
        row[member.offset : member.offset + member.type.size] = _covered(member.type)
    return np.asarray(members.all(axis=0) if type.union else members.any(axis=0))


class Window:
    """The part of a block that some arguments cover, which overlap each other."""

    def __init__(self, members: list[tuple[MemoryObject, Pointer]]) -> None:
        self.members = members
        first = members[0][1]
        self.block = first.block
        self.start = first.offset - first.offset % _ALIGNMENT
        self.end = max(pointer.offset + pointer.nbytes for _, pointer in members)
        shadow = self.block.shadow
        self.memory = Segment(
            self.block.data[self.start : self.end],
            shadow if isinstance(shadow, int) else shadow[self.start : self.end],
            first.offset - self.start,
        )

    def regions(self) -> Iterator[tuple[MemoryObject, MemoryRegion]]:
        # Where another argument may read the same bytes, the old contents still count.
        alone = all(pointer.write_only for _, pointer in self.members)
        for home, pointer in self.members:
            low = pointer.offset - self.start
            origin, high = address_of(home.number, self.start), low + pointer.nbytes
            region = MemoryRegion(home, self.memory, origin, low, high)
            if home.const:
                region.restrict("is declared const", pointer.owned)
            elif pointer.read_only:
                region.restrict("the host passed as read-only", pointer.owned)
            elif pointer.owned is not None:
                region.restrict(None, pointer.owned)
            if pointer.write_only:
                flags = FRESH if alone else SHADOW_PENDING
                if pointer.owned is None:
                    self.memory.add_flags(low, high, flags)
                else:
                    self.memory.expand().data[low:high][pointer.owned] |= flags
            yield home, region

    def close(self, reports: Reports, ended: bool) -> None:
        """Check that outputs are whole, if the run `ended`, and leave the block's shadow right."""
        memory = self.memory
        if memory.frozen and not any(pointer.write_only for _, pointer in self.members):
            return
        flags = memory.flags
        if memory.shadow is not None:
            flags = int(np.bitwise_or.reduce(memory.shadow.data[memory.low :]))
            if not flags:
                memory.reset(0)
        if flags & SHADOW_PENDING:
            for home, pointer in self.members:
                if pointer.write_only:
                    self._check_output(home, pointer, reports, ended)
        if flags & ~_LASTING and memory.shadow is not None:
            memory.shadow.data[memory.low :] &= _LASTING

        low = self.start + memory.low
        shadow: Any = flags & _LASTING
        if shadow and memory.shadow is not None:
            shadow = memory.shadow.data[memory.low :]
        if self.end - low == self.block.data.size:
            self.block.shadow = shadow
        elif not (isinstance(shadow, int) and shadow is self.block.shadow):
            self.block.shadow_bytes()[low : self.end] = shadow
            self.block.simplify()

    def _check_output(
        self, home: MemoryObject, pointer: Pointer, reports: Reports, ended: bool
    ) -> None:
        low = pointer.offset - self.start
        shadow = self.memory.expand().data[low : low + pointer.nbytes]
        missed = shadow & SHADOW_PENDING != 0
        stale = shadow & FRESH == FRESH
        pattern = block.Block.fresh(pointer.nbytes + 4).data[pointer.offset % 4 :]
        np.copyto(self.memory.data[low : low + pointer.nbytes], pattern[: len(stale)], where=stale)
        for type in home.used_as:  # no store need reach padding
            if 0 < type.size <= len(missed):
                missed &= np.resize(_covered(type), len(missed))
        count = int(np.count_nonzero(missed))
        if not count or not ended:
            return
        first, name = int(missed.argmax()), home.site.name
        total = pointer.nbytes if pointer.owned is None else np.count_nonzero(pointer.owned)
        element = f" (element {first // home.unit})" if home.unit else ""
        summary = (
            f"{count} of the {total} bytes of `{name}` are left unwritten, "
            f"from byte {first}{element}, though it was passed as a pure output"
        )
        fix = f"write every element of `{name}`, or pass the buffer without simgpu.out"
        if not reports.repeats("incomplete-output", home.site, 1):
            reports.add("incomplete-output", home.site, None, 1, summary, fix=fix)


def windows(pointers: list[tuple[MemoryObject, Pointer]]) -> list[Window]:
    """Gather the arguments that overlap, since they share their history and their shadow."""
    by_block: dict[int, list[tuple[MemoryObject, Pointer]]] = {}
    for member in pointers:
        by_block.setdefault(id(member[1].block), []).append(member)
    clusters: list[list[tuple[MemoryObject, Pointer]]] = []
    for members in by_block.values():
        end = -1
        for member in sorted(members, key=lambda member: member[1].offset):
            if member[1].offset >= end:
                clusters.append([])
            clusters[-1].append(member)
            end = max(end, member[1].offset + member[1].nbytes)
    return [Window(cluster) for cluster in clusters]
