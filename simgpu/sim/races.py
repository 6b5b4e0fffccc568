"""Finds unordered commands that touch the same bytes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from simgpu.errors import Site
from simgpu.sim.extents import Extent, ExtentIndex
from simgpu.sim.ordering import Command, SimQueue

_MAX_RIVALS = 8
_FEW_QUEUES = 16


class Touch(NamedTuple):
    command: Command
    extent: Extent
    writes: bool


class Race(NamedTuple):
    other: Touch
    first_byte: int
    last_byte: int


class _Kind:
    """The reads of one memory, or its writes."""

    def __init__(self) -> None:
        self.index: ExtentIndex[Touch] = ExtentIndex()
        self._newest: dict[SimQueue, int] = {}
        """For each queue, a position that no touch in the index comes after."""
        self._past_all: set[SimQueue] = set()
        """In-order queues that have run a command which comes after every touch in the index."""

    def add(self, touch: Touch) -> None:
        command, extent, _ = touch
        self._past_all.clear()
        self._newest[command.queue] = max(command.position, self._newest.get(command.queue, 0))
        self.index.add((command.chain, extent.key()), extent, touch)

    def concerning(self, touch: Touch) -> list[tuple[Hashable, Touch]]:
        """Return at least those that `touch` races with, and most of those that it replaces.

        If it comes after all of them it races with none, however many it overlaps. One that is
        left though it could go can only add a true race.
        """
        if not self._newest:
            return []
        command, extent, writes = touch
        few = len(self._newest) <= _FEW_QUEUES
        if command.queue in self._past_all or (few and self._all_precede(command)):
            return self.index.likely_inside(extent) if writes else []
        near = self.index.near(extent)
        # With many queues, the question is asked only where it costs no more than the look-up did.
        affordable = not few and len(near) >= len(self._newest)
        if affordable and command.queue.in_order and self._all_precede(command):
            self._past_all.add(command.queue)
        return near

    def _all_precede(self, command: Command) -> bool:
        return all(map(command.comes_after, self._newest, self._newest.values()))

    def sweep(self, oldest_pending: int) -> None:
        """Forget what is ordered before every command that is yet to run."""
        for key, old in list(self.index):
            if old.command.was_known_at(oldest_pending):
                self.index.pop(key)
        self._newest = {old.command.queue: self._newest[old.command.queue] for _, old in self.index}


class Touches:
    """What was done to one memory, as far as a later command could race with it.

    Commands are added as they run, which is in an order that happens-before allows. So a touch
    can go once a write that it precedes covers it: what races with it races with that write.

    Of the touches from one line that race with one command, only a few are kept. That line has its
    finding by then, and every turn of a racy loop would else meet all the earlier ones.
    """

    def __init__(self) -> None:
        self._reads, self._writes = _Kind(), _Kind()
        self._sweep_at = 16

    def __len__(self) -> int:
        return len(self._reads.index) + len(self._writes.index)

    def add(self, touch: Touch, oldest_pending: int) -> list[Race]:
        command, extent, writes = touch
        races = []
        rivals: dict[Site, int] = {}
        for kind in (self._writes, self._reads) if writes else (self._writes,):
            for key, old in reversed(kind.concerning(touch)):
                ordered = old.command is command or old.command.precedes(command)
                if not ordered and (shared := extent.shared(old.extent)):
                    races.append(Race(old, *shared))
                    count = rivals[old.command.site] = rivals.get(old.command.site, 0) + 1
                    if count > _MAX_RIVALS:
                        kind.index.pop(key)
                # A line that races with itself in a loop would add a touch on every turn.
                replaced = ordered or old.command.site == command.site
                if writes and replaced and extent.covers(old.extent):
                    kind.index.pop(key)
        (self._writes if writes else self._reads).add(touch)
        if len(self) > self._sweep_at:
            self._reads.sweep(oldest_pending)
            self._writes.sweep(oldest_pending)
            self._sweep_at = 2 * len(self) + 16
        return sorted(races, key=lambda race: race.other.command.number)
