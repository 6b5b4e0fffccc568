"""Segment as a run sees it, and what a pointer is.

A pointer is a plain uint64: the number of a region, above a byte offset from the middle of that
region's address range. So pointers are split, merged, stored and cast like any other number.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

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
        self.read_only, self.owned = read_only, owned
        end = self.high if owned is None else -1
        self.ends = (end, -1 if read_only else end)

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
