"""The functions by which the work-items of a sub-group or a group exchange values.

A sub-group is some work-items that are consecutive in their local linear id. The active
lanes are laid out as a table with a row for each *team*, a sub-group or a group, so that a scan is
one call of NumPy. None of these functions orders memory.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.divergence import blend
from simgpu.lanes.flow.uses import Uses
from simgpu.lanes.intrinsics.barriers import Barriers
from simgpu.lanes.sites import Cause, CheckSite, DType
from simgpu.lanes.values import rounding
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Indices, Lanes
from simgpu.lanes.values.taint import CLEAN, derived, plain, taint_of, tainted, where

_KIND = "barrier-divergence"
_BALLOT_WORDS = 4

ABSENT_LANE = Cause(
    "undefined-result",
    "takes a value with {name} from the index {value}, where no work-item makes the call",
    "keep the index inside the sub-group or group, whose last may be short, and make the call "
    "outside any branch that the source lane skips",
)


def _limit(dtype: DType, highest: bool) -> Any:
    if dtype.kind == "f":
        return np.inf if highest else -np.inf
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


class Operator(NamedTuple):
    function: np.ufunc
    identity: Callable[[DType], Any]


OPERATORS = {
    "add": Operator(np.add, lambda dtype: 0),
    "mul": Operator(np.multiply, lambda dtype: 1),
    "min": Operator(np.fmin, lambda dtype: _limit(dtype, True)),
    "max": Operator(np.fmax, lambda dtype: _limit(dtype, False)),
    "and": Operator(np.bitwise_and, lambda dtype: ~dtype.type(0)),
    "or": Operator(np.bitwise_or, lambda dtype: 0),
    "xor": Operator(np.bitwise_xor, lambda dtype: 0),
}
# Unlike the identities that the specification gives, these leave every float as it is.
_NEUTRAL: dict[np.ufunc, Any] = {np.add: -0.0, np.fmin: np.nan, np.fmax: np.nan}
_WORST = Operator(np.maximum, lambda dtype: 0)


class Reach(enum.Enum):
    """Whose values a work-item's result combines."""

    ALL = "reduce"
    INCLUSIVE = "scan_inclusive"
    EXCLUSIVE = "scan_exclusive"


class CollectiveSite(NamedTuple):
    """One call of a collective function."""

    check: CheckSite
    of_group: bool
    """The team is the work-group, and not the sub-group."""
    uniform: bool
    """The whole team must make the call."""
    absent: int = 0
    """This is the number of the site to blame for a value from a lane that is not there."""


