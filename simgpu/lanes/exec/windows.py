<<<<<<< Updated upstream
"""Turning the arguments of a launch, and the kernel's variables, into regions and values."""

from __future__ import annotations

from collections import Counter

import numpy as np

from simgpu.backend.signature import ImageFormat, Local, Sampler
from simgpu.lanes.allocation import new_serial
from simgpu.lanes.exec.code import Code, ValueParam
from simgpu.lanes.exec.windows import ArgumentWindow, Member, overlapping
from simgpu.lanes.intrinsics.images import texels
from simgpu.lanes.intrinsics.images.unit import sampler_bits
from simgpu.lanes.launch import Argument, Footprint, Image, Launch, pointer_in
from simgpu.lanes.memory.addresses import address_of, object_tag, serial_tag
from simgpu.lanes.memory.footprints import TouchedBytes
from simgpu.lanes.memory.regions import AddressSpace, MemoryRegion, Segment
from simgpu.lanes.memory.shadow import FRESH, Shadow
from simgpu.lanes.sites import MemoryObject
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Chunk


class Binding:
    """The memory of one launch, and the values that generated code is called with."""

    def __init__(self, code: Code, launch: Launch) -> None:
        self.space = AddressSpace()
        self.formats: dict[int, ImageFormat] = {}
        """This has the format of each image, by the number of its parameter."""
        self._scratch = [(object, object.size) for object in code.variables if object.data is None]
        """Each group or each work-item has a copy of these objects, of this many bytes."""
        pairs = list(zip(code.params, launch.args, strict=True))
        members = [
            (param, pointer)
            for param, argument in pairs
            if isinstance(param, MemoryObject) and (pointer := pointer_in(argument))
        ]
        self.windows = [ArgumentWindow(cluster) for cluster in overlapping(members)]
        self._add_pointers(members, code.written, launch.footprints)
        self.values = [value for pair in pairs for value in self._values_of(*pair)]
        for object in code.variables:
            if object.data is not None:
                self._add_constant(object, object.data)

    def bytes_per_group(self, group_size: int) -> int:
        """Return how much private and local memory a work-group takes."""
        return sum(size * (1 if x.space == "local" else group_size) for x, size in self._scratch)

    def start_chunk(self, chunk: Chunk) -> list[Segment]:
        """Give the chunk fresh private and local memory, and return the local segments."""
        shared = []
        for object, size in self._scratch:
            local = object.space == "local"
            copies = chunk.shape.group if local else chunk.shape.lane
            # Copies that are a multiple of the cache's stride apart would evict each other.
            distance = -(-size // 8) * 8 + (64 if size % 512 == 0 and not local else 0)
            data = np.zeros((copies.span + 1) * distance, np.uint8)
            segment = Segment(data, Shadow(data.size, FRESH, copies=(size, distance)), distance)
            region = MemoryRegion(object, segment, object_tag(object.number), 0, size)
            region.instances = copies.scaled(distance) if copies.span else None
            self.space.add(region)
            shared += [segment] * local
        return shared

    def footprints(self) -> dict[int, Footprint]:
        """Return what was touched of each argument, by its position, if the launch asked."""
        return {
            number - 1: Footprint(region.touched[0].result(), region.touched[1].result())
            for number, region in sorted(self.space.of_object.items())
            if region.touched is not None
        }

    def _add_pointers(self, members: list[Member], written: frozenset[int], touched: bool) -> None:
        sharers = Counter(serial_tag(pointer.allocation.serial) for _, pointer in members)
        for window in self.windows:
            own = serial_tag(window.allocation.serial)
            for object, pointer in window.members:
                tag = own if sharers[own] == 1 else serial_tag(new_serial())
                region = window.region(object, pointer, tag)
                if object.number in written and not region.read_only:
                    window.segment.frozen = False
                if touched:
                    bounds = region.low, region.high
                    region.touched = TouchedBytes(*bounds), TouchedBytes(*bounds)
                self.space.add(region, own)

    def _values_of(self, param: MemoryObject | ValueParam, argument: Argument) -> list[Value]:
        if isinstance(argument, Sampler):
            return [np.uint64(sampler_bits(argument))]
        if isinstance(param, ValueParam):
            assert isinstance(argument, bytes), argument
            return list(np.frombuffer(argument, param.dtype, param.components))
        if argument is None:
            return [np.uint64(0)]
        if isinstance(argument, Local):
            self._scratch.append((param, argument.nbytes))
        elif isinstance(argument, bytes):
            self._add_constant(param, argument)
        else:
            if isinstance(argument, Image):
                texels.layout(argument.format)  # which refuses a format that it lacks
                self.formats[param.number] = argument.format
            region = self.space.of_object[param.number]
            return [np.uint64(region.origin + region.low)]
        return [np.uint64(address_of(object_tag(param.number)))]

    def _add_constant(self, object: MemoryObject, data: bytes) -> None:
        segment = Segment(np.frombuffer(data, np.uint8), Shadow(len(data), 0))
        region = MemoryRegion(object, segment, object_tag(object.number), 0, len(data))
        region.protect("is constant")
        self.space.add(region)
=======
"""The parts of allocations that a launch's arguments cover, and writing their shadow back."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from simgpu.clc import types
from simgpu.lanes.allocation import NOTED, PADDING, UNSPECIFIED, UNWRITTEN, Allocation, Note
from simgpu.lanes.findings import Findings
from simgpu.lanes.launch import Pointer
from simgpu.lanes.memory.regions import MemoryRegion, Segment
from simgpu.lanes.memory.shadow import FRESH, PENDING, Shadow
from simgpu.lanes.sites import MemoryObject

Mask = NDArray[np.bool_]
Member = tuple[MemoryObject, Pointer]

_ALIGNMENT = 128


class ArgumentWindow:
    """Arguments that overlap share one segment, and with it their shadow and their history."""

    def __init__(self, members: list[Member]) -> None:
        self.members = members
        first = members[0][1]
        self.allocation = first.allocation
        self._low = first.offset
        self._start = first.offset - first.offset % _ALIGNMENT
        self._end = max(pointer.offset + pointer.nbytes for _, pointer in members)
        bits, data = self.allocation.shadow, self.allocation.data[self._start : self._end]
        bits = bits if isinstance(bits, int) else bits[self._start : self._end]
        self.segment = Segment(data, Shadow(data.size, bits, self._low - self._start))

    def region(self, object: MemoryObject, pointer: Pointer, tag: int) -> MemoryRegion:
        """Return the region of one member, with the promises that the host made for it."""
        low, shadow = pointer.offset - self._start, self.segment.shadow
        region = MemoryRegion(object, self.segment, tag, low, low + pointer.nbytes, self._start)
        if object.const:
            region.protect("is declared const", pointer.owned)
        elif pointer.read_only:
            region.protect("the host passed as read-only", pointer.owned)
        elif pointer.owned is not None:
            region.protect(None, pointer.owned)
        if pointer.write_only:
            # Where another argument may read the same bytes, the old contents still count.
            bits = FRESH if all(each.write_only for _, each in self.members) else PENDING
            if pointer.owned is None:
                shadow.add(low, region.high, bits)
            else:
                shadow.bytes()[low : region.high][pointer.owned] |= bits
        return region

    def close(self, findings: Findings, ended: bool, keep_unspecified: bool) -> None:
        """Check that outputs are whole, if the kernel `ended`, and update the allocation."""
        outputs = [member for member in self.members if member[1].write_only]
        if self.segment.frozen and not outputs:
            return
        shadow, allocation = self.segment.shadow, self.allocation
        if outputs and shadow.present() & PENDING:
            for object, pointer in outputs:
                missed = self._poison_missed(object, pointer)
                if ended and missed.any():
                    _report_incomplete(findings, object, pointer, missed)
        notes = list(self._notes(findings))
        bits = shadow.lasting(UNWRITTEN | PADDING | NOTED | UNSPECIFIED * keep_unspecified)
        if self._end - self._low == allocation.data.size:
            allocation.shadow = bits
        elif not (isinstance(bits, int) and bits is allocation.shadow):
            allocation.shadow_bytes()[self._low : self._end] = bits
            allocation.simplify()
        for note in notes:
            allocation.add_note(note)

    def _notes(self, findings: Findings) -> Iterator[Note]:
        """Yield the findings that wait for the host, but for bytes that are declared as padding."""
        shadow = self.segment.shadow
        for site, offsets in shadow.notes():
            counts = np.ones(len(offsets), np.bool_)
            for object, pointer in self.members:
                if object.unit:
                    within = offsets + (self._start - pointer.offset)
                    inside = (within >= 0) & (within < pointer.nbytes)
                    counts &= ~inside | types.value_bytes(object.element)[within % object.unit]
            shadow.bytes()[offsets[~counts]] &= ~np.uint8(NOTED)
            if counts.any():
                yield Note(findings.deferred[site], offsets[counts] + self._start)

    def _poison_missed(self, object: MemoryObject, pointer: Pointer) -> Mask:
        """Poison what an output leaves out, and return a mask of it without the padding."""
        low = pointer.offset - self._start
        bits = self.segment.shadow.bytes()[low : low + pointer.nbytes]
        missed: Mask = bits & PENDING != 0
        stale = bits & FRESH == FRESH
        pattern = Allocation.fresh(pointer.nbytes + 4).data[pointer.offset % 4 :]
        np.copyto(self.segment.data[low : low + pointer.nbytes], pattern[: len(bits)], where=stale)
        bits[stale] &= ~np.uint8(NOTED)
        for type in object.used_as:
            if 0 < type.size <= len(missed):
                missed &= np.resize(types.value_bytes(type), len(missed))
        return missed


def _report_incomplete(
    findings: Findings, object: MemoryObject, pointer: Pointer, missed: Mask
) -> None:
    if findings.repeats("incomplete-output", object.site):
        return
    first = int(missed.argmax())
    total = pointer.nbytes if pointer.owned is None else np.count_nonzero(pointer.owned)
    element = f" (element {first // object.unit})" if object.unit else ""
    summary = (
        f"{np.count_nonzero(missed)} of the {total} bytes of {object} are left unwritten, "
        f"from byte {first}{element}, though it was passed as a pure output"
    )
    fix = f"write every element of {object}, or pass the buffer without simgpu.out"
    findings.add("incomplete-output", object.site, None, summary, fix)


def overlapping(members: list[Member]) -> list[list[Member]]:
    """Put the arguments that overlap each other in one list."""
    clusters: list[list[Member]] = []
    serial = end = -1
    for member in sorted(members, key=lambda x: (x[1].allocation.serial, x[1].offset)):
        pointer = member[1]
        if pointer.allocation.serial != serial or pointer.offset >= end:
            clusters.append([])
            serial, end = pointer.allocation.serial, 0
        clusters[-1].append(member)
        end = max(end, pointer.offset + pointer.nbytes)
    return clusters
>>>>>>> Stashed changes
