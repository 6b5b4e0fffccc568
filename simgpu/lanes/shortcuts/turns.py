"""Running many turns of a counted loop at once, each as a lane.

The lanes of a *piece* are ordered as the turns would run: by the lane that owns them, then by turn.
A loop inside a piece is spread out in the same way, or else runs in lockstep over its lanes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simgpu.lanes.flow.divergence import Branches, State
from simgpu.lanes.flow.order import SeededOrder
from simgpu.lanes.flow.watchdog import Batches, Watch
from simgpu.lanes.shortcuts import conflicts, reductions
from simgpu.lanes.shortcuts.plans import Combine, Generated, LoopPlan, Reduction, TurnsPlan
from simgpu.lanes.shortcuts.scratch import Scratch
from simgpu.lanes.shortcuts.transaction import Declined, Dependent, Transaction
from simgpu.lanes.shortcuts.turn_memory import TooLarge, TurnMemory, sound
from simgpu.lanes.sites import CheckSite, LoopSite
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import WORDS, Tainted, tainted

PIECE_LANES = 1 << 14
# An inner loop is spread out only over fewer lanes than this, and only if it has this many turns.
_ENOUGH_LANES, _FEWEST_TURNS = 1 << 10, 6
# A turn in lockstep costs as much as this many turns of a lone lane. A piece may lose this much.
_LOCKSTEP_COST, _PATIENCE = 12, 1 << 12
_MOST_LOCKSTEPS = 1 << 15
ENDLESS = 1 << 40
"""This is the guess for a loop in which no counter nears its bound."""
_MOST_TRIES = 4
# A piece's copies of private variables take this many bytes. One that no turn declares is small.
_SCRATCH_BYTES, _LARGEST_REUSED = 1 << 21, 512
_NUMBERS = np.arange(PIECE_LANES)


@dataclass
class Lessons:
    """What a launch has learned about its loops."""

    dependent: set[TurnsPlan] = field(default_factory=set)
    minima: set[Reduction] = field(default_factory=set)
    """These scans by a comparison keep the smaller value."""
    reused: dict[TurnsPlan, list[int]] = field(default_factory=dict)
    """The turns of these loops meet in the private variables with these tags."""

    def scratch_of(self, plan: TurnsPlan) -> list[int]:
        return [*plan.declared, *self.reused.get(plan, ())]


class ParentsDepend(Declined):
    """It is not the turns of this loop that depend on each other, but those of the one around."""

    def __init__(self, plan: TurnsPlan) -> None:
        self.plan = plan


class _Conflict(Exception):
    """The turns of a piece depend on each other through memory."""


class _Again(Exception):
    """A guess was wrong, and has been corrected."""


class _DecliningBranches(Branches):
    def __init__(self) -> None:
        """It reports nothing, and so needs nothing."""

    def _decide(self, lanes: Lanes, site: CheckSite, condition: Tainted) -> Value:
        raise Declined


class _Piece:
    """Some turns for each of some lanes."""

    def __init__(self, parents: Lanes, counts: Indices) -> None:
        self.counts, self.ends = counts, counts.cumsum()
        count = self.ends.item(-1)
        self.lanes = Lanes(parents.chunk, _NUMBERS[:count], full=True)
        self.owners: Indices = _NUMBERS[: parents.count].repeat(counts)
        """This has for each lane the position of the parent whose turn it is."""
        self.turns: Indices = self.lanes.ids
        if parents.count > 1:
            self.turns = self.turns - (self.ends - counts).repeat(counts)
        self.terms: dict[Reduction, list[reductions.Terms]] = {}
        self.predicted: dict[Reduction, Any] = {}
        self.guessed: dict[int, Any] = {}
        """Each turn is to start with these values of the inputs at some positions."""

    def spread(self, value: Value) -> Value:
        """Return a value of the parents in the lanes of their turns."""
        if type(value) is Tainted:
            return tainted(self.spread(value.value), self.spread(value.taint))
        return value.repeat(self.counts) if value.ndim else value

    def follows_on(self, starts: Value, ends: Value) -> bool:
        """Say whether each turn started with the very bits that the one before it left."""
        word, count = WORDS[ends.dtype.itemsize], self.lanes.count
        starts, ends = (np.broadcast_to(each, count).view(word) for each in (starts, ends))
        return not np.count_nonzero((ends[:-1] != starts[1:]) & (self.turns[1:] != 0))

    def last(self, value: Value, before: Value) -> Value:
        """Return for each parent the value of its last turn, or `before` if it has none."""
        value = value.take(self.ends - 1) if sound(value).ndim else value
        return value if self.counts.all() else np.where(self.counts != 0, value, sound(before))


class Turns:
    """Runs pieces in a transaction. Within them it stands in for `shortcuts` and `watchdog`."""

    def __init__(
        self, transaction: Transaction, lessons: Lessons, order: SeededOrder, exact: bool
    ) -> None:
        """Only if it is `exact` does it count the turns of each real lane."""
        self._order = order
        self._transaction, self._lessons, self._exact = transaction, lessons, exact
        self.memory = memory = TurnMemory(transaction)
        self._units = {"memory": memory, "atomics": memory, "branches": _DecliningBranches()}
        self._watches: dict[LoopSite, Watch] = {}
        count = transaction.lanes.count
        self.real = Lanes(transaction.lanes.chunk, _NUMBERS[:count], full=True)
        """These stand for the real lanes, as the parents of an outermost piece."""
        self._piece: _Piece | None = None
        self.start()

    def start(self) -> None:
        """Get ready for an outermost piece."""
        self.memory.items = self.real.ids if self.real.count > 1 else 0
        self.memory.held = self._locksteps = self.total = 0
        self.taken: Indices = np.zeros(self.real.count, np.int64)
        """If the count is exact, each real lane has taken this many turns of any loop."""

    def guess(self, lanes: Lanes, plan: TurnsPlan, values: Values) -> tuple[Values, Indices]:
        """Return what a turn adds to each counter, and how many turns each lane has left."""
        _, *results = map(sound, self._call(plan.guess, lanes, values))
        strides = [new - values[at] for at, new in zip(plan.counters, results, strict=False)]
        sides, trips = iter(results[len(strides) :]), np.full(lanes.count, ENDLESS)
        for symbol, *four in zip(plan.tests, sides, sides, sides, sides, strict=False):
            np.minimum(trips, _trips(symbol, *four), out=trips)
        return strides, trips

    def share(self, plan: TurnsPlan, trips: Indices, lanes: int) -> Indices:
        """Return how many of its turns each lane may take in a piece of about so many lanes."""
        regions = self._transaction.space.regions
        if nbytes := sum(regions[tag].size for tag in self._lessons.scratch_of(plan)):
            lanes = min(lanes, max(_SCRATCH_BYTES // nbytes, 1))
        if trips.sum() <= lanes:
            return trips
        counts: Indices = np.minimum(trips, max(lanes // int(np.count_nonzero(trips)), 1))
        return counts

    def run(
        self, lanes: Lanes, plan: TurnsPlan, values: Values, strides: Values, counts: Indices
    ) -> tuple[Values, Indices]:
        """Run up to `counts` turns in each lane. Return the values, and the turns that it took."""
        point, before = self._transaction.savepoint(), (self.total, self.taken, self.memory.held)
        guessed: dict[int, Any] = {}
        for _ in range(_MOST_TRIES + len(plan.guesses)):
            if not counts.any():
                return values, counts
            piece = _Piece(lanes, counts)
            piece.guessed = guessed
            try:
                return self._try(lanes, plan, piece, values, strides), counts
            except (_Again, _Conflict, Declined) as reason:
                self._transaction.roll_back(point)
                self.total, self.taken, self.memory.held = before
                if isinstance(reason, _Again):
                    counts, guessed = piece.counts, piece.guessed
                elif not self._is_to_blame(plan, reason):
                    raise
                else:
                    break
        self._lessons.dependent.add(plan)
        raise Dependent

    # Generated code calls the methods from here to `predict`.

    def take(
        self, lanes: Lanes, loop: LoopPlan, watch: Watch, batches: Batches, values: Values
    ) -> Values:
        """Spread out an inner loop, as far as that works and pays."""
        watch.due = False
        plan = loop.turns if lanes.count < _ENOUGH_LANES else None
        if plan is None or plan in self._lessons.dependent:
            return values
        strides, trips = self.guess(lanes, plan, values)
        if not _FEWEST_TURNS <= trips.max() < ENDLESS:
            return values
        while trips.any():
            self.memory.hold(0)  # so that even a loop with no access cannot keep the watchdog away
            counts = self.share(plan, trips, PIECE_LANES)
            try:
                values, taken = self.run(lanes, plan, values, strides, counts)
            except Dependent:
                break
            trips = np.where(taken < counts, 0, trips - taken)
        return values

    def watch(self, site: LoopSite) -> Watch:
        if site not in self._watches:
            self._watches[site] = Watch(site, 1)
        return self._watches[site]

    def review(
        self, lanes: Lanes, watch: Watch, batches: Batches, carried: Values, compared: Values
    ) -> State:
        """Count a turn in lockstep, and give up on a piece whose inner loops have too few lanes."""
        watch.fuel = 1
        self._count(lanes)
        self._locksteps += 1
        if self._locksteps > min((self.total + _PATIENCE) // _LOCKSTEP_COST, _MOST_LOCKSTEPS):
            raise Declined
        return [lanes, *carried]

    def decline(self, lanes: Lanes) -> None:
        raise Declined

    def fold(self, lanes: Lanes, reduction: Reduction, term: Value, guard: Value) -> None:
        """Collect a term from the lanes in which `guard` holds."""
        assert self._piece is not None
        keys, terms = lanes.ids, term
        if sound(guard).ndim:
            chosen = guard.nonzero()[0]
            keys, terms = keys.take(chosen), term.take(chosen) if sound(term).ndim else term
        if len(keys) and (guard.ndim or guard):
            self.memory.hold(len(keys))
            terms = terms if sound(terms).ndim else terms.repeat(len(keys))
            self._piece.terms.setdefault(reduction, []).append((keys, terms))

    def predict(self, lanes: Lanes, scan: Reduction, initial: Value, term: Value) -> Value:
        """Return the value that each turn starts with, if each combines it with its `term`."""
        piece, combine = self._piece, scan.combine
        assert piece is not None
        if combine is Combine.EXTREME:
            combine = Combine.MIN if scan in self._lessons.minima else Combine.MAX
        owners, turns = piece.owners.take(lanes.ids), piece.turns.take(lanes.ids)
        rows = np.zeros((len(piece.counts), piece.counts.max()), sound(term).dtype)
        cells = owners * rows.shape[1] + turns
        rows.reshape(-1)[cells] = term
        starts = np.zeros(len(rows), sound(initial).dtype)
        starts[owners] = initial
        piece.predicted[scan] = reductions.scan(combine, rows, starts).take(cells)
        return piece.predicted[scan]

    def _call(self, code: Generated, lanes: Lanes, values: Values) -> Any:
        return code.function(lanes, *[self._units.get(name, self) for name in code.units], *values)

    def _count(self, lanes: Lanes) -> None:
        self.total += lanes.count
        if self._exact:
            items = self.memory.items
            own = np.full(lanes.count, items) if isinstance(items, int) else items.take(lanes.ids)
            self.taken = self.taken + np.bincount(own, minlength=len(self.taken))

    def _is_to_blame(self, plan: TurnsPlan, reason: Exception) -> bool:
        """Say whether a piece failed since its own turns depend on each other."""
        if isinstance(reason, ParentsDepend):
            return reason.plan is not plan
        speculates = bool(plan.guesses) or plan in self._lessons.reused
        return isinstance(reason, _Conflict) or (speculates and not isinstance(reason, TooLarge))

    def _try(
        self, parents: Lanes, plan: TurnsPlan, piece: _Piece, values: Values, strides: Values
    ) -> Values:
        """Run a piece, and hand what it did to its parents, unless its turns meet in memory."""
        log, regions = self._transaction.log, self._transaction.space.regions
        count, start = piece.lanes.count, len(log)
        scratches = [Scratch(regions[tag], count) for tag in self._lessons.scratch_of(plan)]
        with self._inside(parents, piece, scratches):
            results = self._run_piece(plan, piece, values, strides)
        if scratches:
            own = {scratch.region for scratch in scratches}
            log[start:] = [each for each in log[start:] if each.region not in own]
        if conflicts.out_of_order(accesses := log[start:]):
            if reused := _reused(accesses):
                self._lessons.reused.setdefault(plan, []).extend(reused)
                raise _Again
            piece.terms.clear()
            self._hand_up(parents, piece, accesses)
            if parents.count > 1 and conflicts.shared(accesses, reorders=True):
                raise ParentsDepend(plan)
            raise _Conflict
        for scratch in scratches:
            self.memory.write_back(parents, scratch, piece.counts)
        self._hand_up(parents, piece, accesses)
        return results

    @contextlib.contextmanager
    def _inside(self, parents: Lanes, piece: _Piece, scratches: list[Scratch]) -> Iterator[None]:
        """Make a piece the current one, whose lanes the memory takes."""
        memory = self.memory
        around = self._piece, memory.items, memory.scratch

        def spread(of_outer: Indices) -> Indices:
            return of_outer.take(parents.ids).repeat(piece.counts)

        self._piece = piece
        memory.items = memory.items if isinstance(memory.items, int) else spread(memory.items)
        memory.scratch = {tag: (x, spread(copies)) for tag, (x, copies) in memory.scratch.items()}
        memory.scratch |= {each.region.tag: (each, piece.lanes.ids) for each in scratches}
        memory.tickets = self._tickets
        try:
            yield
        finally:
            self._piece, memory.items, memory.scratch = around
            memory.tickets = self._tickets if self._piece else None  # it would be a cycle

    def _tickets(self, lanes: Lanes) -> Indices:
        """Rank the lanes of an outermost piece as lockstep would: by turn, and then by the seed."""
        assert self._piece is not None
        ranks = self._order.of_lanes(self._transaction.lanes).take(self._piece.owners)
        return (self._piece.turns << 32 | ranks).take(lanes.ids)

    def _run_piece(self, plan: TurnsPlan, piece: _Piece, values: Values, strides: Values) -> Values:
        inputs = [piece.spread(x) if at in plan.needed else None for at, x in enumerate(values)]
        steps = list(map(piece.spread, strides))
        for at, step in zip(plan.counters, steps, strict=True):
            inputs[at] = inputs[at] + step * piece.turns.astype(step.dtype)
        for at, _ in plan.guesses:
            inputs[at] = piece.guessed.get(at, sound(piece.spread(values[at])))
        stayed, *outputs = self._call(plan.turn, piece.lanes, inputs) or [None]
        if stayed is None or stayed.count < piece.lanes.count:
            _stop_at_exits(piece, stayed, plan.in_step)
            raise _Again
        self._count(stayed)

        results, ends = list(values), iter(outputs)
        if plan.guesses:
            _settle_guesses(piece, plan, inputs, outputs[-len(plan.guesses) :])
        for at, step, end in zip(plan.counters, steps, ends, strict=False):
            if np.count_nonzero(sound(end) - inputs[at] != step):
                raise Declined
            results[at] = piece.last(end, values[at])
        for at, end in zip(plan.lasts, ends, strict=False):
            results[at] = piece.last(end, values[at])
        for scan, end in zip(plan.scans, ends, strict=False):
            self._verify(piece, scan, sound(end))
            results[scan.position] = piece.last(end, values[scan.position])
        for (at, _), end in zip(plan.guesses, ends, strict=True):
            results[at] = piece.last(end, values[at])
        for fold in plan.folds:
            if parts := piece.terms.pop(fold, None):
                keys, terms = reductions.in_order(parts)
                owners = piece.owners if keys is piece.lanes.ids else piece.owners.take(keys)
                initial, count = sound(values[fold.position]), len(piece.counts)
                results[fold.position] = reductions.fold(
                    fold.combine, initial, count, owners, terms
                )
        return results if len(piece.counts) > 1 else list(map(_of_one_lane, results))

    def _verify(self, piece: _Piece, scan: Reduction, ends: Value) -> None:
        if not piece.follows_on(piece.predicted[scan], ends):
            if scan.combine is not Combine.EXTREME:
                raise Declined
            self._lessons.minima ^= {scan}
            raise _Again

    def _hand_up(self, parents: Lanes, piece: _Piece, log: list[conflicts.Logged]) -> None:
        """Make the accesses of a piece, and its terms for outer loops, those of its parents."""
        owners = piece.owners if parents.full else piece.spread(parents.ids)

        def of_parents(keys: Indices) -> Any:
            return owners if keys is piece.lanes.ids else owners.take(keys)

        for each in log:
            each.keys = of_parents(each.keys)
        for reduction, parts in piece.terms.items():
            assert self._piece is not None
            keys, terms = reductions.in_order(parts)
            self._piece.terms.setdefault(reduction, []).append((of_parents(keys), terms))


def _trips(symbol: str, *sides: Value) -> Value:
    """Guess how often a comparison holds, from its sides in the first two turns."""
    left, right, next_left, next_right = (x.astype(np.int64) if x.ndim else _low(x) for x in sides)
    gap = right - left
    pace = gap - (next_right - next_left)
    sign = 1 - 2 * (gap < 0) if symbol == "!=" else 1 if symbol[0] == "<" else -1
    gap, pace = gap * sign + (symbol in ("<=", ">=")), pace * sign
    nears = pace > 0
    trips = (-(-gap // (pace * nears + (1 - nears))) * nears + ENDLESS * (1 - nears)) * (gap > 0)
    return min(trips, ENDLESS) if type(trips) is int else trips


def _low(number: Value) -> int:
    """Return a scalar as an int that is small enough to meet an array of them."""
    return max(min(int(number), 1 << 62), -(1 << 61))


def _stop_at_exits(piece: _Piece, stayed: Lanes | None, in_step: bool) -> None:
    """Lower each count to the first turn that left the loop."""
    left = np.ones(piece.lanes.count, np.bool_)
    if stayed is not None:
        left[stayed.ids] = False
    counts = piece.counts.copy()
    np.minimum.at(counts, piece.owners[left], piece.turns[left])
    piece.counts, piece.guessed = np.minimum(counts, counts.min()) if in_step else counts, {}


def _settle_guesses(piece: _Piece, plan: TurnsPlan, inputs: Values, outputs: Values) -> None:
    """Have a piece run again with better guesses, unless all were right."""
    count, better = piece.lanes.count, {}
    for (at, how), end in zip(plan.guesses, map(sound, outputs), strict=True):
        if not piece.follows_on(inputs[at], end):
            starts, ends = (np.broadcast_to(each, count) for each in (inputs[at], end))
            better[at] = reductions.next_guess(how, starts, ends, piece.lanes.ids - piece.turns)
    if better:
        piece.guessed = piece.guessed | better
        raise _Again


def _reused(log: list[conflicts.Logged]) -> list[int]:
    """Return the tags of the small private variables in which the turns have met."""
    private = (x.region for x in log if x.site.writes and x.region.object.space == "private")
    return [
        region.tag
        for region in dict.fromkeys(private)
        if region.size <= _LARGEST_REUSED
        and conflicts.out_of_order([each for each in log if each.region is region])
    ]


def _of_one_lane(value: Value) -> Value:
    return value[0] if type(value) is np.ndarray else value