class _Teams:
    """Some lanes as a table, with a row for each team that has any and a column for each rank."""

    def __init__(self, lanes: Lanes, width: int) -> None:
        shape = lanes.chunk.shape
        self.lanes, self.width = lanes, width
        per_group = -(-shape.group_size // width)
        within, self.ranks = np.divmod(lanes.offsets(shape.local), width)
        self.rows = lanes.groups * per_group + within
        teams: Indices = np.arange(shape.group_count * per_group)
        if not lanes.full:
            teams, self.rows = np.unique(self.rows, return_inverse=True)
        self.groups, within = np.divmod(teams, per_group)
        self.starts = within * width
        """This is the local id of each team's first work-item."""
        self.sizes = np.minimum(shape.group_size - self.starts, width)
        self.slots = self.rows * width + self.ranks
        self.positions = self.table(np.arange(lanes.count), -1)
        """This says where each member is among the lanes, and is -1 for one that is not."""

    def table(self, values: Value, filler: Any) -> Any:
        table = np.full((len(self.sizes), self.width), filler, values.dtype)
        table.ravel()[self.slots] = values
        return table

    @property
    def first_ranks(self) -> Indices:
        """For each lane, the rank of the first active lane of its team."""
        return np.asarray((self.positions >= 0).argmax(axis=1)[self.rows])

    def combined(self, values: Value, operator: Operator, reach: Reach, cluster: int = 0) -> Value:
        """Combine in the order of the ranks, within clusters of this size or else whole teams."""
        dtype, width = values.dtype, min(cluster or self.width, self.width)
        identity = operator.identity(dtype)
        filler = _NEUTRAL.get(operator.function, identity) if dtype.kind == "f" else identity
        table = self.table(values, filler).reshape(-1, width)
        scanned = operator.function.accumulate(table, axis=1, dtype=dtype)
        if reach is Reach.ALL:
            return scanned[:, -1][self.slots // width]
        if reach is Reach.INCLUSIVE:
            return scanned.ravel()[self.slots]
        first = self.ranks == self.first_ranks
        return np.where(first, dtype.type(identity), scanned.ravel()[self.slots - 1])


class Collectives:
    """The unit for the work-group and sub-group functions."""

    def __init__(
        self, findings: Findings, uses: Uses, barriers: Barriers, track_unspecified: bool
    ) -> None:
        self._findings, self._uses, self._barriers = findings, uses, barriers
        self._track_unspecified = track_unspecified
        self._last: _Teams | None = None

    def meet(self, lanes: Lanes, site: CollectiveSite, *arguments: Value) -> _Teams:
        """Check who makes a call, and that each team passes the same `arguments`."""
        chunk = lanes.chunk
        width = chunk.shape.group_size if site.of_group else chunk.grid.sub_group_size
        teams = self._last
        if teams is None or teams.lanes is not lanes or teams.width != width:
            teams = self._last = _Teams(lanes, width)
        if site.of_group:
            self._barriers.meet(lanes, site.check, *arguments)
            return teams
        if site.uniform and teams.sizes.sum() != lanes.count:
            self._report_absent(teams, site.check)
        for argument in arguments:
            self._uses.check(
                lanes, site.check, taint_of(argument), f"is passed to {site.check.name}"
            )
            if (values := plain(argument)).ndim:
                firsts = values[teams.positions[teams.rows, teams.first_ranks]]
                self._report_unequal(lanes, site.check, values != firsts)
        return teams

    def meet_for_block(
        self, lanes: Lanes, site: CollectiveSite, pointer: Value, alignment: int
    ) -> None:
        """Check a block read or write, for which no sub-group may be short."""
        teams, check = self.meet(lanes, site, pointer), site.check
        short = (teams.sizes < teams.width)[teams.rows]
        if culprit := self._findings.first("undefined-result", check, lanes, short):
            summary = (
                f"{culprit.item.in_group} calls {check.name} in a sub-group of only "
                f"{teams.sizes[teams.rows[culprit.position]]} work-items, not {teams.width}"
            )
            fix = "make the size of the group a multiple of the size of a sub-group"
            self._findings.add("undefined-result", check, culprit.item, summary, fix)
        misaligned = plain(pointer) % alignment != 0
        if culprit := self._findings.first("misaligned-access", check, lanes, misaligned):
            summary = f"{culprit.item} passes {check.name} an address that is no multiple of"
            fix = f"start each block at a multiple of {alignment} bytes"
            self._findings.add(
                "misaligned-access", check, culprit.item, f"{summary} {alignment}", fix
            )

    def combine(
        self, lanes: Lanes, site: CollectiveSite, x: Value, name: str, reach: Reach, cluster: int
    ) -> Value:
        """Return a reduction or a scan."""
        teams, values, operator = self.meet(lanes, site), plain(x), OPERATORS[name]

        def over(values: Value, operator: Operator) -> Value:
            return _fitted(teams.combined(values, operator, reach, cluster))

        result = over(values, operator)
        if (taint := taint_of(x)) is not CLEAN:
            result = derived(result, over(taint, _WORST))
        if cluster > teams.width:
            return tainted(result, taints.made_at(taints.UNDEFINED, site.absent))
        if not (self._track_unspecified and values.dtype.kind == "f" and name in ("add", "mul")):
            return result
        # A device may combine in any order.
        if name == "mul":
            return tainted(result, np.uint64(taints.UNSPECIFIED))
        bound = over(rounding.ulps(values, teams.width), operator)
        return tainted(result, taints.inexact(bound))

    def elect(self, lanes: Lanes, site: CollectiveSite) -> Value:
        teams = self.meet(lanes, site)
        return _fitted((teams.ranks == teams.first_ranks).astype(np.int32))

    def ballot(self, lanes: Lanes, site: CollectiveSite, predicate: Value) -> Values:
        """Return the four words that have a bit for each active lane with a true predicate."""
        teams = self.meet(lanes, site)
        bits = np.zeros((len(teams.sizes), 32 * _BALLOT_WORDS), np.bool_)
        bits[:, : teams.width] = teams.table(plain(predicate), False)
        words = np.packbits(bits, axis=1, bitorder="little").view(np.uint32)
        taint = taint_of(predicate)
        if taint is not CLEAN:
            taint = _fitted(teams.combined(taint, _WORST, Reach.ALL))
        return [derived(_fitted(column[teams.rows]), taint) for column in words.T]

    def broadcast(self, lanes: Lanes, site: CollectiveSite, rank: Value, *values: Value) -> Values:
        """Return the values of one work-item, on which the team must agree."""
        return self._from(self.meet(lanes, site, rank), site, rank, values)

    def broadcast_first(self, lanes: Lanes, site: CollectiveSite, *values: Value) -> Values:
        teams = self.meet(lanes, site)
        return self._from(teams, site, teams.first_ranks, values)

    def shuffle(self, lanes: Lanes, site: CollectiveSite, rank: Value, *values: Value) -> Values:
        """Return the values of the work-item that each names."""
        return self._from(self.meet(lanes, site), site, rank, values)

    def shuffle_two(
        self, lanes: Lanes, site: CollectiveSite, rank: Value, *values: Value
    ) -> Values:
        """Shuffle as if the second half of `values` belonged to a sub-group that follows."""
        teams, half = self.meet(lanes, site), len(values) // 2
        width = np.uint32(teams.width)
        lows = self._from(teams, site, rank, values[:half])
        highs = self._from(teams, site, rank - width, values[half:])
        return [blend(plain(rank) < width, *pair) for pair in zip(lows, highs, strict=True)]

    def _from(self, teams: _Teams, site: CollectiveSite, rank: Value, values: Values) -> Values:
        count, wanted = teams.lanes.count, plain(rank)
        inside = wanted < teams.width
        sources = teams.positions[teams.rows, (wanted * inside).astype(np.intp)]
        there, taint = inside & (sources >= 0), CLEAN
        if not there.all():
            shown = wanted.view(f"i{wanted.itemsize}")
            taint = _fitted(where(~there, taints.made_at(taints.UNDEFINED, site.absent, shown)))
        results = []
        for value in values:
            result = _fitted(np.broadcast_to(plain(value), count)[sources])
            if (own := taint_of(value)) is not CLEAN:
                result = tainted(result, _fitted(np.broadcast_to(own, count)[sources] * there))
            results.append(
                tainted(tainted(result, taint), taint_of(derived(plain(result), taint_of(rank))))
            )
        return results

    def _report_absent(self, teams: _Teams, site: CheckSite) -> None:
        present = teams.positions >= 0
        arrivals = present.sum(axis=1)
        partial = (arrivals < teams.sizes).nonzero()[0]
        if self._findings.repeats(_KIND, site, len(partial)):
            return
        row = partial[0]
        item = teams.lanes.chunk.member(
            teams.groups[row], teams.starts[row] + present[row].argmin()
        )
        summary = (
            f"only {arrivals[row]} of {teams.sizes[row]} work-items of a sub-group reach "
            f"this {site.name}; {item.in_group} does not"
        )
        fix = (
            "let the whole sub-group reach it, with a neutral value in the work-items that have "
            "none; only the shuffles, ballots and sub_group_non_uniform_* functions take fewer"
        )
        self._findings.add(_KIND, site, item, summary, fix)

    def _report_unequal(self, lanes: Lanes, site: CheckSite, among: Value) -> None:
        if culprit := self._findings.first(_KIND, site, lanes, among):
            who = culprit.item.in_group
            summary = f"{who} passes other arguments to this {site.name} than its sub-group"
            fix = "pass the same in the whole sub-group; only a shuffle takes an index for each"
            self._findings.add(_KIND, site, culprit.item, summary, fix)


def _fitted(values: Any) -> Value:
    """A single lane has scalars."""
    return values[0] if values.size == 1 and values.ndim else values
