"""Segments, the regions in them, and the address space that finds a region by its tag."""

from __future__ import annotations

import bisect
import zlib

import numpy as np
from numpy.typing import NDArray

from simgpu.lanes.allocation import UNSPECIFIED, Bytes
from simgpu.lanes.memory.addresses import TAG_SHIFT, address_of, tag_of
from simgpu.lanes.memory.footprints import TouchedBytes
from simgpu.lanes.memory.indexing import ONES, Spread, Views
from simgpu.lanes.memory.shadow import Shadow
from simgpu.lanes.sites import AccessSite, AtomicOp, MemoryObject
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes, Strides
from simgpu.lanes.values.taint import WORDS, plain

# A pointer this many bytes from shared memory is taken to have run out of it.
_NEAR = 4096


class Segment:
    """Some bytes and their shadow."""

    def __init__(self, data: Bytes, shadow: Shadow, distance: int = 0) -> None:
        self.data = data
        self.views = Views(data)
        self.shadow = shadow
        self.distance = distance
        """If the segment holds the copies of a variable, they are this many bytes apart."""
        self.frozen = not distance
        """No store of this kernel can reach it, so a load need not copy."""


class MemoryRegion:
    """One argument or one variable may reach bytes `low` to `high` of a segment."""

    owned: NDArray[np.bool_] | None = None
    """For a view with gaps, this says which bytes from `low` on belong to it."""
    instances: Strides | None = None
    """For a private or a local variable, this is the byte at which each lane's copy starts."""
    touched: tuple[TouchedBytes, TouchedBytes] | None = None
    """If the launch asks for footprints, these are the bytes read and the bytes written."""

    def __init__(
        self, object: MemoryObject, segment: Segment, tag: int, low: int, high: int, start: int = 0
    ) -> None:
        """`start` is the offset of the segment in its allocation."""
        self.object, self.segment, self.tag = object, segment, tag
        self.low, self.high, self.start = low, high, start
        self.origin = address_of(tag, start)
        """This is the address of the segment's first byte."""
        self.read_only: str | None = None
        """If the region must not be written, this says why."""
        self.ends = (high, high)
        """Up to these bytes, a load and a store need no check but that of their range."""

    @property
    def size(self) -> int:
        return self.high - self.low

    def protect(self, read_only: str | None, owned: NDArray[np.bool_] | None = None) -> None:
        self.read_only, self.owned = read_only, owned
        end = self.high if owned is None else -1
        self.ends = (end, -1 if read_only else end)

    def element_at(self, start: int, nbytes: int) -> int | None:
        """Return the number of the one element that has these bytes, counted from `low`."""
        unit = self.object.unit
        whole = unit and self.size % unit == 0
        return start // unit if whole and start % unit + nbytes <= unit else None

    def describe(self, start: int, nbytes: int) -> str:
        """Return the words by which a finding names some bytes, counted from `low`."""
        element = self.element_at(start, nbytes)
        part = f"bytes {start} to {start + nbytes - 1}" if element is None else f"element {element}"
        return f"{part} of {self.object}"

    def holds(self, start: Indices, site: AccessSite) -> NDArray[np.bool_]:
        """Say for each byte offset from `low` whether an access there is wholly inside."""
        inside = (start >= 0) & (start <= self.size - site.nbytes)
        if self.owned is not None and inside.any():
            # This views the word at every byte, aligned or not.
            size, owned = site.size, np.ascontiguousarray(self.owned)
            words = np.ndarray(len(owned) - size + 1, WORDS[size], owned, strides=(1,))
            for each in range(site.count):
                inside &= words[(start + each * size) * inside] == ONES[size]
        return inside

    def touch(self, site: AccessSite, lanes: Lanes, first: int, spread: Spread) -> None:
        """Add an access to the footprints, if the launch asks for them."""
        if self.touched is not None:
            self.touched[site.writes].add(site, lanes, first, spread)
            if site.atomic not in (None, AtomicOp.STORE):
                self.touched[False].add(site, lanes, first, spread)

    def distrust(self, lanes: Lanes, among: Value) -> None:
        """Note that, on a device, some of the lanes may store anywhere in the region."""
        if self.read_only:
            return
        if not self.segment.distance:
            self.segment.shadow.distrust()
            return
        copies = lanes.groups if self.object.space == "local" else lanes.ids
        self.segment.shadow.add_to_copies(copies[np.broadcast_to(among, lanes.count)], UNSPECIFIED)


