"""The shadow of a segment, which keeps the taint of a value while the value is in memory.

Each byte has a byte of bits: those of `allocation`, which outlast a launch, and two more that do
not. A taint that has more to say than those bits can is kept whole in a side table.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from simgpu.lanes.allocation import NOTED, PADDING, UNSPECIFIED, UNWRITTEN, Bytes
from simgpu.lanes.memory.indexing import ONES, Spread, Views, gather, indices, scatter
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes, Strides
from simgpu.lanes.values.taint import CLEAN, WORDS, anywhere, tainted, where, worst

PENDING = 16
"""The launch has not stored here, and what the byte holds is stale rather than poison."""
_DETAILED = 32
FRESH = UNWRITTEN | PENDING

# A store leaves these bits in every byte, or only in the never-written ones if there are any.
_BITS = taints.table(
    dict.fromkeys((taints.INEXACT, taints.STRAY), _DETAILED)
    | dict.fromkeys(
        (taints.NAN, taints.UNDEFINED, taints.FOLDED, taints.INVALID), _DETAILED | UNSPECIFIED
    )
    | {taints.UNSPECIFIED: UNSPECIFIED, taints.PADDING: PADDING}
    | {taints.UNWRITTEN: UNWRITTEN, taints.COMPUTED: UNWRITTEN | _DETAILED}
)
# For each set of bytes, this is the word that has 1 in those. The empty set stands for all.
_IN_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)
_IN_BYTES[0] = ONES[8]


class Shadow:
    """The shadow bits of `size` bytes. The first `low` of them only keep the rest aligned."""

    def __init__(
        self, size: int, bits: int | Bytes, low: int = 0, copies: tuple[int, int] | None = None
    ) -> None:
        """For the copies of a variable, `copies` is the size of one and the distance between."""
        self._size, self._low, self._copies = size, low, copies
        self._uniform = bits if isinstance(bits, int) else 0
        """Every byte has these bits, while there is no array."""
        self._array = None if isinstance(bits, int) else Views(bits)
        self.clean = self._array is None and not self._uniform
        """No byte has any bit, so loads and sound stores need not come here."""
        self._stored = 0 if self._array is None else size + 4096
        self._sticky = 0
        """Every store leaves these bits behind."""
        self._details: Any = None
        """This is the whole taint of each cell. It counts only where a byte is `_DETAILED`."""
        self._cell = 8
        self._noted_by: Any = None

    def present(self) -> int:
        """Return every bit that some byte has."""
        if self._array is None:
            return self._uniform
        bits = int(np.bitwise_or.reduce(self._array.data[self._low :]))
        if not bits:
            self._reset(0)
        return bits

    def bytes(self) -> Bytes:
        """Return the bits of each byte, as an array that may be changed."""
        return self._expand().data

    @property
    def distrusted(self) -> bool:
        """Even a sound store leaves bits behind."""
        return bool(self._sticky)

    def lend(self, stored: int) -> Views:
        """Return the bits as words of any size, to one who clears about `stored` bytes of them."""
        self._stored += stored
        return self._expand()

    def lasting(self, kept: int) -> int | Bytes:
        """Clear all bits but those in `kept`, and return what is left from byte `low` on."""
        present = self.present()
        if self._array is None:
            return present & kept
        if present & ~kept:
            self._array.data[self._low :] &= kept
        return self._array.data[self._low :] if present & kept else 0

    def add(self, low: int, high: int, bits: int) -> None:
        """Set some bits in a range of bytes."""
        if self._array is None and low <= self._low and high == self._size:
            self._reset(self._uniform | bits)
        else:
            self.bytes()[low:high] |= bits

    def add_at(self, size: int, lanes: Lanes, first: int, spread: Spread, bits: int) -> None:
        """Set some bits in every byte of the lanes' elements."""
        view = self._expand()[WORDS[size]]
        words = gather(view, lanes, first, spread) | WORDS[size].type(bits * ONES[size])
        scatter(view, lanes, first, spread, words)

    def add_to_copies(self, copies: Indices, bits: int) -> None:
        """Set some bits in the whole of some copies of a variable."""
        assert self._copies is not None
        size, distance = self._copies
        self.bytes().reshape(-1, distance)[copies, :size] |= bits

    def distrust(self) -> None:
        """Note that a device may store anywhere here, so that no byte's value is sure any more."""
        if not self._sticky:
            self._sticky = UNSPECIFIED
            self.add(self._low, self._size, UNSPECIFIED)

    def forget(self, lanes: Lanes) -> None:
        """Make the lanes' copies of a private variable never-written."""
        assert self._copies is not None
        if lanes.full:
            self._reset(FRESH)
        elif self._array is not None or self._uniform != FRESH:
            size, distance = self._copies
            self.bytes().reshape(-1, distance)[lanes.ids, :size] = FRESH

    def load(self, value: Value, origin: int, lanes: Lanes, first: int, spread: Spread) -> Value:
        """Return a value that the site numbered `origin` has just loaded, with its taint."""
        size = value.dtype.itemsize
        words, ones = self._words(size, lanes, first, spread), ONES[size]
        present = 0 if words is None else int(np.bitwise_or.reduce(words, axis=None))
        if not present:
            return value
        taint = CLEAN
        if present & ones * UNSPECIFIED:
            taint = where(words & ones * UNSPECIFIED != 0, taints.UNSPECIFIED)
        if present & ones * PADDING:
            padding = where(words & ones * PADDING != 0, taints.made_at(taints.PADDING, origin))
            taint = worst((taint, padding))
        if present & ones * _DETAILED:
            taint = worst((taint, self._load_details(size, lanes, first, spread)))
        if present & ones * UNWRITTEN:
            unwritten = words & ones * UNWRITTEN
            taint = worst((taint, where(unwritten != 0, taints.made_at(taints.UNWRITTEN, origin))))
            taint = taints.with_bytes(taint, taints.nonzero_bytes(unwritten))
            if present & ones * PENDING:
                stale = (words // PENDING & unwritten) * 0xFF
                bits = value.view(WORDS[size]) & ~stale | taints.poison(WORDS[size]) & stale
                value = bits.view(value.dtype)
        return tainted(value, taint)

    def store(self, size: int, lanes: Lanes, first: int, spread: Spread, taint: Value) -> None:
        """Note that elements of `size` bytes now hold values with this taint."""
        word, nbytes = WORDS[size], lanes.count * size
        words = word.type(self._sticky * ONES[size])
        if taint is not CLEAN:
            bits = _BITS[taints.rank(taint)]
            words = words | (_IN_BYTES[(taint & taints.BYTES).astype(np.intp)] * bits).astype(word)
            if anywhere(bits & _DETAILED):
                self._store_details(size, lanes, first, spread, taint)
        elif self._array is None and not self._sticky:
            dense = type(spread) is Strides and spread.gap
            if self.clean or (dense and nbytes == self._size - self._low):
                self._reset(0)
                return
        self._stored += nbytes
        scatter(self._expand()[word], lanes, first, spread, words)

    def clobber(self, size: int, lanes: Lanes, first: int, spread: Spread) -> None:
        """Make elements the padding of a 3-vector. Those that were never written stay so."""
        if self._array is None and self._uniform & UNWRITTEN:
            return
        view, ones = self._expand()[WORDS[size]], ONES[size]
        words = gather(view, lanes, first, spread)
        padding = WORDS[size].type((PADDING | self._sticky) * ones)
        scatter(view, lanes, first, spread, np.where(words & ones * UNWRITTEN, words, padding)[()])

    def note(self, size: int, elements: Indices, site: int, bit: int) -> None:
        """Blame a site if the host reads those bytes of some elements that have `bit`."""
        offsets, bits = np.add.outer(elements * size, np.arange(size)).ravel(), self.bytes()
        offsets = offsets[bits[offsets] & bit != 0]
        if self._noted_by is None:
            self._noted_by = np.zeros(self._size, np.int32)
        bits[offsets] |= NOTED
        self._noted_by[offsets] = site + 1

    def notes(self) -> Iterator[tuple[int, Indices]]:
        """Yield each site that `note` has blamed, with the bytes that are still its own."""
        if self._noted_by is not None and self._array is not None:
            offsets = np.flatnonzero(self._array.data & NOTED)
            sites = self._noted_by[offsets]
            for site in np.unique(sites[sites != 0]).tolist():
                yield site - 1, offsets[sites == site]

    def _reset(self, bits: int) -> None:
        self._uniform, self._array, self.clean = bits, None, not bits

    def _expand(self) -> Views:
        if self._array is None:
            bits = np.full(self._size, self._uniform, np.uint8)
            if self._copies and self._copies[0] < self._copies[1]:
                bits.reshape(-1, self._copies[1])[:, self._copies[0] :] = 0
            self._array, self.clean = Views(bits), False
        return self._array

    def _words(self, size: int, lanes: Lanes, first: int, spread: Spread) -> Value:
        """Return the bits of elements of `size` bytes as words, or None if there are none."""
        if self._array is None:
            return WORDS[size].type(self._uniform * ONES[size]) if self._uniform else None
        # A look at the whole array is paid for by the stores since the last look.
        if self._stored * 8 >= self._size + 4096:
            self._stored = 0
            if not self._array.data[self._low :].max(initial=0):
                self._reset(0)
                return None
        words = gather(self._array[WORDS[size]], lanes, first, spread, borrow=True)
        return words if taints.highest(words) else None

    def _cells(self, size: int, lanes: Lanes, first: int, spread: Spread) -> list[Any]:
        """Return the cells of the side table that elements cover, refining it if need be."""
        if self._details is None:
            self._cell, self._details = size, np.zeros(-(-self._size // size), np.uint64)
        elif size < self._cell:
            self._cell, self._details = size, self._details.repeat(self._cell // size)
        count = size // self._cell
        elements = first if spread is None else indices(lanes, first, spread)
        return [elements * count + each for each in range(count)]

    def _store_details(
        self, size: int, lanes: Lanes, first: int, spread: Spread, taint: Value
    ) -> None:
        for cells in self._cells(size, lanes, first, spread):
            self._details[cells] = taint[-1] if spread is None and taint.ndim else taint

    def _load_details(self, size: int, lanes: Lanes, first: int, spread: Spread) -> Value:
        columns = self._cells(size, lanes, first, spread)
        words, detailed = self._expand()[WORDS[self._cell]], ONES[self._cell] * _DETAILED
        return worst(self._details[cells] * (words[cells] & detailed != 0) for cells in columns)
