"""Atomic operations of many lanes at once, as if they came one by one in a seeded order."""

from __future__ import annotations

from typing import Any

import numpy as np

from simgpu.lanes.access.loadstore import LoadStore, collect
from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.order import SeededOrder
from simgpu.lanes.flow.uses import Uses
from simgpu.lanes.flow.watchdog import Watchdog
from simgpu.lanes.memory.indexing import Spread, indices
from simgpu.lanes.memory.regions import MemoryRegion
from simgpu.lanes.races.clock import ITEM_BITS
from simgpu.lanes.races.detector import RaceDetector
from simgpu.lanes.sites import AccessSite, AtomicOp
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import CLEAN, Tainted, plain, taint_of, tainted, worst

COMMUTATIVE: dict[AtomicOp | None, Any] = {
    AtomicOp.ADD: np.add,
    AtomicOp.MIN: np.fmin,
    AtomicOp.MAX: np.fmax,
    AtomicOp.AND: np.bitwise_and,
    AtomicOp.OR: np.bitwise_or,
    AtomicOp.XOR: np.bitwise_xor,
}
_ON_SCALARS: dict[AtomicOp | None, Any] = {
    AtomicOp.ADD: lambda old, value: old + value,
    AtomicOp.MIN: lambda old, value: value if value < old or old != old else old,
    AtomicOp.MAX: lambda old, value: value if value > old or old != old else old,
    AtomicOp.AND: lambda old, value: old & value,
    AtomicOp.OR: lambda old, value: old | value,
    AtomicOp.XOR: lambda old, value: old ^ value,
    AtomicOp.XCHG: lambda old, value: value,
    AtomicOp.STORE: lambda old, value: value,
    AtomicOp.LOAD: lambda old: old,
    AtomicOp.CMPXCHG: lambda old, expected, value: value if old == expected else old,
}
REPLACING = (AtomicOp.XCHG, AtomicOp.STORE)
_FEW = 64


def result_of(atomic: AtomicOp, old: Value, *operands: Value) -> Value:
    """Return what one work-item's atomic leaves in place of `old`."""
    with np.errstate(over="ignore"):
        return _ON_SCALARS[atomic](old, *operands)


def _add_in_turn(values: Any, heads: Indices) -> None:
    """Replace each run of floats by its running sums, rounded at every step."""
    lengths = np.diff(heads, append=len(values))
    long = lengths > _FEW
    for head, length in zip(heads[long].tolist(), lengths[long].tolist(), strict=True):
        values[head : head + length] = np.add.accumulate(values[head : head + length])
    heads, lengths = heads[~long], lengths[~long]
    for depth in range(1, lengths.max(initial=0)):
        at = heads[lengths > depth] + depth
        values[at] += values[at - 1]


