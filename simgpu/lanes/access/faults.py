"""The words of the findings about addresses: out of bounds, misaligned, or read-only."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from simgpu.clc import types
from simgpu.lanes.findings import Culprit, Findings, Stopped
from simgpu.lanes.memory.addresses import HOST_TAGS
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.sites import AccessSite, CheckSite, MemoryObject
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Chunk, Indices, Lanes

# A launch is stopped after this many accesses out of bounds, which take a few seconds. A report
# costs as much time as many lanes do.
_MOST_OVERRUNS, _LANES_PER_REPORT = 1 << 26, 512
_GUARD = "guard the access, as in `if (i < n)`, or pass a view that is large enough"


class Overrun(NamedTuple):
    """The first access of a line that left its region, which a rerun may explain."""

    site: CheckSite
    object: MemoryObject
    chunk: Chunk
    far: bool
    """The address is before the region, or more than the region's size past its end."""


class Faults:
    """Reports the lanes `among` some, or all of them if that is None."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._overruns = 0
        self.unexplained: list[Overrun] = []

    def out_of_bounds(
        self, lanes: Lanes, site: AccessSite, among: Value, region: MemoryRegion, at: Indices
    ) -> None:
        if culprit := self._findings.first("out-of-bounds", site.check, lanes, among):
            self._word_overrun(lanes, site, culprit, region, int(at[culprit.position]) - region.low)
        self._count_overruns(lanes, among)

    def bad_subscript(
        self, lanes: Lanes, site: CheckSite, among: Value, index: Value, length: int
    ) -> None:
        if culprit := self._findings.first("out-of-bounds", site, lanes, among):
            value = np.broadcast_to(index, lanes.count).astype(np.int64)[culprit.position]
            summary = f"{culprit.item} uses index {value} in an array of {length} elements"
            fix = "keep the index inside its own row or member, though more memory follows"
            self._findings.add("out-of-bounds", site, culprit.item, summary, fix)
        self._count_overruns(lanes, among)

    def wild_pointer(self, lanes: Lanes, site: AccessSite, among: Value, tag: int) -> None:
        if culprit := self._findings.first("out-of-bounds", site.check, lanes, among):
            what, fix = "a null pointer", "pass memory for the argument, or test the pointer first"
            if tag:
                what = "a pointer into no argument and no variable"
                fix = "derive the pointer from an argument; keep an index between launches instead"
            if 0 < tag < HOST_TAGS:
                fix += ". If it is to shared virtual memory, name that with clSetKernelExecInfo"
            summary = f"{culprit.item} {site.verb} memory through {what}"
            self._findings.add("out-of-bounds", site.check, culprit.item, summary, fix)
        self._count_overruns(lanes, among)

    def misaligned(
        self, lanes: Lanes, site: AccessSite, among: Value, region: MemoryRegion, at: Indices
    ) -> None:
        if culprit := self._findings.first("misaligned-access", site.check, lanes, among):
            start = int(at[culprit.position]) - site.phase
            summary = (
                f"{culprit.item} {site.verb} byte {start - region.low} of {region.object} through "
                f"a type that needs {site.align}-byte alignment, and the address is "
                f"{start % site.align} past a multiple of that"
            )
            fix = "use vloadn and vstoren, which need only the alignment of one component"
            if site.align == site.size:
                fix = "align the address to its type, or copy the bytes one by one"
            self._findings.add("misaligned-access", site.check, culprit.item, summary, fix)

    def const_write(
        self, lanes: Lanes, site: AccessSite, among: Value, region: MemoryRegion
    ) -> None:
        if culprit := self._findings.first("const-write", site.check, lanes, among):
            summary = f"{culprit.item} writes to `{region.object.name}`, which {region.read_only}"
            fix = "remove the write, or declare and pass the argument as writable"
            self._findings.add("const-write", site.check, culprit.item, summary, fix)

    def _count_overruns(self, lanes: Lanes, among: Value) -> None:
        """Stop a launch that goes on overrunning, as one with a vast size or a vast loop does."""
        if count := lanes.count if among is None else int(np.count_nonzero(among)):
            self._overruns += count + _LANES_PER_REPORT
        if self._overruns > _MOST_OVERRUNS:
            raise Stopped("it kept going out of bounds")

    def _word_overrun(
        self, lanes: Lanes, site: AccessSite, culprit: Culprit, region: MemoryRegion, start: int
    ) -> None:
        object, size = region.object, region.size
        extent, remark = f"has {size} bytes", []
        if region.element_at(start, site.nbytes) is not None:
            extent = f"has {size // object.unit} element{'s' * (size != object.unit)}"
        fix = _GUARD if object.space == "global" else "keep the index inside the array"
        if 0 <= start <= size - site.nbytes:
            extent, fix = "has a gap there", "step through the view by its own strides"
        elif site.clobbers:
            remark = [
                "a 3-vector takes the room of four components, and a store may write them all"
            ]
            fix = "store packed triples with vstore3"
        elif layout := _other_layout(region, start, lanes.chunk.grid.count):
            remark, fix = [layout[0]], layout[1]
        else:
            if start < 0:
                fix = "keep the index from going below 0"
            elif object.unit and 0 < 2**32 - start // object.unit <= size // object.unit:
                fix = "an unsigned index went below 0 and wrapped around; guard the subtraction"
            far = not 0 <= start < 2 * size
            self.unexplained.append(Overrun(site.check, object, lanes.chunk, far))
        summary = (
            f"{culprit.item} {site.verb} {region.describe(start, site.nbytes)}, which {extent}"
        )
        details = [*site.check.quote(), *remark]
        cause = "unguarded" if fix is _GUARD else ""
        self._findings.add(
            "out-of-bounds", site.check, culprit.item, summary, fix, details, cause=cause
        )


def _other_layout(region: MemoryRegion, start: int, items: int) -> tuple[str, str] | None:
    """Return a remark and a fix if the buffer would be large enough with smaller elements."""
    element, size, unit = region.object.element, region.size, region.object.unit
    if region.object.space == "private" or region.object.size or not unit or start < 0:
        return None
    facts = f"an element of type {element} has {unit} bytes, and the buffer holds {size} bytes"
    packed = int(np.count_nonzero(types.value_bytes(element)))
    index = start // unit
    if 0 < packed < unit and size % packed == 0 and index < size // packed:
        count = size // packed
        if size % unit or count == items:
            fix = "give the host's array the same padding, as program.dtype_of(...) has it"
            if isinstance(element, types.Vector):
                fix = "give each triple a fourth component, or use vload3 and vstore3 on scalars"
            return f"{facts}, which is {count} elements of {packed} bytes with no padding", fix
    if size % unit:
        fix = "make the host's type and the kernel's agree, and give the buffer's size in bytes"
        return f"{facts}, which is no whole number of them", fix
    each = size // items
    if size % items == 0 and index < items and each in _mistaken_sizes(element):
        fix = (
            f"if the buffer is to have an element for each work-item, it needs {items * unit} bytes"
        )
        return (
            f"{facts}, which is {each} for each of the {items} work-items",
            f"{fix}; else {_GUARD}",
        )
    return None


def _mistaken_sizes(element: types.Type) -> set[int]:
    """Return the sizes that a host is likely to give an element by mistake."""
    sizes = {1}  # a count of elements was taken for a count of bytes
    if isinstance(element, types.Vector):
        sizes.add(element.element.size)
    if isinstance(element, types.Scalar | types.Vector) and types.element_of(element).size == 8:
        sizes.add(element.size // 2)
    return sizes - {element.size}
