"""Turning the arguments of a launch, and the kernel's variables, into regions and values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from simgpu.backend.signature import ImageFormat, Local, Sampler
from simgpu.lanes.allocation import new_serial
from simgpu.lanes.exec.code import Code, ValueParam
from simgpu.lanes.exec.windows import ArgumentWindow, Member
from simgpu.lanes.findings import Findings
from simgpu.lanes.intrinsics.images import texels
from simgpu.lanes.intrinsics.images.unit import sampler_bits
from simgpu.lanes.launch import Argument, Footprint, Image, Launch, Pointer, overlapping, pointer_in
from simgpu.lanes.memory.addresses import MAX_OBJECTS, address_of, object_tag, serial_tag
from simgpu.lanes.memory.footprints import TouchedBytes
from simgpu.lanes.memory.regions import AddressSpace, MemoryRegion, Segment
from simgpu.lanes.memory.shadow import FRESH, Shadow
from simgpu.lanes.sites import CheckSite, MemoryObject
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
        pairs = list(zip(code.params, launch.args[: len(code.params)], strict=True))
        members = [
            (param, pointer)
            for param, argument in (*pairs, *_unnamed(code, launch))
            if isinstance(param, MemoryObject) and (pointer := pointer_in(argument))
        ]
        self.windows = [ArgumentWindow(cluster) for cluster in overlapping(members)]
        self._unreadable: list[tuple[MemoryObject, TouchedBytes]] = []
        self._add_pointers(members, code, launch.footprints)
        self.values = [value for pair in pairs for value in self._values_of(*pair)]
        for object in code.variables:
            if object.data is not None:
                self._add_constant(object, object.data)

    def bytes_per_group(self, group_size: int) -> int:
        """Return how much private and local memory a work-group takes."""
        return sum(size * (1 if x.space == "local" else group_size) for x, size in self._scratch)

    def start_chunk(self, chunk: Chunk) -> list[Segment]:
        """Give the chunk fresh private and local memory, and return the local segments."""
        self._chunk = chunk
        segments = [(object, self._add_copies(object, size)) for object, size in self._scratch]
        return [segment for object, segment in segments if object.space == "local"]

    def add_variables(self, variables: Iterable[MemoryObject]) -> None:
        """Make room for the variables of a function that the current chunk is the first to call."""
        for object in variables:
            if object.data is None:
                self._scratch.append((object, object.size))
                self._add_copies(object, object.size)
            elif object.number not in self.space.of_object:
                self._add_constant(object, object.data)

    def _add_copies(self, object: MemoryObject, size: int) -> Segment:
        local = object.space == "local"
        copies = self._chunk.shape.group if local else self._chunk.shape.lane
        # Copies that are a multiple of the cache's stride apart would evict each other.
        distance = -(-size // 8) * 8 + (64 if size % 512 == 0 and not local else 0)
        data = np.zeros((copies.span + 1) * distance, np.uint8)
        segment = Segment(data, Shadow(data.size, FRESH, copies=(size, distance)), distance)
        region = MemoryRegion(object, segment, object_tag(object.number), 0, size)
        region.instances = copies.scaled(distance) if copies.span else None
        self.space.add(region)
        return segment

    def footprints(self) -> dict[int, Footprint]:
        """Return what was touched of each argument, by its position."""
        return {
            region.object.position: Footprint(*(each.result() for each in region.touched))
            for _, region in sorted(self.space.of_object.items())
            if region.touched is not None
        }

    def report_unreadable(self, findings: Findings) -> None:
        for object, loads in self._unreadable:
            if loads.first and not findings.repeats("api-misuse", site := loads.first.check):
                summary = f"{object} is read, but its buffer was made WRITE_ONLY"
                fix = "make the buffer READ_WRITE, or READ_ONLY; the flag says what kernels do"
                findings.add("api-misuse", site, None, summary, fix, cause="write-only")

    def _add_pointers(self, members: list[Member], code: Code, touched: bool) -> None:
        sharers = Counter(serial_tag(pointer.allocation.serial) for _, pointer in members)
        for window in self.windows:
            own = serial_tag(window.allocation.serial)
            for object, pointer in window.members:
                tag = own if sharers[own] == 1 else serial_tag(new_serial())
                region = window.region(object, pointer, tag)
                if code.may_write(object.position) and not region.read_only:
                    window.segment.frozen = False
                if touched or not pointer.readable:
                    bounds = region.low, region.high, touched
                    region.touched = TouchedBytes(*bounds), TouchedBytes(*bounds)
                    self._unreadable += [(object, region.touched[0])] * (not pointer.readable)
                if pointer.address is None:
                    self.space.add(region, own)
                else:
                    self.space.add_shared(region, pointer.address)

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
            start = argument.start if isinstance(argument, Pointer) else 0
            return [np.uint64(region.origin + region.low + start)]
        return [np.uint64(address_of(object_tag(param.number)))]

    def _add_constant(self, object: MemoryObject, data: bytes) -> None:
        segment = Segment(np.frombuffer(data, np.uint8), Shadow(len(data), 0))
        region = MemoryRegion(object, segment, object_tag(object.number), 0, len(data))
        region.protect("is constant")
        self.space.add(region)


def _unnamed(code: Code, launch: Launch) -> Iterator[tuple[MemoryObject, Argument]]:
    """Yield an object for each shared allocation that only pointers in memory lead to."""
    for position in range(len(code.params), len(launch.args)) if code.follows_pointers else ():
        pointer = launch.args[position]
        assert isinstance(pointer, Pointer) and pointer.address is not None
        site = CheckSite(0, code.sites[0].at, "argument", f"svm@{pointer.address:#x}")
        yield MemoryObject(MAX_OBJECTS + position + 1, site, "global"), pointer