class AddressSpace:
    """The regions of a launch.

    An argument's tag is that of its allocation. Where several arguments lie in one allocation,
    each gets a new tag for this launch, so that it is held to its own bounds. A pointer trades
    that for the allocation's own when it is compared or cast to an integer.

    Shared virtual memory has the host's addresses instead, so that a pointer means the same on both
    sides. Its regions are found by their ranges.
    """

    def __init__(self) -> None:
        self.regions: dict[int, MemoryRegion] = {}
        """The key is the tag."""
        self.of_object: dict[int, MemoryRegion] = {}
        """The key is the number of the memory object."""
        self._views: dict[int, list[MemoryRegion]] = {}
        """These regions have a tag of their own. The key is that of their allocation."""
        self._shared: list[MemoryRegion] = []
        """There is one for each shared allocation, in the order of their addresses."""

    def add(self, region: MemoryRegion, allocation_tag: int | None = None) -> None:
        self.regions[region.tag] = self.of_object[region.object.number] = region
        if allocation_tag is not None and allocation_tag != region.tag:
            self._views.setdefault(allocation_tag, []).append(region)

    @property
    def has_aliases(self) -> bool:
        """Some byte has several addresses, so `canonical` may change one."""
        return bool(self._views)

    def add_shared(self, region: MemoryRegion, address: int) -> None:
        """Add a region whose first byte has an address of the host."""
        region.origin = address - region.low
        self.add(region)
        if self.shared_at(address) is None:
            bisect.insort(self._shared, region, key=_first_address)

    def shared_at(self, address: int) -> MemoryRegion | None:
        """Return the shared region that holds a byte."""
        after = bisect.bisect_right(self._shared, address, key=_first_address)
        region = self._shared[after - 1] if after else None
        return region if region and address < region.origin + region.high else None

    def with_shared(self, tags: Value, pointers: Value, addresses: Value) -> Value:
        """Put in the tags of the shared regions that the pointers, or else the addresses, are in.

        A pointer may lie a little outside its region, as the end of an array does.
        """
        if not self._shared:
            return tags
        lows, sizes, own = np.array([(_first_address(x), x.size, x.tag) for x in self._shared]).T
        for each, slack in ((pointers, _NEAR), (addresses, 0), (pointers, 0)):
            each = each.astype(np.int64)
            at = np.maximum(lows.searchsorted(each + slack, "right") - 1, 0)
            inside = (each >= lows[at] - slack) & (each < lows[at] + sizes[at] + slack)
            tags = np.where(inside, own[at].astype(np.uint64), tags)
        return tags

    def is_in(self, pointer: Value, space: str) -> Value:
        """Say for each lane whether a pointer points into an address space."""
        known = [tag for tag, region in self.regions.items() if region.object.space == space]
        known += self._views if space == "global" else ()
        tags = self.with_shared(tag_of(pointer), plain(pointer), plain(pointer))
        return np.isin(tags, known)[()]

    def canonical(self, address: Value) -> Value:
        """Return the address that is the same through every argument which reaches that byte."""
        if not self._views:
            return address
        address = plain(address)
        tags = address >> TAG_SHIFT
        for tag, views in self._views.items():
            for view in views:
                address = address + (tags == view.tag) * _distance(view.tag, tag)
        return address

    def resolve(self, tags: Value, addresses: Indices, site: AccessSite) -> tuple[Value, Indices]:
        """Give each canonical address the tag of an argument through which it may be accessed."""
        for tag, views in self._views.items():
            if not np.any(left := tags == tag):
                continue
            ordered = sorted(views, key=lambda view: site.writes and bool(view.read_only))
            for view in ordered:
                retagged = addresses + (view.tag - tag << TAG_SHIFT)
                inside = view.holds(retagged + (site.shift - view.origin - view.low), site)
                chosen = left if view is ordered[-1] else left & inside
                tags = np.where(chosen, np.uint64(view.tag), tags)
                addresses, left = np.where(chosen, retagged, addresses), left & ~chosen
        return tags, addresses

    def checksum(self) -> int:
        """Return a number that changes when any byte does that the kernel can write."""
        checksum = 1
        for segment in dict.fromkeys(region.segment for region in self.regions.values()):
            if not segment.frozen:
                checksum = zlib.crc32(segment.data.data, checksum)
        return checksum


def _first_address(region: MemoryRegion) -> int:
    return region.origin + region.low


def _distance(tag: int, other: int) -> np.uint64:
    return np.uint64((other - tag << TAG_SHIFT) % 2**64)
