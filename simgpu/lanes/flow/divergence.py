"""Lanes part at a branch, taking their values along, and reconverge after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from simgpu.lanes.flow.uses import DECIDES_BRANCH, Uses
from simgpu.lanes.sites import CheckSite
from simgpu.lanes.values.affine import Affine, Value, Values
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import Tainted, control_taint, plain, taint_of, tainted

Parked = tuple[Lanes, Values]
"""Lanes that wait for others are parked with their values of the variables that changed."""
State = list[Any]
"""This holds the lanes that go on, or None if there are none, and then their variables."""

_TRUE, _FALSE = np.True_, np.False_


def take(value: Value, positions: Indices, lanes: Lanes) -> Value:
    """Return `value` in `lanes`, which are at `positions` of those it has now.

    In a single lane every value becomes a scalar, so a straggler runs as scalar code.
    """
    kind = type(value)
    if kind is np.ndarray:
        return value.take(positions, mode="wrap") if lanes.count > 1 else value[positions[0]]
    if kind is Affine:
        return value.within(lanes)
    if kind is Tainted:
        return tainted(take(value.value, positions, lanes), take(value.taint, positions, lanes))
    return value


def narrow(lanes: Lanes, positions: Indices, values: Values) -> State:
    """Return the lanes at `positions`, followed by their share of each value."""
    subset = lanes.subset(positions)
    return [subset, *[take(value, positions, subset) for value in values]]


def _same(first: Value, others: Values) -> bool:
    """Say whether the values are one scalar or one linear function."""
    kind = type(first)
    if kind is np.ndarray or kind is Tainted:
        return False
    for other in others:
        if other is first:
            continue
        if type(other) is not kind:
            return False
        if kind is Affine:
            if other.base != first.base or other.strides is not first.strides:
                return False
        elif other != first or (not first and np.signbit(first) != np.signbit(other)):
            return False
    return True


def merge(lanes: Lanes, places: Sequence[Indices | slice], values: Values) -> Value:
    """Return the value in `lanes` that is each of `values` at its place. Later ones win."""
    first = values[0]
    if _same(first, values):
        return first.within(lanes) if type(first) is Affine else first
    if Tainted in map(type, values):
        merged = merge(lanes, places, [plain(value) for value in values])
        return tainted(merged, merge(lanes, places, [taint_of(value) for value in values]))
    merged = np.empty(lanes.count, first.dtype)
    for place, value in zip(places, values, strict=True):
        merged[place] = value.array() if type(value) is Affine else value
    return merged


def reconverge(entry: Lanes, kept: Values, parked: list[Parked], changed: int) -> State:
    """Join the lanes that reached the end of a construct, which `entry` went into.

    Each party brings `changed` values. `kept` has the values, from the entry, of the variables
    that the construct does not change.
    """
    if not parked:
        return [None] * (1 + changed + len(kept))
    if len(parked) == 1:
        lanes, values = parked[0]
        if lanes.count == entry.count:
            return [entry, *values, *kept]
    else:
        ids = np.concatenate([party.ids for party, _ in parked])
        lanes = entry if len(ids) == entry.count else Lanes(entry.chunk, np.sort(ids))
        values = ()
        if changed:
            positions, places, start = lanes.positions(ids), [], 0
            for party, _ in parked:
                places.append(positions[start : start + party.count])
                start += party.count
            columns = zip(*[values for _, values in parked], strict=True)
            values = [merge(lanes, places, column) for column in columns]
    if kept and lanes is not entry:
        positions = entry.positions(lanes.ids)
        kept = [take(value, positions, lanes) for value in kept]
    return [lanes, *values, *kept]


class DivergentBranch:
    """An `if` on which the lanes disagree. Those that pass run first, and then the others."""

    __slots__ = ("first", "kept", "lanes", "mask", "others", "parked", "passed", "second")

    def __init__(self, lanes: Lanes, mask: Value) -> None:
        self.lanes = lanes
        self.mask = mask

    def enter(self, ours: Values, others: Values, kept: Values) -> State:
        """Start the first side, which needs `ours`. The other lanes will need `others`."""
        self.others, self.kept = others, kept
        self.passed = self.mask.nonzero()[0]
        state = narrow(self.lanes, self.passed, ours)
        self.first: Lanes = state[0]
        return state

    def switch(self, lanes: Lanes | None, changed: Values) -> State:
        """End the first side and start the second."""
        self.parked = [] if lanes is None else [(lanes, changed)]
        self.second = (~self.mask).nonzero()[0]
        return narrow(self.lanes, self.second, self.others)

    def join(self, lanes: Lanes | None, changed: Values) -> State:
        """End the second side."""
        entry, parked = self.lanes, self.parked
        if lanes is not None:
            if not parked and lanes.count == len(self.second):
                return [lanes, *changed, *[take(value, self.second, lanes) for value in self.kept]]
            if parked and parked[0][0].count + lanes.count == entry.count:
                places = (self.passed, self.second)
                pairs = zip(parked[0][1], changed, strict=True)
                return [entry, *[merge(entry, places, pair) for pair in pairs], *self.kept]
            parked.append((lanes, changed))
        return reconverge(entry, self.kept, parked, len(changed))

    def close(self, lanes: Lanes | None, changed: Values) -> State:
        """End the first side where there is no second."""
        if lanes is not self.first:
            rest, *unchanged = self.switch(lanes, changed)
            return self.join(rest, unchanged)
        places = (slice(None), self.passed)
        pairs = zip(self.others, changed, strict=True)
        return [self.lanes, *[merge(self.lanes, places, pair) for pair in pairs], *self.kept]


def blend(condition: Value, first: Value, second: Value) -> Value:
    """Return `first` where `condition` holds, else `second`, each with only its own taint."""
    if condition.ndim == 0:
        return first if condition else second
    if type(first) is Tainted or type(second) is Tainted:
        value = blend(condition, plain(first), plain(second))
        return tainted(value, blend(condition, taint_of(first), taint_of(second)))
    if second is _FALSE:
        return condition & first
    if first is _TRUE:
        return condition | second
    return np.where(condition, plain(first), plain(second))


def where_reached(condition: Value, outer: Value, sense: bool) -> Value:
    """Clear the taint of a condition in lanes that an outer branch would have sent elsewhere."""
    if type(condition) is not Tainted:
        return condition
    return tainted(condition.value, condition.taint * (plain(outer) == sense))


class Branches:
    """The unit that decides branches, and checks their conditions."""

    def __init__(self, uses: Uses) -> None:
        self._uses = uses

    def when(self, lanes: Lanes, site: CheckSite, condition: Value) -> bool | DivergentBranch:
        """Return True if all lanes pass, False if none does, and else a `DivergentBranch`."""
        if condition is _TRUE:
            return True
        if condition is _FALSE:
            return False
        if type(condition) is Tainted:
            return self.when(lanes, site, self._decide(lanes, site, condition))
        passing = np.count_nonzero(condition)
        if passing == condition.size:
            return True
        return DivergentBranch(lanes, condition) if passing else False

    def unless(self, lanes: Lanes, site: CheckSite, condition: Value) -> bool | DivergentBranch:
        """Do as `when` does, for the lanes in which `condition` is false."""
        if condition is _TRUE:
            return False
        way = self.when(lanes, site, condition)
        return DivergentBranch(lanes, ~way.mask) if isinstance(way, DivergentBranch) else not way

    def choose(self, lanes: Lanes, site: CheckSite, condition: Value, *choices: Value) -> Values:
        """Stand in for a branch that only picks the first half of `choices` or the second."""
        if type(condition) is Tainted:
            chosen = self.choose(lanes, site, self._decide(lanes, site, condition), *choices)
            taint = control_taint(condition.taint)
            return [tainted(value, taint) for value in chosen]
        half = len(choices) // 2
        if condition is _TRUE:
            return choices[:half]
        passing = 0 if condition is _FALSE else np.count_nonzero(condition)
        if not passing:
            return choices[half:]
        if passing == lanes.count:
            return choices[:half]
        return [blend(condition, choices[each], choices[half + each]) for each in range(half)]

    def _decide(self, lanes: Lanes, site: CheckSite, condition: Tainted) -> Value:
        self._uses.check(lanes, site, condition.taint, DECIDES_BRANCH)
        return condition.value
