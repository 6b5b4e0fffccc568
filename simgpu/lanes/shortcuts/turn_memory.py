"""Loads, stores and updates by lanes that stand for turns of a loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.lanes.allocation import PADDING, UNWRITTEN
from simgpu.lanes.intrinsics.atomics import COMMUTATIVE
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.memory.indexing import ONES
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.shortcuts.conflicts import Logged
from simgpu.lanes.shortcuts.plans import Update
from simgpu.lanes.shortcuts.scratch import Scratch
from simgpu.lanes.shortcuts.transaction import Declined, Transaction
from simgpu.lanes.sites import AccessKind, AccessSite, CheckSite
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import WORDS, Tainted

# A transaction holds on to the accesses of this many lanes, and each counts for this many more.
MOST_HELD, _ENTRY_WEIGHT = 1 << 19, 64

_Place = tuple[MemoryRegion, Any, int, int]
"""A place has the region, one element or one for each lane, and the lowest and the highest."""


class TooLarge(Declined):
    """Fewer turns at a time may do."""


def sound(value: Value) -> Value:
    if type(value) is Tainted:
        raise Declined
    return value


def _bounds(numbers: Any) -> tuple[int, int]:
    return numbers.item(numbers.argmin()), numbers.item(numbers.argmax())


class TurnMemory:
    """Stands in for the units `memory` and `atomics`, and declines where they would report."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self.items: Indices | int = 0
        """This has the position of the real lane for each lane, or the one for all."""
        self.held = 0
        self.scratch: dict[int, tuple[Scratch, Indices]] = {}
        """This has some variables by their tags, with the copy that each lane uses."""
        self.tickets: Callable[[Lanes], Indices] | None = None
        """This gives the order in which lanes would have come to an atomic."""

    def hold(self, lanes: int) -> None:
        self.held += lanes + _ENTRY_WEIGHT
        if self.held > MOST_HELD:
            raise TooLarge

    def peek(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> Value:
        """Load a value for a guess, which no check hears of."""
        region, elements, _, _ = self._locate(lanes, site, pointer, index)
        return region.segment.views[site.dtype][elements]

    def load(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> Value:
        place = region, elements, _, _ = self._locate(lanes, site, pointer, index)
        if not region.segment.frozen or region.touched is not None:
            self._log(lanes, site, place)
        view, values = region.segment.views[site.dtype], []
        for component in range(site.count):
            self._require_written(region, site, component, elements)
            values.append(_gather(view, component, elements))
        return values[0] if site.count == 1 else values

    def store(
        self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value, *values: Value
    ) -> None:
        place = region, elements, _, _ = self._locate(lanes, site, pointer, index)
        entry, segment, undo = self._log(lanes, site, place), region.segment, self._transaction.undo
        for component, value in enumerate(map(sound, values)):
            view = segment.views[site.dtype][component:]
            undo.append((view, elements, old := _gather(view, 0, elements)))
            view[elements] = value[-1] if value.ndim and type(elements) is int else value
            if not segment.shadow.clean:
                bits = segment.shadow.lend(lanes.count * site.size)[WORDS[site.size]][component:]
                undo.append((bits, elements, _gather(bits, 0, elements)))
                bits[elements] = 0
            elif site.count == 1:
                entry.change = old, value

    def rewrite(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> None:
        place = self._locate(lanes, site, pointer, index)
        elements = self._log(lanes, site, place).elements
        if site.clobbers:
            # What becomes of the padding depends on whether an earlier turn has written it.
            own = self.scratch.get(place[0].tag)
            if own and not own[0].declared.take(own[1].take(lanes.ids)).all():
                raise Declined
            bits, ones = place[0].segment.shadow.lend(0)[WORDS[site.size]], ONES[site.size]
            self._transaction.undo.append((bits, elements, old := _gather(bits, 0, elements)))
            bits[elements] = np.where(old & ones * UNWRITTEN, old, ones * PADDING)

    def forget(self, lanes: Lanes, address: Value) -> None:
        self.scratch[int(address) >> TAG_SHIFT][0].forget(lanes)

    def write_back(self, parents: Lanes, scratch: Scratch, counts: Indices) -> None:
        """Leave in each parent's own variable what its turns have left in their copies."""
        left, variable = scratch.leftovers(counts), scratch.region
        if not len(left.parents):
            return
        lanes = Lanes(parents.chunk, parents.ids.take(left.parents))
        site = AccessSite(variable.object.site, AccessKind.WRITE, WORDS[1], 1, 1, scale=1)
        place = self._locate(lanes, site, np.uint64(variable.origin), left.offsets)
        segment, elements = place[0].segment, self._log(lanes, site, place).elements
        bits = segment.shadow.lend(len(elements)).data
        for array, new in ((segment.data, left.data), (bits, left.bits)):
            self._transaction.undo.append((array, elements, array.take(elements)))
            array[elements] = new

    def update(
        self, lanes: Lanes, update: Update, pointer: Value, index: Value, term: Value
    ) -> None:
        place = self._locate(lanes, update.write, pointer, index)
        self._transaction.region(update.read, pointer.item(0))
        self._combine(lanes, update.write, place, update.combine.value, term, update.read)

    def apply(
        self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value, x: Value
    ) -> Value:
        """Do an atomic operation. If anything uses its result, it is an addition."""
        place = self._locate(lanes, site, pointer, index)
        olds = self._olds(lanes, site, place, sound(x)) if site.used else None
        self._combine(lanes, site, place, COMMUTATIVE[site.atomic], x, None)
        return olds

    def subscript(self, lanes: Lanes, site: CheckSite, index: Value, length: int) -> Value:
        low, high = _bounds(sound(index))
        if low < 0 or high >= length:
            raise Declined
        return index

    def canonical(self, lanes: Lanes, pointer: Value) -> Value:
        return self._transaction.space.canonical(sound(pointer))

    def _olds(self, lanes: Lanes, site: AccessSite, place: _Place, term: Value) -> Value:
        """Return what each lane finds in its element, if those before it have added their terms."""
        assert self.tickets is not None
        elements = np.broadcast_to(place[1], lanes.count)
        order = np.lexsort((self.tickets(lanes), elements))
        elements, terms = elements.take(order), np.broadcast_to(term, lanes.count).take(order)
        before, olds = terms.cumsum(dtype=terms.dtype) - terms, np.empty_like(terms)
        before -= before.take(elements.searchsorted(elements))
        olds[order] = place[0].segment.views[site.dtype].take(elements) + before
        return olds

    def _combine(
        self,
        lanes: Lanes,
        site: AccessSite,
        place: _Place,
        function: Any,
        term: Value,
        read: AccessSite | None,
    ) -> None:
        region, elements = place[0], self._log(lanes, site, place, read).elements
        self._require_written(region, site, 0, elements)
        view = region.segment.views[site.dtype]
        self._transaction.undo.append((view, elements, _gather(view, 0, elements)))
        function.at(view, elements, np.broadcast_to(sound(term), lanes.count))
        if site.dtype.kind == "f" and np.isnan(_gather(view, 0, elements).min()):
            raise Declined  # a subtraction was turned into an addition, which a NaN's sign shows

    def _require_written(
        self, region: MemoryRegion, site: AccessSite, component: int, elements: Any
    ) -> None:
        shadow = region.segment.shadow
        if (
            not shadow.clean
            and _gather(shadow.lend(0)[WORDS[site.size]], component, elements).any()
        ):
            raise Declined

    def _log(
        self, lanes: Lanes, site: AccessSite, place: _Place, read: AccessSite | None = None
    ) -> Logged:
        region, elements, low, high = place
        each: Indices = np.full(lanes.count, elements) if type(elements) is int else elements
        self.hold(lanes.count)
        self._transaction.log.append(
            entry := Logged(site, region, lanes.ids, each, low, high, read)
        )
        return entry

    def _locate(self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value) -> _Place:
        start = sound(pointer).item(0)
        region = self._transaction.region(site, start, only=not pointer.ndim)
        at, scale, size = start + site.shift - region.origin, site.scale, site.size
        if type(sound(index)) is not np.ndarray:
            at, index = at + int(index) * scale, None
        if pointer.ndim or (index is not None and scale % site.align):
            index, scale = _distances(site, pointer, index), size
        low, high = (0, 0) if index is None else _bounds(index)
        low, high = at + low * scale, at + high * scale
        if low < region.low or high + site.nbytes > region.high or (at - site.phase) % site.align:
            raise Declined
        elements: Any = at // size
        if index is not None:
            spread = index if scale == size else np.multiply(index, scale // size, dtype=np.int64)
            elements = np.add(spread, elements, dtype=np.int64, casting="unsafe")
        if region.tag in self.scratch:
            scratch, copies = self.scratch[region.tag]
            region, which = scratch.region, copies if lanes.full else copies.take(lanes.ids)
            last = (region.segment.data.size - scratch.distance + high) // size
            return region, elements + which * (scratch.distance // size), low // size, last
        if region.instances is None:
            return region, elements, low // size, high // size
        copies = self._transaction.lanes.offsets(region.instances) // size
        items = self.items
        own = copies.item(items) if isinstance(items, int) else copies.take(items.take(lanes.ids))
        first, last = _bounds(copies)
        return region, elements + own, low // size + first, high // size + last


def _gather(view: Any, component: int, elements: Any) -> Value:
    if type(elements) is int:
        return view[elements + component]
    return view[component:].take(elements, mode="wrap")  # the bounds are checked, and this is fast


def _distances(site: AccessSite, pointer: Value, index: Value) -> Indices:
    """Return how many elements each lane's address lies from the first lane's pointer."""
    distances: Any = 0
    if pointer.ndim:
        low, high = _bounds(pointer)
        if low >> TAG_SHIFT != high >> TAG_SHIFT:
            raise Declined
        distances = (pointer - pointer[0]).view(np.int64)
    if index is not None:
        distances = distances + index.astype(np.int64) * site.scale
    if np.count_nonzero(distances & site.align - 1):
        raise Declined
    elements: Indices = distances >> site.size.bit_length() - 1
    return elements
