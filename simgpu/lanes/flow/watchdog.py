"""Watching loops that are stuck, that run too long, or that lockstep suits badly.

Each loop has some *fuel*, which generated code counts down at the end of a turn. When it is gone,
the code calls `review`. A review may split the loop's lanes into *serialized batches*, which then
run the loop to its end one after another.

With a step limit, all the turns of a work-item count against it. With none, each run of a loop has
a budget of its own, and is not charged while a counter runs toward a fixed bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from simgpu.lanes.findings import Findings, Stopped
from simgpu.lanes.flow.bounds import Approach
from simgpu.lanes.flow.divergence import State, narrow
from simgpu.lanes.flow.order import SeededOrder
from simgpu.lanes.sites import LoopSite
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import plain

DEFAULT_BUDGET = 1 << 24
"""With no step limit, a run of a loop may take this many turns, each counted by its weight."""
# The budget is spent in this many slices, and a slice in which the loop nears its bound is free.
_SLICES = 8
# However long its inner loops take, a turn weighs no more than this.
_HEAVIEST_TURN = 256
_LONGEST_STRIDE = 256
# After this many turns, and again each time they double, every loop is tested for being stuck.
_FIRST_TEST, _TEST_TURNS = 1024, 8
# A loop sends a scout ahead after so many weighted turns, if it has many lanes and if it has few.
_MANY_LANES, _SCOUT_MANY, _SCOUT_FEW = 512, 1 << 15, 1 << 19
# With more losers than this for each winner, retrying a compare-and-swap in lockstep is quadratic.
_CROWD = 32
_FEW_LANES = 4

Batches = list[Iterator[State]]

_RAISE_LIMIT = (
    "make the loop end; if it is meant to be this long, raise Context(step_limit=...) or "
    "SIMGPU_STEP_LIMIT"
)


class Allowance(NamedTuple):
    """The turns that each lane may take before the watchdog must have another look."""

    turns: int
    blind: int
    """Unless the loop is known to end, it may take no more than this, with its inner loops."""
    with_inner: int | None
    """Under a step limit, this holds for the turns of the loop and of those inside it."""


class _Run:
    """One run of a loop, from its entry to its exit, or one serialized batch of that."""

    def __init__(self, loop: LoopSite, batches: Batches, work: int, scouts: int = 0) -> None:
        self.batches = batches
        """Generated code makes a new list at each entry, so this tells one run from the next."""
        self.began = work
        self.turns = 0
        self.spent = 0
        """This much of the current slice of the budget is gone."""
        self.slices = 0
        self.scouts = scouts
        self.approach = Approach(loop.comparisons)


class Watch:
    """The watchdog's record of one loop in one chunk."""

    __slots__ = ("due", "fuel", "run", "sample", "site", "stride", "tests", "work")

    def __init__(self, site: LoopSite, stride: int) -> None:
        self.site = site
        self.fuel = self.stride = stride
        """A stride is the number of turns from one review to the next."""
        self.due = False
        """The shortcuts are offered the next turn: at the loop's entry, and after a review."""
        self.work = 0
        """The watchdog had counted this much work at the last review."""
        self.run: _Run | None = None
        self.tests = 0
        """This many more turns are compared with the turn before, to see if the loop is stuck."""
        self.sample: tuple[Any, ...] | None = None

    def hurry(self) -> None:
        """Have the loop reviewed at the end of its current turn."""
        self.stride -= self.fuel - 1
        self.fuel = 1


