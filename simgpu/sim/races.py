"""Finds unordered commands that touch the same bytes."""

from __future__ import annotations

from typing import NamedTuple

from simgpu.errors import Site
from simgpu.sim.extents import Extent, ExtentIndex
from simgpu.sim.ordering import Command

_MAX_RIVALS = 8


class Touch(NamedTuple):
    command: Command
    extent: Extent
    writes: bool


class Race(NamedTuple):
    other: Touch
    first_byte: int
    last_byte: int


class Touches:
    """What was done to one memory, as far as a later command could race with it.

    Commands are added as they run, which is in an order that happens-before allows. So a touch
    can go once a write that it precedes covers it: what races with it races with that write.

    Of the touches from one line that race with one command, only a few are kept. That line has its
    finding by then, and every turn of a racy loop would else meet all the earlier ones.
    """

    def __init__(self) -> None:
        self._reads: ExtentIndex[Touch] = ExtentIndex()
        self._writes: ExtentIndex[Touch] = ExtentIndex()
        self._sweep_at = 16

    def __len__(self) -> int:
        return len(self._reads) + len(self._writes)

    def add(self, touch: Touch, oldest_pending: int) -> list[Race]:
        command, extent, writes = touch
        races = []
        rivals: dict[Site, int] = {}
        for index in (self._writes, self._reads) if writes else (self._writes,):
            for key, old in reversed(index.near(extent)):
                ordered = old.command is command or old.command.precedes(command)
                if not ordered and (shared := extent.shared(old.extent)):
                    races.append(Race(old, *shared))
                    count = rivals[old.command.site] = rivals.get(old.command.site, 0) + 1
                    if count > _MAX_RIVALS:
                        index.pop(key)
                # A line that races with itself in a loop would add a touch on every turn.
                replaced = ordered or old.command.site == command.site
                if writes and replaced and extent.covers(old.extent):
                    index.pop(key)
        (self._writes if writes else self._reads).add((command.chain, extent.key()), extent, touch)
        if len(self) > self._sweep_at:
            self._sweep(oldest_pending)
        return sorted(races, key=lambda race: race.other.command.number)

    def _sweep(self, oldest_pending: int) -> None:
        """Forget what is ordered before every command that is yet to run."""
        for index in (self._reads, self._writes):
            for key, old in list(index):
                if old.command.was_known_at(oldest_pending):
                    index.pop(key)
        self._sweep_at = 2 * len(self) + 16
