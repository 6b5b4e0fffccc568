"""Happens-before, as vector clocks whose size does not grow with the number of commands.

A *chain* is a run of commands that are ordered one after the other. An in-order queue is one
chain. An out-of-order queue is cut into as few as its events allow, and has a further entry in
a clock for "all of its commands up to here". The host's own clock is spread over the chains.

A program with thousands of queues has as many chains. So a clock keeps only its recent entries for
itself, and shares the rest with other clocks as layers, which merge as those of an LSM tree do.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from simgpu.errors import Site

_MAX_RECENT = 32
_MAX_LAYERS = 16


class Chain:
    """Its commands go by their position in their queue, counted from 1."""

    __slots__ = ("_before", "first", "known", "last", "queue")

    def __init__(self, queue: SimQueue, first: int) -> None:
        self.queue = queue
        self.first = first
        self.last = 0
        self.known = 0
        """The host has waited for the commands up to this position."""
        self._before: list[tuple[int, int]] = []

    def learn(self, position: int, moment: int, oldest_pending: int | None) -> None:
        """Advance `known`. That orders nothing for the commands that are still pending."""
        if position > self.known:
            if oldest_pending is None:
                self._before.clear()
            else:
                del self._before[: bisect.bisect_left(self._before, (oldest_pending, 0))]
                self._before.append((moment, self.known))
            self.known = position

    def known_at(self, moment: int) -> int:
        if not self._before or self._before[-1][0] < moment:
            return self.known
        return self._before[bisect.bisect_left(self._before, (moment, 0))][1]


_Entries = dict[Chain, int]


@dataclass(eq=False, slots=True)
class _Layer:
    entries: _Entries
    known: bool = False
    """The host has waited for all of it."""


class Clock:
    """A position for each chain. It does not change once a command has it."""

    __slots__ = ("layers", "recent")

    def __init__(self, recent: _Entries | None = None, layers: tuple[_Layer, ...] = ()) -> None:
        self.recent = recent or {}
        self.layers = layers

    def __bool__(self) -> bool:
        return bool(self.recent or self.layers)

    def reaches(self, chain: Chain, position: int) -> bool:
        if self.recent.get(chain, 0) >= position:
            return True
        return any(layer.entries.get(chain, 0) >= position for layer in self.layers)

    def _unknown(self) -> list[_Entries]:
        return [self.recent, *(layer.entries for layer in self.layers if not layer.known)]

    def queues(self) -> list[SimQueue]:
        """Return at least the queues of which it covers commands that the host has yet to."""
        return list(dict.fromkeys(chain.queue for part in self._unknown() for chain in part))

    def learn(self, moment: int, oldest_pending: int | None) -> None:
        """Take note that the host has waited for all of it."""
        for part in self._unknown():
            for chain, position in part.items():
                chain.learn(position, moment, oldest_pending)
        for layer in self.layers:
            layer.known = True

    def shortened(self) -> Clock:
        """Return an equal clock with few entries of its own."""
        recent = _compact(self.recent)
        if len(recent) <= _MAX_RECENT and len(self.layers) <= _MAX_LAYERS:
            return Clock(recent, self.layers)
        layers = sorted((*self.layers, _Layer(recent)), key=lambda layer: -len(layer.entries))
        while len(layers) > _MAX_LAYERS // 2 or (
            len(layers) > 1 and len(layers[-2].entries) < 2 * len(layers[-1].entries)
        ):
            layers[-2:] = [_Layer(_joined(layer.entries for layer in layers[-2:]))]
        return Clock({}, tuple(layers))


@dataclass(eq=False)
class Failure:
    """It fails every command that waits for `command`, until it is forgiven."""

    command: Command
    reason: str
    raised: bool = False
    forgiven: bool = False


def active(causes: Iterable[Failure]) -> frozenset[Failure]:
    return frozenset(failure for failure in causes if not failure.forgiven)


class SimQueue:
    def __init__(self, device: int, in_order: bool, name: str) -> None:
        self.device = device
        self.in_order = in_order
        self.name = name
        self.all = Chain(self, 1)
        self.gate: Command | None = None
        """What every new command waits for: the last one if in order, else the last barrier."""
        self.pending: dict[Command, None] = {}
        self.outside = Clock()
        """If out of order: everything on other queues that some command here waits for."""
        self.causes: frozenset[Failure] = frozenset()
        self.end = 0.0


class Command:
    """A command, which is also its own event."""

    __slots__ = (
        "blockers",
        "causes",
        "chain",
        "clock",
        "cost",
        "done",
        "end",
        "followers",
        "host_bytes",
        "incomplete",
        "inspected",
        "kernel",
        "label",
        "launch",
        "moment",
        "number",
        "position",
        "queue",
        "serial",
        "site",
        "slot",
        "start",
        "work",
    )

    def __init__(self, queue: SimQueue, label: str, site: Site, serial: int, number: int) -> None:
        self.queue = queue
        self.label = label
        self.kernel: str | None = None
        """The name of the kernel that it launches."""
        self.launch: tuple[int, tuple[Site, ...]] | None = None
        """Which launch of that kernel it is, and the user's own lines that led to `site`."""
        self.site = site
        self.serial = serial
        self.number = self.moment = number
        """`moment` is when the host last had a say in it: its enqueue, or a user event's end."""
        self.position = queue.all.last + 1
        self.chain = queue.all
        self.clock = Clock()
        self.work: Callable[[Command], None] | None = None
        self.cost: Any = None
        self.host_bytes = 0
        self.blockers: dict[Command, None] = {}
        self.followers: dict[Command, None] = {}
        self.slot: int | None = None
        """Its place among the commands that are ready to run."""
        self.incomplete = ""
        """Why its result is lost, if it is."""
        self.inspected: Any = None
        """What the inspector keeps of it."""
        self.done = False
        self.causes: frozenset[Failure] = frozenset()
        """The failures that keep it from running."""
        self.start = self.end = 0.0

    def is_in(self, clock: Clock) -> bool:
        position = self.position
        return clock.reaches(self.chain, position) or clock.reaches(self.queue.all, position)

    def was_known_at(self, moment: int) -> bool:
        return max(self.chain.known_at(moment), self.queue.all.known_at(moment)) >= self.position

    @property
    def known(self) -> bool:
        """Whether a wait has covered it."""
        return self.chain.known >= self.position or self.queue.all.known >= self.position

    def precedes(self, other: Command) -> bool:
        return self.is_in(other.clock) or self.was_known_at(other.moment)

    def comes_after(self, queue: SimQueue, position: int) -> bool:
        """Say whether it is, or follows, all of `queue` up to there. A False may be wrong."""
        chain = queue.all
        return self.clock.reaches(chain, position) or chain.known_at(self.moment) >= position

    def follow(self, earlier: Iterable[Command], *, whole_queue: bool) -> None:
        """Set the clock, given all that the command waits for directly."""
        queue = self.queue
        clock = merged(command.clock for command in earlier)
        if not queue.in_order:
            if whole_queue:
                clock = merged([clock, queue.outside, Clock({queue.all: self.position - 1})])
            outside = {chain: n for chain, n in clock.recent.items() if chain.queue is not queue}
            if outside or clock.layers:
                queue.outside = merged([queue.outside, Clock(outside, clock.layers)]).shortened()
            open_ends = (
                chain
                for chain, position in clock.recent.items()
                if chain.queue is queue and chain is not queue.all and position == chain.last
            )
            self.chain = next(open_ends, None) or Chain(queue, self.position)
        if not queue.in_order or len(clock.recent) > 4 or clock.layers:
            clock = clock.shortened()
        clock.recent[self.chain] = self.chain.last = queue.all.last = self.position
        self.clock = clock


def _joined(parts: Iterable[_Entries]) -> _Entries:
    result: _Entries = {}
    for part in parts:
        for chain, position in part.items():
            if position > chain.known and position > result.get(chain, 0):
                result[chain] = position
    return result


def merged(clocks: Iterable[Clock]) -> Clock:
    """Join clocks, leaving out what the host knows already."""
    clocks = list(clocks)
    layers = {layer: None for clock in clocks for layer in clock.layers if not layer.known}
    return Clock(_joined([clock.recent for clock in clocks]), tuple(layers))


def _compact(clock: _Entries) -> _Entries:
    """Replace the entries that make up the start of an out-of-order queue by one."""
    members: dict[SimQueue, set[int]] = {}
    for chain, position in clock.items():
        if chain is not chain.queue.all:
            members.setdefault(chain.queue, set()).update((chain.first, position))
    for queue, positions in members.items():
        prefix = max(clock.get(queue.all, 0), queue.all.known)
        while prefix + 1 in positions:
            prefix += 1
        if prefix:
            clock[queue.all] = prefix
    return {
        chain: position
        for chain, position in clock.items()
        if chain is chain.queue.all or position > clock.get(chain.queue.all, 0)
    }
