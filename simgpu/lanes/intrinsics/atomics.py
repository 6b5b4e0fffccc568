"""Atomic operations of many lanes at once, as if they came one by one in a seeded order."""

from __future__ import annotations

from typing import Any

import numpy as np

from simgpu.lanes.access.loadstore import Access
from simgpu.lanes.flow.divergence import Values
from simgpu.lanes.memory.segments import MemoryRegion, Spread, gather, indices
from simgpu.lanes.races.clock import ITEM_BITS, SITE_MASK
from simgpu.lanes.races.history import AccessKind
from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import CLEAN, Tainted, mark, plain, taint_of, worst

# `sub`, `inc` and `dec` arrive as `add`.
_COMMUTATIVE: dict[str, Any] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_ON_SCALARS: dict[str, Any] = {
    "add": lambda old, value: old + value,
    "min": min,
    "max": max,
    "and": lambda old, value: old & value,
    "or": lambda old, value: old | value,
    "xor": lambda old, value: old ^ value,
    "xchg": lambda old, value: value,
    "cmpxchg": lambda old, expected, value: value if old == expected else old,
}
OPERATIONS = frozenset(_ON_SCALARS)
_FEW = 64


class Atomic:
    """One call of an atomic function."""

    def __init__(self, access: Access, operation: str, used: bool) -> None:
        self.access = access
        self.operation = operation
        self.used = used
        """Whether anything reads the result."""
        self.on_scalars = _ON_SCALARS[operation]

    def apply(self, lanes: Lanes, pointer: Value, index: Value, *operands: Value) -> Value:
        access = self.access
        place = access.locate(lanes, pointer, index)
        if place is not None:
            return self._at(lanes, *place, operands)
        parts, suspect = access.parts(lanes, pointer, index)
        olds = [self._at(part.lanes, *part.place, part.of(operands)) for part in parts]
        return mark(access.collect(lanes, parts, olds), suspect) if self.used else None

    def _at(
        self, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread, operands: Values
    ) -> Value:
        access, memory = self.access, region.memory
        if memory.history is not None:
            memory.history.log(access, region, lanes, first, spread, ())
        for touched in region.touched or ():
            touched.add(access.size, 1, lanes, first, spread)
        if access.kind is AccessKind.SEED:
            self._check_wait(lanes, region, first, spread)
        suspect = CLEAN
        if not memory.clean or lanes.run.track or Tainted in map(type, operands):
            suspect = self._carry_marks(lanes, region, first, spread, operands)
        view, values = memory.views[access.dtype], [plain(operand) for operand in operands]

        if lanes.count == 1 and spread is None:
            old = view[first]
            view[first] = self.on_scalars(old, *[x[0] if x.ndim else x for x in values])
        elif self.operation == "cmpxchg":
            old = _compare_and_swap(lanes, view, indices(lanes, first, spread), *values)
        elif self.used or self.operation == "xchg":
            old = self._in_order(lanes, view, indices(lanes, first, spread), values[0])
        else:
            every = np.broadcast_to(values[0], lanes.count)
            _COMMUTATIVE[self.operation].at(view, indices(lanes, first, spread), every)
            return None
        return mark(old, suspect)

    def _check_wait(self, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread) -> None:
        """Report a loop that polls what another group updates, even if that has run already."""
        history, reports, site = region.memory.history, lanes.run.reports, self.access.site
        if history is None or region.space != "global":
            return
        updates = history.foreign_update(lanes, self.access, first, spread)
        if news := reports.first("no-progress", site, lanes, updates != 0):
            position, item, count = news
            stamp = int(updates[position])
            other = reports.item(*history.clock.author(stamp))
            summary = (
                f"{item.in_group} spins until another work-group updates `{region.name}`, "
                "and a device need not start that group before this one ends"
            )
            update = reports.sites[stamp & SITE_MASK].quote()
            details = (site.quote("waits"), f"{update}   ({other.in_group})")
            fix = "split the kernel in two launches; work-groups cannot wait for each other"
            reports.add("no-progress", site, item, count, summary, *details, fix=fix)

    def _in_order(self, lanes: Lanes, view: Any, cells: Indices, operand: Value) -> Value:
        """Sort the lanes into a run for each cell, and scan each run."""
        order = (cells << ITEM_BITS | lanes.run.turns(lanes)).argsort()
        cells = cells[order]
        values = operand[order] if operand.ndim else np.full(lanes.count, operand)
        starts = np.ones(lanes.count, np.bool_)
        starts[1:] = cells[1:] != cells[:-1]
        heads = starts.nonzero()[0]
        initial = view[cells[heads]]

        if self.operation != "xchg":
            combine = _COMMUTATIVE[self.operation]
            values[heads] = combine(initial, values[heads])
            run = starts.cumsum() - 1
            if self.operation == "add":
                sums = values.cumsum(dtype=values.dtype)
                values = sums - (sums[heads] - values[heads])[run]
            else:
                depth, distance = np.arange(lanes.count) - heads[run], 1
                while len(later := (depth >= distance).nonzero()[0]):
                    values[later] = combine(values[later - distance], values[later])
                    distance *= 2
        view[cells] = values
        seen = np.roll(values, 1)
        seen[heads] = initial
        old = np.empty_like(seen)
        old[order] = seen
        return old

    def _carry_marks(
        self, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread, operands: Values
    ) -> Value:
        """Update the shadow of the cells, and return the marks of their old values."""
        access, memory, run = self.access, region.memory, lanes.run
        held = CLEAN
        if not memory.clean:
            old = gather(memory.views[access.dtype], lanes, first, spread)
            held = taint_of(access.shadowed(old, lanes, region, first, spread))
        left = taint_of(operands[-1])
        if self.operation == "cmpxchg":
            compared = worst((held, taint_of(operands[0])))
            run.reports.bad_value(lanes, compared, access.site, "decides a compare-and-swap")
            held = held * (held < marks.UNWRITTEN)
        elif self.operation != "xchg":
            left = taint_of(marks.derived(access.dtype.type(0), worst((held, left))))

        if run.track and run.shared:
            held = worst((held, np.uint32(marks.UNSPECIFIED)))
            if not self._commutes(lanes, region, first, spread):
                left = worst((left, np.uint32(marks.UNSPECIFIED)))

        shadow = access.shadow_for(lanes, region, left)
        cells = indices(lanes, first, spread)
        memory.store_shadow(access.size, lanes, 0, cells, None)
        if shadow.any():
            # One suspect operand spoils the cell, wherever it comes in the order.
            words = memory.expand()[marks.WORDS[access.size]]
            np.bitwise_or.at(words, cells, np.broadcast_to(shadow, lanes.count))
        return held

    def _commutes(self, lanes: Lanes, region: MemoryRegion, first: int, spread: Spread) -> bool:
        """Say whether the order is immaterial: it is while each cell sees one operation."""
        if self.operation not in _COMMUTATIVE:
            return False
        memory = region.memory
        if memory.atomics is None:
            memory.atomics = np.zeros(memory.data.size // 4, np.uint8)
        words = indices(lanes, first, spread) * (self.access.size // 4)
        seen, number = memory.atomics[words], 1 + list(_COMMUTATIVE).index(self.operation)
        memory.atomics[words] = number
        return bool(((seen == 0) | (seen == number)).all())


def _compare_and_swap(
    lanes: Lanes, view: Any, cells: Indices, expected: Value, desired: Value
) -> Value:
    """Let those lanes go first that change nothing; of the others, one wins each cell."""
    old = view[cells]
    eager = ((old == expected) & (old != desired)).nonzero()[0]
    if not len(eager):
        return old
    wanted, offers = cells[eager], desired[eager] if desired.ndim else desired
    if len(eager) <= _FEW and len(set(wanted.tolist())) == len(eager):
        view[wanted] = offers
        return old
    order = (wanted << ITEM_BITS | lanes.run.turns(lanes)[eager]).argsort()
    eager, wanted = eager[order], wanted[order]
    beaten = np.zeros(len(eager), np.bool_)
    beaten[1:] = wanted[1:] == wanted[:-1]
    winners, losers = eager[~beaten], eager[beaten]
    view[cells[winners]] = desired[winners] if desired.ndim else desired
    old[losers] = view[cells[losers]]
    lanes.run.progress.note_contention(lanes, cells, len(losers), len(winners))
    return old