class Atomics:
    """The unit for the atomic functions."""

    def __init__(
        self,
        findings: Findings,
        uses: Uses,
        memory: LoadStore,
        races: RaceDetector,
        order: SeededOrder,
        watchdog: Watchdog,
    ) -> None:
        self._findings, self._uses, self._memory = findings, uses, memory
        self._races, self._order, self._watchdog = races, order, watchdog

    def apply(
        self, lanes: Lanes, site: AccessSite, pointer: Value, index: Value, *operands: Value
    ) -> Value:
        """Return the old values, or None if nothing uses them."""
        addressing = self._memory.addressing
        place = addressing.locate(lanes, site, pointer, index)
        if place is not None:
            return self._at(lanes, site, *place, operands)
        parts, taint = addressing.parts(lanes, site, pointer, index)
        olds = [self._at(part.lanes, site, *part.place, part.of(operands)) for part in parts]
        return tainted(collect(lanes, site, parts, olds), taint) if site.used else None

    def _at(
        self,
        lanes: Lanes,
        site: AccessSite,
        region: MemoryRegion,
        first: int,
        spread: Spread,
        operands: Values,
    ) -> Value:
        self._memory.announce(lanes, site, region, first, spread)
        if site.polls:
            self._check_wait(lanes, site, region, first, spread)
        if site.atomic is AtomicOp.LOAD:
            return self._memory.fetch(lanes, site, region, first, spread)
        taint = CLEAN
        if not region.segment.shadow.clean or Tainted in map(type, operands):
            taint = self._carry_taint(lanes, site, region, first, spread, operands)
        view, values = region.segment.views[site.dtype], [plain(operand) for operand in operands]

        if lanes.count == 1 and spread is None:
            old = view[first]
            view[first] = _ON_SCALARS[site.atomic](old, *[x[0] if x.ndim else x for x in values])
        elif site.atomic is AtomicOp.CMPXCHG:
            old = self._compare_and_swap(lanes, view, indices(lanes, first, spread), *values)
        elif site.used or site.atomic in REPLACING or site.dtype.kind == "f":
            old = self._in_order(lanes, site, view, indices(lanes, first, spread), values[0])
        else:
            every = np.broadcast_to(values[0], lanes.count)
            COMMUTATIVE[site.atomic].at(view, indices(lanes, first, spread), every)
            return None
        return tainted(old, taint)

    def _check_wait(
        self, lanes: Lanes, site: AccessSite, region: MemoryRegion, first: int, spread: Spread
    ) -> None:
        """Report a loop that polls what another group updates, even if that has run already."""
        history = self._races.histories.get(region.segment)
        if history is None or region.object.space != "global":
            return
        updates = history.foreign_update(site, lanes, first, spread)
        if culprit := self._findings.first("no-progress", site.check, lanes, updates != 0):
            other = history.party(int(updates[culprit.position]))
            summary = (
                f"{culprit.item.in_group} spins until another work-group updates {region.object}, "
                "and a device need not start that group before this one ends"
            )
            details = [*site.check.quote("waits"), *other.site.check.quote("", other.item.in_group)]
            fix = "split the kernel in two launches; work-groups cannot wait for each other"
            self._findings.add("no-progress", site.check, culprit.item, summary, fix, details)

    def _in_order(
        self, lanes: Lanes, site: AccessSite, view: Any, cells: Indices, operand: Value
    ) -> Value:
        """Sort the lanes into a run for each cell, and scan each run."""
        order = (cells << ITEM_BITS | self._order.of_lanes(lanes)).argsort()
        cells = cells[order]
        values = operand[order] if operand.ndim else np.full(lanes.count, operand)
        starts = np.ones(lanes.count, np.bool_)
        starts[1:] = cells[1:] != cells[:-1]
        heads = starts.nonzero()[0]
        initial = view[cells[heads]]

        if combine := COMMUTATIVE.get(site.atomic):
            values[heads] = combine(initial, values[heads])
            run = starts.cumsum() - 1
            if site.atomic is AtomicOp.ADD and site.dtype.kind == "f":
                _add_in_turn(values, heads)
            elif site.atomic is AtomicOp.ADD:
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

    def _compare_and_swap(
        self, lanes: Lanes, view: Any, cells: Indices, expected: Value, desired: Value
    ) -> Value:
        """Let those lanes go first that change nothing. Of the others, one wins each cell."""
        old = view[cells]
        eager = ((old == expected) & (old != desired)).nonzero()[0]
        if not len(eager):
            return old
        wanted, offers = cells[eager], desired[eager] if desired.ndim else desired
        if len(eager) <= _FEW and len(set(wanted.tolist())) == len(eager):
            view[wanted] = offers
            return old
        order = (wanted << ITEM_BITS | self._order.of_lanes(lanes)[eager]).argsort()
        eager, wanted = eager[order], wanted[order]
        beaten = np.zeros(len(eager), np.bool_)
        beaten[1:] = wanted[1:] == wanted[:-1]
        winners, losers = eager[~beaten], eager[beaten]
        view[cells[winners]] = desired[winners] if desired.ndim else desired
        old[losers] = view[cells[losers]]
        self._watchdog.note_contention(lanes, cells, len(losers), len(winners))
        return old

    def _carry_taint(
        self,
        lanes: Lanes,
        site: AccessSite,
        region: MemoryRegion,
        first: int,
        spread: Spread,
        operands: Values,
    ) -> Value:
        """Update the shadow of the cells, and return the taint of their old values."""
        held = taint_of(self._memory.fetch(lanes, site, region, first, spread))
        left = taint_of(operands[-1])
        if site.atomic is AtomicOp.CMPXCHG:
            compared = worst((held, taint_of(operands[0])))
            self._uses.check(lanes, site.check, compared, "decides a compare-and-swap")
            held = taints.control_taint(held)
        elif site.atomic not in REPLACING:
            left = taint_of(taints.derived(site.scalar_type(0), worst((held, left))))

        left, cells = self._memory.screen(lanes, site, region, left), indices(lanes, first, spread)
        if left.ndim:  # one tainted operand spoils the cell, wherever it comes in the order
            order = left.argsort()
            left, cells = left[order], cells[order]
        region.segment.shadow.store(site.size, lanes, 0, cells, left)
        return held
