"""Where an access goes, with its checks of range, alignment, constness and suspect addresses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from simgpu.lanes.findings import ASYNC_COPY, CheckSite
from simgpu.lanes.flow.divergence import Values, take
from simgpu.lanes.intrinsics.operators import offset
from simgpu.lanes.memory.segments import REGION_SHIFT, MemoryRegion, Spread
from simgpu.lanes.races.clock import PROXY
from simgpu.lanes.races.history import AccessKind
from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import INTEGER_TYPES, Affine, DType, Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import CLEAN, Tainted, mark, plain, taint_of, where, worst

Place = tuple[MemoryRegion, int, Spread]
"""The elements `first + spread` of a region's memory."""

_UINT64 = np.uint64
_ARRAY = np.ndarray


class Part(NamedTuple):
    """Those lanes of an access that are sound and point into one region."""

    positions: Indices | None
    """None if they are all the lanes."""
    lanes: Lanes
    place: Place

    def of(self, values: Values) -> Values:
        if self.positions is None:
            return values
        return [take(value, self.positions, self.lanes) for value in values]


class Addressing:
    """One access in the source: `count` elements in a row at `pointer + index * scale + shift`.

    The address less `phase` must be a multiple of `align`, which is at least the element's size.
    """

    def __init__(
        self,
        site: CheckSite,
        kind: AccessKind,
        dtype: DType,
        count: int,
        *,
        align: int,
        phase: int = 0,
        scale: int = 0,
        shift: int = 0,
    ) -> None:
        self.site, self.kind, self.dtype, self.count = site, kind, dtype, count
        self.align, self.phase, self.scale, self.shift = align, phase, scale, shift
        self.size, self.number_type = dtype.itemsize, dtype.type
        self.nbytes = self.size * count
        self.number = site.number
        self.proxy = site.name == ASYNC_COPY
        self.tag = site.number | PROXY * self.proxy
        self.writes = site.role != "read"

    def locate(self, lanes: Lanes, pointer: Value, index: Value) -> Place | None:
        """Return the place if the shape of the address shows that every lane is sound."""
        kind = type(pointer)
        if kind is _UINT64:
            at, strides = int(pointer), None
        elif kind is Affine:
            at, strides = pointer.base, pointer.strides
        else:
            return self._locate_addresses(lanes, pointer, index)
        region = lanes.run.regions.get(at >> REGION_SHIFT)
        if region is None:
            return None
        at += self.shift - region.origin
        last = region.ends[self.writes] - self.nbytes

        kind = type(index)
        if kind in INTEGER_TYPES:
            at += int(index) * self.scale
        elif kind is Affine:
            at += index.base * self.scale
            scaled = index.strides.scaled(self.scale)
            strides = scaled if strides is None else strides.plus(scaled)
        else:
            simple = kind is _ARRAY and strides is None and region.low <= at <= last
            place = self._locate_indices(lanes, region, at, last, index) if simple else None
            return place or self._locate_addresses(lanes, pointer, index)

        if (at - self.phase) % self.align:
            return None
        if strides is None:
            if not region.low <= at <= last:
                return None
            strides = region.instances
            if strides is None:
                return region, at // self.size, None
        else:
            at += strides.low
            if strides.grain % self.align:
                return None
            if at < region.low or at + strides.span > last:
                # Lanes that a guard has sent elsewhere may be all that sticks out.
                if lanes.full or strides.span >> 62:
                    return None
                offsets = lanes.offsets(strides)
                lowest, highest = offsets.item(offsets.argmin()), offsets.item(offsets.argmax())
                if at + lowest < region.low or at + highest > last:
                    return None
            if region.instances is not None:
                at -= strides.low
                strides = strides.plus(region.instances)
                at += strides.low
        if lanes.count == 1:
            return region, (at + strides.offsets.item(lanes.ids.item())) // self.size, None
        return region, at // self.size, strides.scaled(1, self.size) if strides.span else None

    def _locate_indices(
        self, lanes: Lanes, region: MemoryRegion, at: int, last: int, index: Indices
    ) -> Place | None:
        if (at - self.phase) % self.align or self.scale % self.align:
            return None
        spread = index.view(np.int64) if index.itemsize == 8 else index.astype(np.int64)
        unsigned = spread.view(_UINT64)  # so that one maximum finds negative indices too
        if at + unsigned.item(unsigned.argmax()) * self.scale > last:
            return None
        if self.scale != self.size:
            spread = spread * (self.scale // self.size)
        if region.instances is not None:
            spread = spread + lanes.offsets(region.instances.scaled(1, self.size))
        return region, at // self.size, spread

    def _locate_addresses(self, lanes: Lanes, pointer: Value, index: Value) -> Place | None:
        """Return the place of an address for each lane, if all are sound and in one region."""
        if type(pointer) is Tainted or type(index) is Tainted:
            return None
        addresses = plain(offset(pointer, index, self.scale)) if self.scale else pointer
        region = lanes.run.regions.get(plain(pointer).item(0) >> REGION_SHIFT)
        if region is None or region.low % self.align:
            return None
        at = addresses - (region.origin + region.low - self.shift)
        if region.low + at.item(at.argmax()) + self.nbytes > region.ends[self.writes]:
            return None
        at = at.view(np.int64)
        if self._misaligned(at):
            return None
        if region.instances is not None:
            at += lanes.offsets(region.instances)
        at >>= self.size.bit_length() - 1
        return region, region.low // self.size, at

    def _misaligned(self, at: Indices) -> bool:
        return bool(np.count_nonzero((at - self.phase if self.phase else at) & self.align - 1))

    def parts(self, lanes: Lanes, pointer: Value, index: Value) -> tuple[list[Part], Value]:
        """Check lane by lane and report what is wrong. Also return the marks for the result."""
        run = lanes.run
        suspect = worst((taint_of(pointer), taint_of(index)))
        usable = None
        if suspect is not CLEAN:
            run.reports.bad_value(lanes, suspect, self.site, "decides an address")
            usable = np.broadcast_to(suspect < marks.UNWRITTEN, lanes.count)
            suspect = marks.unspecified(suspect)
        pointer = plain(pointer)
        addresses = offset(pointer, plain(index), self.scale) if self.scale else pointer
        addresses = np.broadcast_to(addresses, lanes.count).view(np.int64)

        # The region is that of the pointer, however far the index leads from it.
        numbers = pointer >> REGION_SHIFT
        if numbers.min() == numbers.max():
            groups = [(int(numbers.min()), usable)]
        else:
            groups = [(number, numbers == number) for number in np.unique(numbers).tolist()]
            groups = groups if usable is None else [(n, among & usable) for n, among in groups]
        parts = []
        for number, among in groups:
            region = run.regions.get(number)
            if region is None:
                run.reports.wild_pointer(lanes, among, self, addresses)
            elif part := self._check(lanes, among, region, addresses):
                parts.append(part)
                if self.writes and suspect is not CLEAN and suspect.any():
                    region.distrust()
        return parts, suspect

    def _check(
        self, lanes: Lanes, among: Value, region: MemoryRegion, addresses: Indices
    ) -> Part | None:
        reports = lanes.run.reports
        at = addresses + (self.shift - region.origin)
        if self.writes and region.read_only:
            reports.const_write(lanes, among, self, region)
            return None
        lowest, highest = at.item(at.argmin()), at.item(at.argmax())
        if lowest < region.low or highest + self.nbytes > region.ends[0]:
            inside = region.holds(at - region.low, self.size, self.count)
            reports.out_of_bounds(lanes, _both(among, ~inside), self, region, at)
            among = _both(among, inside)
        if self._misaligned(at):
            aligned = (at - self.phase) % self.align == 0
            reports.misaligned(lanes, _both(among, ~aligned), self, region, at)
            among = _both(among, aligned)

        positions = None
        if among is not None and not among.all():
            positions = among.nonzero()[0]
            if not len(positions):
                return None
            lanes, at = lanes.subset(positions), at[positions]
        if region.instances is not None:
            at += lanes.offsets(region.instances)
        at >>= self.size.bit_length() - 1
        place = (region, at.item(), None) if lanes.count == 1 else (region, 0, at)
        return Part(positions, lanes, place)


def _both(among: Value, condition: Value) -> Value:
    return condition if among is None else among & condition


class Subscript:
    """The check of an index into an array that is only a part of a variable or a buffer."""

    def __init__(self, site: CheckSite, length: int) -> None:
        self.site = site
        self.length = length

    def check(self, lanes: Lanes, index: Value) -> Value:
        kind = type(index)
        if kind is Affine:
            if (
                index.base + index.strides.low >= 0
                and index.base + index.strides.high < self.length
            ):
                return index
        elif kind in INTEGER_TYPES and 0 <= int(index) < self.length:
            return index
        values = plain(index)
        unsigned = values.view(marks.WORDS[values.dtype.itemsize])
        if unsigned.max() < self.length:
            return index
        outside = (unsigned >= self.length) & (taint_of(index) < marks.UNWRITTEN)
        lanes.run.reports.bad_subscript(lanes, outside, self.site, values, self.length)
        return mark(index, where(outside, marks.REPORTED))