class Watchdog:
    """The unit that reviews loops."""

    warp_size = 0
    """If this is not 0, warps are being counted, and so no batch may cut one in two."""
    repeatable = False
    """No scout leaves a loop with atomics, since when it does depends on the generated code."""

    def __init__(
        self,
        findings: Findings,
        order: SeededOrder,
        step_limit: int | None,
        fast_paths: bool,
        checksum: Callable[[], int],
        pulse: Callable[[LoopSite, int], None],
    ) -> None:
        """`checksum` sums up writable memory. `pulse` hears of each review, and of its turn."""
        self._findings, self._order = findings, order
        self._limit, self._fast_paths = step_limit, fast_paths
        self._checksum, self._pulse = checksum, pulse
        limit = DEFAULT_BUDGET if step_limit is None else step_limit
        self._longest = min(max(limit >> 12, 1), _LONGEST_STRIDE)
        self.start_chunk()

    def start_chunk(self) -> None:
        self._watches: dict[LoopSite, Watch] = {}
        self._turns = 0
        self._work = 0
        """This counts the turns of all loops, each by its weight."""
        self._test_at = _FIRST_TEST
        self._steps: Indices | int = 0
        """This is the number of turns that each lane has taken, or that all have."""
        self._contention: tuple[Indices, Indices] | None = None

    def watch(self, site: LoopSite) -> Watch:
        """Return the record of a loop, which all calls of its function share."""
        if site not in self._watches:
            self._watches[site] = Watch(site, 1 if site.has_loop else self._longest)
        return self._watches[site]

    def allowance(self, watch: Watch, batches: Batches) -> Allowance:
        """Return how far a shortcut may run a loop, so that no verdict of a review is passed by."""
        run = watch.run if watch.run is not None and watch.run.batches is batches else None
        # The test for being stuck compares one turn with the next.
        blind = 0 if run is not None and watch.tests else 4 * max(self._turns, _FIRST_TEST)
        if self._limit is None:
            left = DEFAULT_BUDGET // _SLICES - (run.spent if run else 0)
            return Allowance(left // watch.site.weight + 1, blind, None)
        # Each loop may have turns that no review has counted yet.
        left = self._limit - int(np.max(self._steps)) - self._longest * (len(self._watches) + 1)
        return Allowance(max(left, 0), blind, left)

    def skipped(
        self, lanes: Lanes, watch: Watch, batches: Batches, turns: int, all_turns: Indices | int
    ) -> None:
        """Hear that a shortcut has run `turns` of a loop: with its inner loops, `all_turns`."""
        site, most = watch.site, all_turns if isinstance(all_turns, int) else int(all_turns.max())
        self._turns += most
        watch.sample = None
        self._work += most * site.weight
        watch.work += most * site.weight
        if (run := watch.run) is not None and run.batches is batches:
            run.turns += turns
            run.spent += min(most * site.weight, turns * _HEAVIEST_TURN)
            turns = run.turns
        if self._limit is not None:
            self._charge_limit(lanes, site, all_turns, self._limit)
        self._pulse(site, turns)

    @property
    def work(self) -> int:
        """The turns of all loops in this chunk that it has heard of, each by its weight."""
        return self._work

    def note_contention(self, lanes: Lanes, cells: Indices, losers: int, winners: int) -> None:
        """Hear from a compare-and-swap how many lanes will have to try again."""
        if (self._fast_paths or self.warp_size) and losers > _CROWD * winners:
            self._contention = (lanes.ids, cells)
            for watch in self._watches.values():
                if watch.site.retries:
                    watch.hurry()

    def review(
        self, lanes: Lanes, watch: Watch, batches: Batches, carried: Values, compared: Values
    ) -> State:
        """Check a loop at the end of a turn, and return the lanes that go on with their values."""
        site, taken, run = watch.site, watch.stride, watch.run
        inner_work = self._work - watch.work
        self._turns += taken
        watch.work = self._work = self._work + taken * site.weight
        if run is None or run.batches is not batches:
            run = watch.run = _Run(site, batches, self._work)
            watch.sample = None
        else:
            run.turns += taken
            run.spent += min(taken * site.weight + inner_work, taken * _HEAVIEST_TURN)
        self._pulse(site, run.turns)

        # A loop whose inner loops take long is reviewed more often, down to every turn.
        stride = max(taken // 2, 1) if inner_work > 4 * _LONGEST_STRIDE else 2 * taken
        stride = min(stride, self._longest) if site.has_loop else self._longest
        if self._limit is None:
            self._charge_budget(lanes, site, run, compared)
        else:
            stride = min(stride, self._charge_limit(lanes, site, taken, self._limit))
        watch.fuel = watch.stride = stride
        watch.due = True
        self._test_if_stuck(lanes, watch, carried)

        batch_of = self._plan_batches(lanes, site, run)
        if batch_of is None:
            return [lanes, *carried]
        batches.append(_in_batches(lanes, carried, batch_of))
        return self.next_batch(watch, batches, len(carried))

    def next_batch(self, watch: Watch, batches: Batches, variables: int) -> State:
        """Return the lanes that run the loop next, now that the last batch has left it."""
        watch.due = True
        if watch.run is not None:
            watch.run = _Run(watch.site, batches, self._work, watch.run.scouts)
        while batches:
            if state := next(batches[-1], None):
                return state
            batches.pop()
        return [None] * (1 + variables)

    def _charge_budget(self, lanes: Lanes, site: LoopSite, run: _Run, compared: Values) -> None:
        if run.spent < DEFAULT_BUDGET // _SLICES:
            return
        run.spent = 0
        run.slices += not run.approach.advances(lanes, compared, run.turns)
        if run.slices >= _SLICES:
            what = f"is still in this loop after {run.turns:,} turns, with no counter near a bound"
            self._stop(lanes, 0, site, what, _RAISE_LIMIT)

    def _charge_limit(self, lanes: Lanes, site: LoopSite, taken: Indices | int, limit: int) -> int:
        """Add turns to the lanes' steps, and return how many more would pass the limit."""
        if isinstance(self._steps, int) and isinstance(taken, int) and lanes.full:
            self._steps += taken
            busiest, most = 0, self._steps
        else:
            if isinstance(self._steps, int):
                self._steps = np.full(lanes.chunk.shape.count, self._steps)
            steps = self._steps[lanes.ids] = self._steps[lanes.ids] + taken
            busiest = int(steps.argmax())
            most = int(steps[busiest])
        if most > limit:
            what = f"is still in this loop after more than {limit:,} turns"
            self._stop(lanes, busiest, site, what, _RAISE_LIMIT)
        return limit + 1 - most

    def _test_if_stuck(self, lanes: Lanes, watch: Watch, carried: Values) -> None:
        """Now and then, see whether a turn changes nothing that the loop's branches depend on."""
        if self._turns >= self._test_at:
            self._test_at = 2 * self._turns
            for each in self._watches.values():
                each.tests, each.sample = _TEST_TURNS, None
                each.hurry()
        if not watch.tests:
            return
        watch.tests -= 1
        site, before = watch.site, watch.sample
        deciding = [plain(carried[position]) for position in site.deciding]
        checksum = None
        if before is not None and before[0] is lanes:
            if not all(map(_equal, before[1], deciding)):
                watch.tests = 0
                return
            # Summing up memory takes long, so it waits until the variables have stood still.
            checksum = self._checksum() if site.reads_memory else 0
            if checksum == before[2]:
                self._stop(lanes, 0, site, *_stuck_words(site))
            if before[2] is not None:
                watch.tests = 0
                return
        watch.sample = (lanes, deciding, checksum)
        watch.hurry()

    def _plan_batches(self, lanes: Lanes, site: LoopSite, run: _Run) -> Indices | None:
        """Return the number of each lane's batch, if the loop is better run in batches."""
        contention, self._contention = self._contention, None
        if contention is not None and site.retries and not site.has_barrier:
            if self.warp_size:
                warps = lanes.warps(self.warp_size)
                return warps if (warps != warps[0]).any() else None
            # No two lanes of a batch want the same cell, so each batch needs a turn or two.
            ids, cells = contention
            cells = cells.take(ids.searchsorted(lanes.ids), mode="clip")
            order = np.lexsort((self._order.of_lanes(lanes), cells))
            ordered, batch_of = cells[order], np.empty(lanes.count, np.int64)
            batch_of[order] = np.arange(lanes.count) - ordered.searchsorted(ordered)
            return batch_of
        age = self._work - run.began
        independent = not (site.has_barrier or site.has_atomic)
        few = 1 < lanes.count <= _FEW_LANES and not self.warp_size
        if self._fast_paths and independent and few and age >= _LONGEST_STRIDE:
            return np.arange(lanes.count)  # scalars are faster than tiny arrays
        return self._scout(lanes, site, run, age)

    def _scout(self, lanes: Lanes, site: LoopSite, run: _Run, age: int) -> Indices | None:
        """In a long loop, send one lane ahead. If the loop is endless, that shows it sooner."""
        size = lanes.chunk.shape.group_size if site.has_barrier else self.warp_size or 1
        if self.repeatable and site.has_atomic:
            return None
        patience = _SCOUT_MANY if lanes.count >= size + _MANY_LANES else _SCOUT_FEW
        if lanes.count <= size or age < patience << 4 * run.scouts:
            return None
        run.scouts += 1
        parties = lanes.groups if site.has_barrier else lanes.ids
        if self.warp_size and not site.has_barrier:
            parties = lanes.warps(self.warp_size)
        return np.asarray(parties != parties[0], np.int64)

    def _stop(self, lanes: Lanes, position: int, site: LoopSite, what: str, fix: str) -> NoReturn:
        item = lanes.work_item(position)
        if not self._findings.repeats("no-progress", site.check):
            cause = "long-loop" if fix is _RAISE_LIMIT else "stuck"
            self._findings.add("no-progress", site.check, item, f"{item} {what}", fix, cause=cause)
        raise Stopped(f"the loop on line {site.check.line} did not end")


def _stuck_words(site: LoopSite) -> tuple[str, str]:
    if site.reads_memory:
        return (
            "spins in a loop that waits for memory to change",
            "do not wait for other work-items in a loop, since they may not run until it ends: "
            "use a barrier within a group, and a second launch across groups",
        )
    return (
        "is in an endless loop: a turn changes nothing that its conditions depend on",
        "change what the loop's condition tests in every turn",
    )


def _in_batches(lanes: Lanes, values: Values, batch_of: Indices) -> Iterator[State]:
    order, start = batch_of.argsort(kind="stable"), 0
    for count in np.bincount(batch_of).tolist():
        if count:
            yield narrow(lanes, order[start : start + count], values)
        start += count


def _equal(first: Value, second: Value) -> bool:
    return first is second or bool(first.tobytes() == second.tobytes())
