"""Finding the elements that an access goes to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from simgpu.lanes.access.faults import Faults
from simgpu.lanes.flow.divergence import take
from simgpu.lanes.flow.uses import Uses
from simgpu.lanes.memory.addresses import TAG_SHIFT, moved, offset, tag_of
from simgpu.lanes.memory.indexing import Spread
from simgpu.lanes.memory.regions import AddressSpace, MemoryRegion
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import INTEGER_TYPES, Affine, Value, Values
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import CLEAN, Tainted, plain, taint_of

Place = tuple[MemoryRegion, int, Spread]
"""A place is the elements `first + spread` of a region's segment."""

_UINT64 = np.uint64
_ARRAY = np.ndarray


class Part(NamedTuple):
    """Those lanes of an access that are sound and point into one region."""

    positions: Indices | None
    """This is None if they are all the lanes."""
    lanes: Lanes
    place: Place

    def of(self, values: Values) -> Values:
        if self.positions is None:
            return values
        return [take(value, self.positions, self.lanes) for value in values]


class Addressing:
    """Checks addresses. Without `uses` and `faults`, it skips bad lanes in silence."""

    def __init__(
        self, space: AddressSpace, uses: Uses | None = None, faults: Faults | None = None
    ) -> None:
        self._space, self._regions = space, space.regions
        self._uses, self._faults = uses, faults

    def locate(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> Place | None:
        """Return the place if the shape of the address shows that every lane is sound."""
        kind = type(pointer)
        if kind is _UINT64:
            at, strides = int(pointer), None
        elif kind is Affine:
            at, strides = pointer.base, pointer.strides
        else:
            return self._locate_addresses(lanes, site, pointer, index)
        region = self._regions.get(at >> TAG_SHIFT) or self._space.shared_at(at)
        if region is None:
            return None
        at += site.shift - region.origin
        last = region.ends[site.writes] - site.nbytes

        kind = type(index)
        if kind in INTEGER_TYPES:
            at += int(index) * site.scale
        elif kind is Affine:
            at += index.base * site.scale
            scaled = index.strides.scaled(site.scale)
            strides = scaled if strides is None else strides.plus(scaled)
        else:
            simple = kind is _ARRAY and strides is None and region.low <= at <= last
            place = _locate_indices(lanes, site, region, at, index) if simple else None
            return place or self._locate_addresses(lanes, site, pointer, index)

        if (at - site.phase) % site.align:
            return None
        if strides is None:
            if not region.low <= at <= last:
                return None
            strides = region.instances
            if strides is None:
                return region, at // site.size, None
        else:
            at += strides.low
            if strides.grain % site.align:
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
            return region, (at + strides.offsets.item(lanes.ids.item())) // site.size, None
        return region, at // site.size, strides.scaled(1, site.size) if strides.span else None

    def _locate_addresses(
        self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value
    ) -> Place | None:
        """Return the place of an address for each lane, if all are sound and in one region."""
        addresses = offset(pointer, index, site.scale) if site.scale else pointer
        if type(addresses) is Tainted:
            return None
        addresses = plain(addresses)
        region = self._regions.get(addresses.item(0) >> TAG_SHIFT)
        region = region or self._space.shared_at(plain(pointer).item(0))
        if region is None or region.low % site.align:
            return None
        at = addresses - (region.origin + region.low - site.shift) % 2**64
        if region.low + at.item(at.argmax()) + site.nbytes > region.ends[site.writes]:
            return None
        at = at.view(np.int64)
        if _misaligned(site, at):
            return None
        if region.instances is not None:
            at += lanes.offsets(region.instances)
        at >>= site.size.bit_length() - 1
        return region, region.low // site.size, at

    def places(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> list[Part]:
        """Check an access by the fastest path, and return where its sound lanes go."""
        place = self.locate(lanes, site, pointer, index)
        return [Part(None, lanes, place)] if place else self.parts(lanes, site, pointer, index)[0]

    def parts(
        self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value
    ) -> tuple[list[Part], Value]:
        """Check lane by lane and report what is wrong. Also return the taint for the result."""
        taint = taints.worst((taint_of(pointer), taints.as_bits(taint_of(index))))
        usable = None
        if taint is not CLEAN:
            if self._uses is not None:
                self._uses.check(lanes, site.check, taint, "decides an address")
            usable = np.broadcast_to(taint < taints.UNWRITTEN, lanes.count)
            taint = taints.control_taint(taint)
        addresses = moved(plain(pointer), plain(index), site.scale)
        addresses = np.broadcast_to(addresses, lanes.count).view(np.int64)

        # The region is that of the pointer, however far the index leads from it.
        tags, addresses = self._space.resolve(tag_of(pointer), addresses, site)
        tags = self._space.with_shared(tags, plain(pointer), addresses + site.shift)
        if tags.min() == tags.max():
            groups = [(int(tags.min()), usable)]
        else:
            groups = [(tag, _both(usable, tags == tag)) for tag in np.unique(tags).tolist()]
        parts = []
        for tag, among in groups:
            region = self._regions.get(tag)
            if region is None:
                if self._faults is not None:
                    self._faults.wild_pointer(lanes, site, among, tag)
                continue
            if site.writes and taints.anywhere(unsure := _both(among, taint != 0)):
                region.distrust(lanes, unsure)
            if part := self._check(lanes, site, among, region, addresses):
                parts.append(part)
        return parts, taint

    def _check(
        self, lanes: Lanes, site: AccessSite, among: Value, region: MemoryRegion, addresses: Indices
    ) -> Part | None:
        faults, at = self._faults, addresses + (site.shift - region.origin)
        if site.writes and region.read_only:
            if faults is not None:
                faults.const_write(lanes, site, among, region)
            return None
        lowest, highest = at.item(at.argmin()), at.item(at.argmax())
        if lowest < region.low or highest + site.nbytes > region.ends[0]:
            inside = region.holds(at - region.low, site)
            if faults is not None:
                faults.out_of_bounds(lanes, site, _both(among, ~inside), region, at)
            among = _both(among, inside)
        if _misaligned(site, at):
            aligned = (at - site.phase) % site.align == 0
            if faults is not None:
                faults.misaligned(lanes, site, _both(among, ~aligned), region, at)
            among = _both(among, aligned)

        positions = None
        if among is not None and not among.all():
            positions = among.nonzero()[0]
            if not len(positions):
                return None
            lanes, at = lanes.subset(positions), at[positions]
        if region.instances is not None:
            at += lanes.offsets(region.instances)
        at >>= site.size.bit_length() - 1
        place = (region, at.item(), None) if lanes.count == 1 else (region, 0, at)
        return Part(positions, lanes, place)


def _locate_indices(
    lanes: Lanes, site: AccessSite, region: MemoryRegion, at: int, index: Indices
) -> Place | None:
    """Return the place of an array of indices from byte `at`, if all of them are sound."""
    if (at - site.phase) % site.align or site.scale % site.align:
        return None
    spread = index.view(np.int64) if index.itemsize == 8 else index.astype(np.int64)
    unsigned = spread.view(_UINT64)  # so that one maximum finds negative indices too
    if at + unsigned.item(unsigned.argmax()) * site.scale + site.nbytes > region.ends[site.writes]:
        return None
    if site.scale != site.size:
        spread = spread * (site.scale // site.size)
    if region.instances is not None:
        spread = spread + lanes.offsets(region.instances.scaled(1, site.size))
    return region, at // site.size, spread


def _misaligned(site: AccessSite, at: Indices) -> bool:
    return bool(np.count_nonzero((at - site.phase if site.phase else at) & site.align - 1))


def _both(among: Value, condition: Value) -> Value:
    return condition if among is None else among & condition
