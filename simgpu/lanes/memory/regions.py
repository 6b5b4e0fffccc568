<<<<<<< Updated upstream
"""Segment as a run sees it, and what a pointer is.

A pointer is a plain uint64: the number of a region, above a byte offset from the middle of that
region's address range. So pointers are split, merged, stored and cast like any other number.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
=======
"""Segments, the regions in them, and the address space that finds a region by its tag."""

from __future__ import annotations

import zlib
>>>>>>> Stashed changes

import numpy as np
from numpy.typing import NDArray

<<<<<<< Updated upstream
from simgpu.lanes import block
from simgpu.lanes.block import Bytes
from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import DType, Value
from simgpu.lanes.values.geometry import Indices, Lanes, Strides

if TYPE_CHECKING:
    from simgpu.lanes.exec.binding import MemoryObject
    from simgpu.lanes.races.history import History

REGION_SHIFT = 48
MAX_REGIONS = 1 << 13
FRESH = block.UNWRITTEN | marks.SHADOW_PENDING

Spread = Strides | Indices | None
"""What each lane adds to a common first index: nothing, `Strides.offsets`, or an array."""


def address_of(region: int, offset: int = 0) -> int:
    """Return the address of a byte. Regions are numbered from 1; the null pointer is in none."""
    return (region << REGION_SHIFT) + (1 << REGION_SHIFT - 1) + offset


def gather(view: Any, lanes: Lanes, first: int, spread: Spread, borrow: bool = False) -> Value:
    """Return `view[first + spread]`. Only with `borrow` may the result share memory with it."""
    if spread is None:
        return view[first]
    if type(spread) is Strides:
        if spread.stride and lanes.full:
            run = view[first : first + spread.span + 1 : spread.stride]
            return run if borrow and spread.stride == 1 else run.copy()
        spread = lanes.offsets(spread)
    if first < 0:
        return view[indices(lanes, first, spread)]
    # The bounds are already checked, and "wrap" is the fastest mode.
    return (view[first:] if first else view).take(spread, mode="wrap")


def scatter(view: Any, lanes: Lanes, first: int, spread: Spread, value: Value) -> None:
    """Set `view[first + spread]`. Of several lanes with one index, the last wins."""
    if spread is None:
        view[first] = value[-1] if type(value) is np.ndarray else value
        return
    if type(spread) is Strides:
        if spread.stride and lanes.full:
            view[first : first + spread.span + 1 : spread.stride] = value
            return
        spread = lanes.offsets(spread)
    if first < 0:
        view[indices(lanes, first, spread)] = value
    else:
        view[first:][spread] = value


def indices(lanes: Lanes, first: int, spread: Spread) -> Indices:
    """Return `first + spread` with an element for every lane."""
    if spread is None:
        return np.full(lanes.count, first)
    offsets = lanes.offsets(spread) if isinstance(spread, Strides) else spread
    return offsets + first if first else offsets


class Views(dict[DType, Any]):
    """Some bytes as an array of each type that is asked for."""

    def __init__(self, data: Bytes) -> None:
        self.data = data

    def __missing__(self, dtype: DType) -> Any:
        whole = self.data.size - self.data.size % dtype.itemsize
        view = self[dtype] = self.data[:whole].view(dtype)
        return view


class Segment:
    """Bytes and their shadow: a window on a block, or all of a chunk's copies of a variable."""

    def __init__(self, data: Bytes, shadow: int | Bytes, low: int = 0) -> None:
        self.data = data
        self.views = Views(data)
        self.low = low
        """The bytes before this one are only here to keep the window aligned."""
        self.flags = shadow if isinstance(shadow, int) else 0
        """The shadow of every byte, while `shadow` is None."""
        self.shadow = None if isinstance(shadow, int) else Views(shadow)
        self.clean = self.shadow is None and not self.flags
        self.history: History | None = None
        self.frozen = True
        """No store of this kernel can reach it, so a load need not copy."""
        self.shape: tuple[int, int] | None = None
        """For copies of a variable, their size and their distance."""
        self.doubt = 0
        """Shadow bits that every store leaves behind."""
        self.division = 0
        """The site of the last division by zero whose result was stored here."""
        self.atomics: Bytes | None = None
        """The last atomic operation on every four bytes, where the launch tracks that."""
        self._stored = 0 if self.shadow is None else data.size + 4096

    def expand(self) -> Views:
        """Return the shadow as bytes that can be changed."""
        if self.shadow is None:
            shadow = np.full(self.data.size, self.flags, np.uint8)
            if self.shape and self.shape[0] < self.shape[1]:
                shadow.reshape(-1, self.shape[1])[:, self.shape[0] :] = 0
            self.shadow, self.clean = Views(shadow), False
        return self.shadow

    def reset(self, flags: int) -> None:
        self.flags, self.shadow, self.clean = flags, None, not flags

    def add_flags(self, low: int, high: int, flags: int) -> None:
        if self.shadow is None and low <= self.low and high == self.data.size:
            self.reset(self.flags | flags)
        else:
            self.expand().data[low:high] |= flags

    def load_shadow(self, size: int, lanes: Lanes, first: int, spread: Spread) -> Value:
        """Return the shadow of elements of `size` bytes as words, or None if it is all clear."""
        word = marks.WORDS[size]
        if self.shadow is None:
            return word.type(self.flags * marks.ONES[size]) if self.flags else None
        # Looking at all of the shadow is paid for by the stores since the last look.
        if self._stored * 8 >= self.data.size + 4096:
            self._stored = 0
            if not self.shadow.data[self.low :].max(initial=0):
                self.reset(0)
                return None
        shadow = gather(self.shadow[word], lanes, first, spread, borrow=True)
        return shadow if (shadow if spread is None else shadow[shadow.argmax()]) else None

    def store_shadow(
        self, size: int, lanes: Lanes, first: int, spread: Spread, shadow: Value
    ) -> None:
        """Set the shadow of elements of `size` bytes; None clears it."""
        nbytes = lanes.count * size
        if self.doubt:
            doubt = marks.WORDS[size].type(self.doubt * marks.ONES[size])
            shadow = doubt if shadow is None else shadow | doubt
        elif shadow is None and self.shadow is None:
            dense = type(spread) is Strides and spread.gap
            if self.clean or (dense and nbytes == self.data.size - self.low):
                self.reset(0)
                return
        self._stored += nbytes
        view = self.expand()[marks.WORDS[size]]
        scatter(view, lanes, first, spread, 0 if shadow is None else shadow)

    def forget(self, lanes: Lanes) -> None:
        """Make the lanes' copies of a private variable never-written."""
        assert self.shape is not None
        if lanes.full:
            self.reset(FRESH)
        elif self.shadow is not None or self.flags != FRESH:
            size, distance = self.shape
            self.expand().data.reshape(-1, distance)[lanes.ids, :size] = FRESH


