"""Watching loops: the step limit, loops that are stuck, and loops that lockstep suits badly.

Generated code calls `review` at the end of a turn, whenever `run.fuel` has run out. A review may
split the loop's lanes into waves, which then run the loop to its end one after another.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from simgpu.lanes.findings import CheckSite
from simgpu.lanes.flow.divergence import State, Values, narrow
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import plain

DEFAULT_BUDGET = 1 << 24
"""With no step limit, the turns that a work-item may take, each counted by its loop's weight."""
_LONGEST_STRIDE = 256
_FIRST_PROBE = 1024
# The weighted turns after which a loop sends a scout ahead, if it has many lanes and if it has few.
_MANY_LANES, _SCOUT_MANY, _SCOUT_FEW = 512, 1 << 15, 1 << 19
# With more losers than this for each winner, retrying in lockstep is quadratic.
_CROWD = 32
_FEW_LANES = 4

Waves = list[Iterator[State]]


class Stopped(Exception):
    """The launch cannot end, and a finding says so."""


@dataclass(frozen=True)
class LoopFacts:
    """What the compiler knows about a loop."""

    site: CheckSite
    deciding: tuple[int, ...]
    """The positions, among the variables of a review, of those that its branches depend on."""
    reads_memory: bool
    """Its branches depend on memory too."""
    has_barrier: bool
    has_atomic: bool
    retries: bool
    """It is the innermost loop around a compare-and-swap."""
    weight: int
    """About how much longer a turn takes than one of an empty loop."""


def next_wave(waves: Waves, variables: int) -> State:
    while waves:
        if state := next(waves[-1], None):
            return state
        waves.pop()
    return [None] * (1 + variables)


def _in_waves(lanes: Lanes, values: Values, wave_of: Indices) -> Iterator[State]:
    order, start = wave_of.argsort(kind="stable"), 0
    for count in np.bincount(wave_of).tolist():
        if count:
            yield narrow(lanes, order[start : start + count], values)
        start += count


