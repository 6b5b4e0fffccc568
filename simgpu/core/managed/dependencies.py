"""Which commands last touched each part of one memory, so that later ones can wait for them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from simgpu.core.stream.commands import Command, CommandQueue, latest
from simgpu.core.stream.stream import Stream
from simgpu.region import Box, contains, hull, overlaps

_MAX_ACCESSES = 64

_Access = tuple[Box, bool, Command]
"""A box, whether the command writes it, and the command."""


class History:
    """The accesses to one memory that a later one may have to wait for.

    The newest is kept apart from the list of the others, since a loop replaces it on every turn.
    """

    __slots__ = ("_box", "_command", "_everything", "_older", "_stream", "_writes", "sole_queue")

    def __init__(self, stream: Stream, everything: Box, pending: Sequence[Command] = ()) -> None:
        """`pending` is what the memory's last owner left running."""
        self._stream = stream
        self._box = self._everything = everything
        self._writes = True
        self._command = pending[-1] if pending else None
        self._older: Sequence[_Access] = ()
        self.sole_queue: CommandQueue | None = None
        """The in-order queue that has all the accesses, if one does. It need wait for none."""
        if len(pending) > 1:
            self._older = [(everything, True, command) for command in pending[:-1]]
        elif pending and pending[0].queue.in_order:
            self.sole_queue = pending[0].queue

    def _accesses(self) -> list[_Access]:
        """Return them all, oldest first."""
        if self._command is None:
            return []
        return [*self._older, (self._box, self._writes, self._command)]

    def conflicts(self, box: Box, writes: bool, queue: CommandQueue | None) -> list[Command]:
        """Return what an access from `queue`, or from the host, has to wait for."""
        if self._command is None or (queue is not None and queue is self.sole_queue):
            return []
        implied = queue if queue is not None and queue.in_order else None
        found = [
            command
            for other, wrote, command in self._accesses()
            if command.queue is not implied and (writes or wrote) and overlaps(box, other)
        ]
        return latest(found) if len(found) > 1 else found

    def record(self, box: Box, writes: bool, command: Command) -> None:
        """Add an access that waits for its `conflicts`."""
        queue = command.queue
        if box is self._box and writes is self._writes and queue is self.sole_queue:
            self._command = command
            return
        own = queue if queue.in_order else None
        older: Sequence[_Access]
        if self._command is None or (writes and box == self._everything):
            older = ()
        elif queue is self.sole_queue:  # finding what this replaces can wait until there are many
            older = [*self._older, (self._box, self._writes, self._command)]
        else:
            older = [
                (other, wrote, old)
                for other, wrote, old in self._accesses()
                if not ((writes or (old.queue is own and not wrote)) and contains(box, other))
            ]
            if any(old.queue is not own for _, _, old in older):
                own = None
        self.sole_queue, self._older = own, older
        self._box, self._writes, self._command = box, writes, command
        if len(older) >= _MAX_ACCESSES:
            self._older = self._shortened(older)

    def commands(self) -> Sequence[Command]:
        """Return commands that cover every access."""
        if self.sole_queue is not None and self._command is not None:
            return (self._command,)
        return latest(command for _, _, command in self._accesses())

    def last_writer(self, box: Box) -> CommandQueue | None:
        for other, wrote, command in reversed(self._accesses()):
            if wrote and overlaps(box, other):
                return command.queue
        return None

    def _shortened(self, accesses: Sequence[_Access]) -> list[_Access]:
        """Forget what is replaced or over, and let a few accesses stand for all the older ones."""
        distinct: dict[Hashable, _Access] = {}
        for access in reversed(accesses):
            box, writes, command = access
            line = command.queue if command.queue.in_order else command
            distinct.setdefault((box, writes, line), access)
        kept, half = list(distinct.values())[::-1], _MAX_ACCESSES // 2
        if len(kept) > half:
            kept = [access for access in kept if self._stream.unfinished(access[2:])]
        older, recent = kept[:-half], kept[-half:]
        groups: dict[tuple[CommandQueue | None, bool], list[_Access]] = {}
        apart = len({command.queue for _, _, command in older}) <= half // 4
        for access in older:
            groups.setdefault((access[2].queue if apart else None, access[1]), []).append(access)
        return [self._merged(group) for group in groups.values()] + recent

    def _merged(self, group: list[_Access]) -> _Access:
        boxes, writes, commands = zip(*group, strict=True)
        return hull(boxes), writes[0], self._stream.join(latest(commands))
