"""The parts of allocations that a launch's arguments cover, and writing their shadow back."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from simgpu.clc import types
from simgpu.lanes.allocation import NOTED, PADDING, UNSPECIFIED, UNWRITTEN, Allocation
from simgpu.lanes.findings import Findings
from simgpu.lanes.launch import Note, Pointer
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
        if object.const and pointer.address is None:  # other pointers may reach shared memory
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

    def close(self, findings: Findings, ended: bool, keep_unspecified: bool) -> list[Note]:
        """Check that outputs are whole, if the kernel `ended`, and update the allocation."""
        outputs = [member for member in self.members if member[1].write_only]
        if self.segment.frozen and not outputs:
            return []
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
        return notes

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
                position, start = self.members[0][0].position, self._low - self._start
                yield Note(findings.deferred[site], position, offsets[counts] - start)

    def _poison_missed(self, object: MemoryObject, pointer: Pointer) -> Mask:
        """Poison what an output leaves out, and return a mask of it without the padding."""
        low = pointer.offset - self._start
        bits = self.segment.shadow.bytes()[low : low + pointer.nbytes]
        missed: Mask = bits & PENDING != 0
        stale = bits & FRESH == FRESH
        pattern = Allocation.fresh(pointer.nbytes + 4).data[pointer.offset % 4 :]
        np.copyto(self.segment.data[low : low + pointer.nbytes], pattern[: len(bits)], where=stale)
        bits[stale] &= ~np.uint8(NOTED)
        for type in tuple(object.used_as):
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