class Progress:
    """The loop turns of one chunk."""

    def __init__(self, lane_count: int, step_limit: int | None, shortcuts: bool) -> None:
        self.weighted = step_limit is None
        self.limit = DEFAULT_BUDGET if step_limit is None else step_limit
        self.shortcuts = shortcuts
        self.lane_count = lane_count
        self.stride = self.longest = min(max(self.limit >> 12, 1), _LONGEST_STRIDE)
        """The turns between two reviews, all of which count for the lanes at the second."""
        self.turns = 0
        self.steps: Indices | None = None
        self.common = 0
        """The steps of every lane, until `steps` tells them apart."""
        self.probe_at = _FIRST_PROBE
        self.ages: dict[int, tuple[Waves, int, int]] = {}
        """For each loop: its current run, the turn it was first seen at, and its scouts so far."""
        self.seen: dict[int, tuple[Any, ...] | None] = {}
        self.contention: tuple[Indices, Indices] | None = None

    def note_contention(self, lanes: Lanes, cells: Indices, losers: int, winners: int) -> None:
        if self.shortcuts and losers > _CROWD * winners:
            self.contention = (lanes.ids, cells)
            self.stride -= lanes.run.fuel - 1
            lanes.run.fuel = 1

    def review(self, lanes: Lanes, loop: LoopFacts, waves: Waves, values: Values) -> State:
        weight = loop.weight if self.weighted else 1
        most = self._count(lanes, self.stride * weight)
        if most > self.limit:
            turns = f"{'about' if self.weighted else 'more than'} {self.limit // weight:,}"
            self._stop(lanes, loop, f"is still in this loop after {turns} turns")
        self.stride = min(self.longest, self.limit + 1 - most)
        if self.turns >= self.probe_at:
            self._probe(lanes, loop, waves, values)
        lanes.run.fuel = self.stride

        wave_of = self._plan_waves(lanes, loop, waves)
        if wave_of is None:
            return [lanes, *values]
        waves.append(_in_waves(lanes, values, wave_of))
        return next_wave(waves, len(values))

    def _count(self, lanes: Lanes, taken: int) -> int:
        """Add the last turns to the lanes' steps, and return the highest."""
        self.turns += self.stride
        if self.steps is None:
            if lanes.full:
                self.common += taken
                return self.common
            self.steps = np.full(self.lane_count, self.common)
        steps = self.steps[lanes.ids] + taken
        self.steps[lanes.ids] = steps
        return int(steps[steps.argmax()])

    def _probe(self, lanes: Lanes, loop: LoopFacts, waves: Waves, values: Values) -> None:
        """Now and then review every turn for a while, to see whether one changes nothing."""
        if self.turns > self.probe_at + self.probe_at // 64:
            self.probe_at *= 2
            self.seen = {}
            return
        self.stride = 1
        previous = self.seen.get(id(loop), ())
        if previous is None:
            return
        deciding = [plain(values[position]) for position in loop.deciding]
        checksum = None
        if previous and previous[0] is waves and previous[1] is lanes:
            if not all(map(_equal, previous[2], deciding)):
                self.seen[id(loop)] = None
                return
            checksum = _checksum(lanes) if loop.reads_memory else 0
            if checksum == previous[3]:
                self._stop(lanes, loop, "")
            if previous[3] is not None:
                self.seen[id(loop)] = None
                return
        self.seen[id(loop)] = (waves, lanes, deciding, checksum)

    def _plan_waves(self, lanes: Lanes, loop: LoopFacts, waves: Waves) -> Indices | None:
        """Return the number of each lane's wave, if the loop is better run in waves."""
        contention, self.contention = self.contention, None
        if contention is not None and loop.retries and not loop.has_barrier:
            # No two lanes of a wave want the same cell, so each wave needs a turn or two.
            ids, cells = contention
            cells = cells.take(ids.searchsorted(lanes.ids), mode="clip")
            order = np.lexsort((lanes.run.turns(lanes), cells))
            ordered, wave_of = cells[order], np.empty(lanes.count, np.int64)
            wave_of[order] = np.arange(lanes.count) - ordered.searchsorted(ordered)
            return wave_of
        return self._scout(lanes, loop, waves)

    def _scout(self, lanes: Lanes, loop: LoopFacts, waves: Waves) -> Indices | None:
        """In a long loop, send one lane ahead: if it is endless, that reaches the limit sooner.

        A few lanes all go one by one, since scalars are faster than tiny arrays.
        """
        known, since, scouts = self.ages.get(id(loop), (None, 0, 0))
        if known is not waves:
            self.ages[id(loop)] = (waves, self.turns, 0)
            return None
        independent = not (loop.has_barrier or loop.has_atomic)
        if self.shortcuts and independent and 1 < lanes.count <= _FEW_LANES:
            return np.arange(lanes.count)
        layout = lanes.run.chunk.layout
        size = layout.group_size if loop.has_barrier else 1
        patience = _SCOUT_MANY if lanes.count >= size + _MANY_LANES else _SCOUT_FEW
        if lanes.count <= size or (self.turns - since) * loop.weight < patience << 4 * scouts:
            return None
        self.ages[id(loop)] = (waves, since, scouts + 1)
        parties = lanes.offsets(layout.group) if loop.has_barrier else lanes.ids
        return np.asarray(parties != parties[0], np.int64)

    def _stop(self, lanes: Lanes, loop: LoopFacts, what: str) -> NoReturn:
        reports = lanes.run.reports
        busiest = 0 if self.steps is None else self.steps[lanes.ids].argmax()
        item = reports.item(lanes.run.chunk, int(lanes.ids[busiest]))
        fix = "make the loop end; if it is meant to be this long, raise Context(step_limit=...)"
        if not what and loop.reads_memory:
            what = "spins in a loop that waits for memory to change"
            fix = (
                "do not wait for other work-items in a loop, since they may not run until it "
                "ends: use a barrier within a group, and a second launch across groups"
            )
        elif not what:
            what = "is in an endless loop: a turn changes nothing that its conditions depend on"
            fix = "change what the loop's condition tests in every turn"
        reports.add("no-progress", loop.site, item, 1, f"{item} {what}", fix=fix)
        raise Stopped


def _equal(first: Value, second: Value) -> bool:
    return first is second or bool(first.tobytes() == second.tobytes())


def _checksum(lanes: Lanes) -> int:
    checksum = 1
    for memory in dict.fromkeys(region.memory for region in lanes.run.regions.values()):
        if not memory.frozen:
            checksum = zlib.crc32(memory.data.data, checksum)
    return checksum
