"""The unit that decides which shortcut to try on a loop, and when to stop trying."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simgpu.lanes.flow.order import SeededOrder
from simgpu.lanes.flow.watchdog import Batches, Watch, Watchdog
from simgpu.lanes.memory.regions import AddressSpace, Segment
from simgpu.lanes.races.history import History
from simgpu.lanes.shortcuts import lone, turns
from simgpu.lanes.shortcuts.plans import Ids, LonePlan, LoopPlan, TurnsPlan
from simgpu.lanes.shortcuts.transaction import Declined, Dependent, Transaction
from simgpu.lanes.shortcuts.turn_memory import MOST_HELD, TooLarge
from simgpu.lanes.values.affine import Affine, Values
from simgpu.lanes.values.geometry import Lanes

# With more lanes than the first, lockstep is fast enough. With more than the second, it beats
# running them one by one, unless they contend in a compare-and-swap.
FEW_LANES, LONE_LANES = 128, 12
# Compiling a plan takes a millisecond or two, so a loop must first have run for this many turns,
# or have taken this much work with its inner loops.
WARM_TURNS, WARM_WORK = 24, 256
# Atomics in lockstep are dear, so a loop with one is warm after this many turns of all its lanes.
_WARM_ATOMICS = 32
# A try pays if it runs this many turns, all lanes and inner loops together.
WORTH_SPREADING, WORTH_RUNNING_ALONE = 256, 24
_FEWEST_TRIPS = 12
# A first piece has this many turns, or fewer if the loops inside fill it.
_FIRST_WIDTH, _FIRST_OF_NESTS = 128, 4
_ROUND_TURNS = 1 << 14
_LONGEST_REST = 1 << 10


class _Backoff:
    """After each try that does not pay, this lets twice as many chances go by."""

    def __init__(self) -> None:
        self._rest = self._next = 0

    def ready(self) -> bool:
        self._rest -= 1
        return self._rest < 0

    def note(self, paid: bool) -> None:
        self._rest = 0 if paid else self._next
        self._next = 0 if paid else min(2 * self._next + 1, _LONGEST_REST)


@dataclass
class _Record:
    """What a launch knows of one loop."""

    work: int
    """The watchdog had counted this much work when the loop was first entered."""
    seen: int = 0
    spread: int = 0
    """When the loop was last offered, this many turns of any loop had run as lanes."""
    width: int = 0
    """If it has inner loops or guesses, or is heavy, a piece takes this many of its turns."""
    heavy: bool = False
    """A piece of its turns has made more accesses than a transaction holds."""
    lockstep: bool = False
    """Its work-items meet in memory."""
    # A loop may be short at most entries and long at a few, so its entries are judged apart.
    backoffs: dict[tuple[str, bool], _Backoff] = field(default_factory=dict)

    def backoff(self, shortcut: str, at_entry: bool) -> _Backoff:
        if (shortcut, at_entry) not in self.backoffs:
            self.backoffs[shortcut, at_entry] = _Backoff()
        return self.backoffs[shortcut, at_entry]


class _Offer(NamedTuple):
    """The lanes that are about to start a turn of a loop."""

    lanes: Lanes
    watch: Watch
    batches: Batches
    record: _Record


class _Result(NamedTuple):
    values: Values
    total: int
    """This many turns ran, all lanes and inner loops together."""
    finished: bool
    paused: bool = False
    """It went as far as the watchdog allows, and can go on after a review."""


class Shortcuts:
    """Generated code offers it a loop at each entry, and after each review."""

    def __init__(
        self,
        space: AddressSpace,
        histories: dict[Segment, History],
        watchdog: Watchdog,
        order: SeededOrder,
    ) -> None:
        self._space, self._histories = space, histories
        self._watchdog, self._order = watchdog, order
        self._records: dict[LoopPlan, _Record] = {}
        self._lessons = turns.Lessons()
        self._spread = 0

    def take(
        self, lanes: Lanes, loop: LoopPlan, watch: Watch, batches: Batches, values: Values
    ) -> Values:
        """Run some turns, or none, and return the carried values after them."""
        watch.due = False
        if lanes.count > FEW_LANES:
            return values
        record = self._records.get(loop)
        if record is None:
            record = self._records[loop] = _Record(self._watchdog.work)
        record.seen += 1
        warm = abs(self._watchdog.work - record.work) >= WARM_WORK
        warm |= watch.site.has_atomic and record.seen * lanes.count > _WARM_ATOMICS
        if record.seen <= WARM_TURNS and not (warm and watch.site.has_loop):
            watch.due = True
            return values
        if record.lockstep:
            return values
        at_entry = watch.run is None or watch.run.batches is not batches
        inner_spread, record.spread = self._spread > record.spread, self._spread
        offer = _Offer(lanes, watch, batches, record)
        if not record.width:
            record.width = _FIRST_OF_NESTS if inner_spread and watch.site.has_loop else _FIRST_WIDTH

        result = _Result(values, 0, False)
        plan, backoff = loop.turns, record.backoff("turns", at_entry)
        if plan is not None and plan not in self._lessons.dependent and backoff.ready():
            result = self._as_lanes(offer, plan, values)
            backoff.note(result.total >= WORTH_SPREADING)
            self._spread = record.spread = self._spread + result.total
        # Run alone, a loop would take along its inner loops, though they do better as lanes.
        if (
            not (result.finished or result.paused or (inner_spread and watch.site.has_loop))
            and warm
        ):
            few = lanes.count <= LONE_LANES
            alone = loop.lone if few or watch.site.has_atomic else None
            backoff = record.backoff("lone", at_entry)
            allowed = self._watchdog.allowance(watch, batches).blind
            if alone is not None and (few or alone.swaps) and allowed and backoff.ready():
                result = self._alone(offer, alone, result.values)
                backoff.note(result.total >= WORTH_RUNNING_ALONE * lanes.count)
        if result.total >= WORTH_RUNNING_ALONE * lanes.count and not result.finished:
            watch.hurry()  # the loop is offered again after one more turn
        return result.values

    def _as_lanes(self, offer: _Offer, plan: TurnsPlan, carried: Values) -> _Result:
        lanes, watch, batches, record = offer
        allowed, blind, limit = self._watchdog.allowance(watch, batches)
        transaction, total = Transaction(lanes, self._space, self._histories), 0
        runner = turns.Turns(transaction, self._lessons, self._order, exact=limit is not None)
        values, finished, paused = _inputs(lanes, carried, plan.ids), False, False
        try:
            strides, left = runner.guess(runner.real, plan, values)
            short = left.sum() < WORTH_SPREADING or left.max() < _FEWEST_TRIPS
            if short and not plan.has_loop:
                raise Declined
            if endless := left.max() >= turns.ENDLESS:  # it is run ahead until a turn leaves
                allowed, record.width = min(allowed, blind), _FIRST_WIDTH
            trips = np.minimum(left, min(allowed, left.min()) if plan.in_step else allowed)
            while trips.any():
                wary = plan.has_loop or plan.guesses or endless or record.heavy
                width = max(record.width, lanes.count) if wary else turns.PIECE_LANES
                counts = runner.share(plan, trips, width)
                runner.start()
                try:
                    results, taken = runner.run(runner.real, plan, values, strides, counts)
                except turns.ParentsDepend:
                    raise Dependent from None
                except TooLarge:
                    if counts.max() == 1:
                        raise
                    transaction.roll_back()
                    record.width, record.heavy = int(counts.sum()) // 4, True
                    continue
                if limit is not None and (limit := limit - int(runner.taken.max())) < 0:
                    raise Declined
                transaction.commit(reorders=True)
                values, total = results, total + runner.total
                each = runner.total // lanes.count if limit is None else runner.taken
                self._watchdog.skipped(lanes, watch, batches, int(taken.max()), each)
                trips, left = (np.where(taken < counts, 0, x - taken) for x in (trips, left))
                room = MOST_HELD // 2 * int(counts.sum()) // max(runner.memory.held, 1)
                record.width = min(room, (4 if endless else 16) * width, turns.PIECE_LANES)
            finished = not (left.all() if plan.in_step else left.any())
            paused = total >= WORTH_SPREADING or not allowed
        except Declined as reason:
            transaction.roll_back()
            record.lockstep = isinstance(reason, Dependent) and plan not in self._lessons.dependent
        return _Result(_outputs(carried, values) if total else carried, total, finished, paused)

    def _alone(self, offer: _Offer, plan: LonePlan, carried: Values) -> _Result:
        lanes, watch, batches, record = offer
        allowed, blind, limit = self._watchdog.allowance(watch, batches)
        order = list(range(lanes.count))
        # A launch that may be replayed must make its atomics in the order of lockstep.
        reorders = plan.reorders and not (plan.swaps and self._watchdog.repeatable)
        if plan.swaps and lanes.count > 1:
            order = self._order.of_lanes(lanes).argsort().tolist()
        values, total, declined = _inputs(lanes, carried, plan.ids), 0, False
        while order and allowed > 0 and blind > 0 and not record.lockstep:
            most, fuel = min(allowed, blind, max(_ROUND_TURNS // len(order), 1)), lone.FUEL
            if limit is not None:
                most = min(most, limit // 2)
                fuel = min(fuel, limit - most)
            if most < 1:
                break
            transaction = Transaction(lanes, self._space, self._histories)
            done = lone.run_round(transaction, plan, values, order, most, fuel)
            try:
                transaction.commit(reorders)
            except Dependent:
                transaction.roll_back()
                record.lockstep = True
                break
            own, every = int(done.turns.max()), int(done.all_turns.max())
            self._watchdog.skipped(lanes, watch, batches, own, done.all_turns)
            values, total = done.values, total + int(done.all_turns.sum())
            allowed, blind = allowed - own, blind - every
            limit = None if limit is None else limit - every
            declined |= lone.Ending.DECLINED in done.endings
            order = [x for x, end in zip(order, done.endings, strict=True) if end is end.PAUSED]
        finished = not (order or declined)
        return _Result(_outputs(carried, values) if total else carried, total, finished)


def _inputs(lanes: Lanes, carried: Values, ids: Ids) -> Values:
    """Return the values of a plan's inputs. An `Affine` means nothing in other lanes."""
    values = [*carried, *(function(lanes) for function in ids)]
    return [x.array() if type(x) is Affine else x for x in values]


def _outputs(carried: Values, values: Values) -> Values:
    """Return the carried values, with those that have not changed as they were."""
    pairs = zip(carried, values, strict=False)
    return [old if type(old) is Affine and new is old.array() else new for old, new in pairs]