class Touched:
    """The bytes of a region that were read, or those that were written."""

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high
        self.everything = False
        self.mask: Views | None = None

    def add(self, size: int, count: int, lanes: Lanes, first: int, spread: Spread) -> None:
        if self.everything:
            return
        apart = type(spread) is Strides and spread.gap >= count
        if apart and lanes.count * count * size == self.high - self.low:
            self.everything = True
            return
        if self.mask is None:
            self.mask = Views(np.zeros(self.high, np.uint8))
        for component in range(count):
            view = self.mask[marks.WORDS[size]]
            scatter(view, lanes, first + component, spread, marks.ONES[size])

    def result(self) -> bool | NDArray[np.bool_]:
        if self.everything or self.mask is None:
            return self.everything
        mask = self.mask.data[self.low :].view(np.bool_)
        return True if mask.all() else mask


class MemoryRegion:
    """What one pointer argument or one variable may reach: bytes `low` to `high` of a memory."""

    owned: NDArray[np.bool_] | None = None
    instances: Strides | None = None
    """For a private or a local variable, the byte at which each lane's copy starts."""
    touched: tuple[Touched, Touched] | None = None

    def __init__(
        self, home: MemoryObject, memory: Segment, origin: int, low: int, high: int
    ) -> None:
        self.name, self.space, self.unit = home.site.name, home.space, home.unit
        self.memory = memory
        self.origin = origin
        """The address of the memory's first byte."""
        self.low, self.high = low, high
        self.read_only: str | None = None
        """Why it must not be written, if it must not."""
        self.ends = (high, high)
        """Up to where a load and a store need no check but that of their range."""

    def restrict(self, read_only: str | None, owned: NDArray[np.bool_] | None = None) -> None:
=======
from simgpu.lanes.allocation import UNSPECIFIED, Bytes
from simgpu.lanes.memory.addresses import TAG_SHIFT, address_of
from simgpu.lanes.memory.footprints import TouchedBytes
from simgpu.lanes.memory.indexing import ONES, Views
from simgpu.lanes.memory.shadow import Shadow
from simgpu.lanes.sites import AccessSite, MemoryObject
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes, Strides
from simgpu.lanes.values.taint import WORDS, plain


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
        self.low, self.high = low, high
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
>>>>>>> Stashed changes
        self.read_only, self.owned = read_only, owned
        end = self.high if owned is None else -1
        self.ends = (end, -1 if read_only else end)

<<<<<<< Updated upstream
    def holds(self, start: Indices, size: int, count: int) -> NDArray[np.bool_]:
        """Say for each byte offset from `low` whether `count` elements there belong to it."""
        inside = (start >= 0) & (start <= self.high - self.low - size * count)
        if self.owned is not None and inside.any():
            # The word at every byte, aligned or not.
            shape, owned = len(self.owned) - size + 1, np.ascontiguousarray(self.owned)
            words = np.ndarray(shape, marks.WORDS[size], owned, strides=(1,))
            for each in range(count):
                inside &= words[(start + each * size) * inside] == marks.ONES[size]
        return inside

    def distrust(self) -> None:
        """Note that another device may store to other places of it than this run does."""
        if not self.memory.doubt and not self.read_only:
            self.memory.doubt = block.UNSPECIFIED
            self.memory.add_flags(self.memory.low, self.memory.data.size, block.UNSPECIFIED)


def forget(lanes: Lanes, address: Value) -> None:
    """Make a private variable never-written, as its declaration does."""
    lanes.run.regions[int(address) >> REGION_SHIFT].memory.forget(lanes)
=======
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
    """

    def __init__(self) -> None:
        self.regions: dict[int, MemoryRegion] = {}
        """The key is the tag."""
        self.of_object: dict[int, MemoryRegion] = {}
        """The key is the number of the memory object."""
        self._views: dict[int, list[MemoryRegion]] = {}
        """These regions have a tag of their own. The key is that of their allocation."""

    def add(self, region: MemoryRegion, allocation_tag: int | None = None) -> None:
        self.regions[region.tag] = self.of_object[region.object.number] = region
        if allocation_tag is not None and allocation_tag != region.tag:
            self._views.setdefault(allocation_tag, []).append(region)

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


def _distance(tag: int, other: int) -> np.uint64:
    return np.uint64((other - tag << TAG_SHIFT) % 2**64)
>>>>>>> Stashed changes
