"""Happens-before, as vector clocks whose size does not grow with the number of commands.

A *chain* is a run of commands that are ordered one after the other. An in-order queue is one
chain. An out-of-order queue is cut into as few as its events allow, and has a further entry in
a clock for "all of its commands up to here". The host's own clock is spread over the chains.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from simgpu.errors import Site

if TYPE_CHECKING:
    from simgpu.sim.faults import Failure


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


Clock = dict[Chain, int]


class SimQueue:
    def __init__(self, device: int, in_order: bool, name: str) -> None:
        self.device = device
        self.in_order = in_order
        self.name = name
        self.all = Chain(self, 1)
        self.gate: Command | None = None
        """What every new command waits for: the last one if in order, else the last barrier."""
        self.pending: dict[Command, None] = {}
        self.outside: Clock = {}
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
        "label",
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
        self.site = site
        self.serial = serial
        self.number = self.moment = number
        """`moment` is when the host last had a say in it: its enqueue, or a user event's end."""
        queue.all.last += 1
        self.position = queue.all.last
        self.chain = queue.all
        self.clock: Clock = {}
        self.work: Callable[[Command], None] | None = None
        self.cost: Any = None
        self.host_bytes = 0
        self.blockers = 0
        self.followers: list[Command] = []
        self.slot = -1
        self.done = False
        self.causes: frozenset[Failure] = frozenset()
        """The failures that keep it from running."""
        self.start = self.end = 0.0

    @property
    def kernel(self) -> str | None:
        """The name of the kernel that it launches."""
        return self.label[8:-1] if self.label.startswith("kernel `") else None

    def is_in(self, clock: Clock) -> bool:
        return max(clock.get(self.chain, 0), clock.get(self.queue.all, 0)) >= self.position

    def was_known_at(self, moment: int) -> bool:
        return max(self.chain.known_at(moment), self.queue.all.known_at(moment)) >= self.position

    @property
    def known(self) -> bool:
        """Whether a wait has covered it."""
        return self.chain.known >= self.position or self.queue.all.known >= self.position

    def precedes(self, other: Command) -> bool:
        return self.is_in(other.clock) or self.was_known_at(other.moment)

    def follow(self, earlier: Iterable[Command], *, whole_queue: bool) -> None:
        """Set the clock, given all that the command waits for directly."""
        queue = self.queue
        clock = merged(command.clock for command in earlier)
        if whole_queue and not queue.in_order:
            clock = merged([clock, queue.outside, {queue.all: self.position - 1}])
        if not queue.in_order:
            outside = {chain: n for chain, n in clock.items() if chain.queue is not queue}
            if outside:
                queue.outside = _compact(merged([queue.outside, outside]))
            open_ends = (
                chain
                for chain, position in clock.items()
                if chain.queue is queue and chain is not queue.all and position == chain.last
            )
            self.chain = next(open_ends, None) or Chain(queue, self.position)
            self.chain.last = self.position
            clock = _compact(clock)
        elif len(clock) > 4:
            clock = _compact(clock)
        clock[self.chain] = self.position
        self.clock = clock


def merged(clocks: Iterable[Clock]) -> Clock:
    """Join clocks, leaving out what the host knows already."""
    result: Clock = {}
    for clock in clocks:
        for chain, position in clock.items():
            if position > chain.known and position > result.get(chain, 0):
                result[chain] = position
    return result


def _compact(clock: Clock) -> Clock:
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


def describe(commands: list[tuple[str, Command]], several_devices: bool) -> tuple[str, ...]:
    """Return aligned lines that say what each command did, on which queue, from which line."""
    rows = []
    for verb, command in commands:
        device = f" of device {command.queue.device}" if several_devices else ""
        what = f'{command.label} on queue "{command.queue.name}"{device}'
        rows.append((verb, what, str(command.site), command.site.text))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return tuple(
        f"{verb:{widths[0]}}  {what:{widths[1]}}   {site:{widths[2]}}   {text}".strip()
        for verb, what, site, text in rows
    )
