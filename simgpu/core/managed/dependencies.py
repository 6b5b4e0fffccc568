"""Which commands last touched each part of one memory, so that later ones can wait for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from simgpu.core.stream.commands import CommandQueue, Event
from simgpu.region import Box, contains, hull, overlaps

_MAX_ACCESSES = 64


class Access(NamedTuple):
    box: Box
    writes: bool
    event: Event


class History(list[Access]):
    """Accesses that no later one has made redundant, oldest first."""

    __slots__ = ()

    def conflicts(self, box: Box, writes: bool, queue: CommandQueue | None) -> list[Event]:
        """Return what an access from `queue`, or from the host, has to wait for."""
        implied = queue if queue is not None and queue.in_order else None
        return [
            event
            for other, wrote, event in self
            if event._queue is not implied and (writes or wrote) and overlaps(box, other)
        ]

    def record(self, box: Box, writes: bool, event: Event) -> None:
        """Add an access that waits for its `conflicts`."""
        queue = event._queue if event._queue.in_order else None
        self[:] = [
            old
            for old in self
            if not (
                (writes or (old.event._queue is queue and not old.writes))
                and contains(box, old.box)
            )
        ]
        self.append(Access(box, writes, event))
        if len(self) > _MAX_ACCESSES:
            self._shorten()

    def last_writer(self, box: Box) -> CommandQueue | None:
        writers = (old for old in reversed(self) if old.writes and overlaps(box, old.box))
        return next((old.event._queue for old in writers), None)

    def _shorten(self) -> None:
        """Forget what is over, and let one access stand for each queue's older ones."""
        commands = self[0].event._commands
        pending = [old for old in self if not commands.backend.finished(old.event._handle)]
        recent = pending[-_MAX_ACCESSES // 2 :]
        groups: dict[tuple[CommandQueue, bool], list[Access]] = {}
        for old in pending[: len(pending) - len(recent)]:
            groups.setdefault((old.event._queue, old.writes), []).append(old)
        merged = []
        for (queue, writes), group in groups.items():
            events = latest(old.event for old in group)
            event = events[0] if len(events) == 1 else commands.marker(queue, events)
            merged.append(Access(hull([old.box for old in group]), writes, event))
        self[:] = merged + recent


def latest(events: Iterable[Event]) -> Sequence[Event]:
    """Drop the events that a later one on the same in-order queue implies."""
    kept: dict[object, Event] = {}
    for event in events:
        key = event._queue if event._queue.in_order else event
        if key not in kept or kept[key]._serial < event._serial:
            kept[key] = event
    return list(kept.values())
