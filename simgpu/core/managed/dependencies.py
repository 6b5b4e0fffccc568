"""Which commands last touched each part of one memory, so that later ones can wait for them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from simgpu.core.stream.commands import Command, CommandQueue, latest
from simgpu.core.stream.stream import Stream
from simgpu.region import Box, contains, hull, overlaps

_MAX_ACCESSES = 64

Access = tuple[Box, bool, Command]
"""A box, whether the command writes it, and the command."""


class History:
    """The accesses to one memory that a later one may have to wait for, oldest first."""

    __slots__ = ("_accesses", "_everything", "_stream", "sole_queue")

    def __init__(self, stream: Stream, everything: Box, pending: Sequence[Command] = ()) -> None:
        """`pending` is what the memory's last owner left running."""
        self._stream = stream
        self._everything = everything
        self._accesses: list[Access] = []
        self.sole_queue: CommandQueue | None = None
        """The in-order queue that has all the accesses, if one does. It need wait for none."""
        for command in pending:
            self._accesses.append((everything, True, command))
        if len(pending) == 1 and pending[0].queue.in_order:
            self.sole_queue = pending[0].queue

    def conflicts(self, box: Box, writes: bool, queue: CommandQueue | None) -> list[Command]:
        """Return what an access from `queue`, or from the host, has to wait for."""
        if not self._accesses or (queue is not None and queue is self.sole_queue):
            return []
        implied = queue if queue is not None and queue.in_order else None
        return latest(
            command
            for other, wrote, command in self._accesses
            if command.queue is not implied and (writes or wrote) and overlaps(box, other)
        )

    def record(self, box: Box, writes: bool, command: Command) -> None:
        """Add an access that waits for its `conflicts`."""
        accesses, queue = self._accesses, command.queue
        if not accesses or (writes and box == self._everything):
            self.sole_queue = queue if queue.in_order else None
            self._accesses = [(box, writes, command)]
            return
        if queue is not self.sole_queue:
            self.sole_queue = None
            own = queue if queue.in_order else None
            accesses = [
                (other, wrote, old)
                for other, wrote, old in accesses
                if not ((writes or (old.queue is own and not wrote)) and contains(box, other))
            ]
            self._accesses = accesses = [*accesses, (box, writes, command)]
            if all(old.queue is own for _, _, old in accesses):
                self.sole_queue = own
        elif accesses[-1][0] is box and accesses[-1][1] is writes:
            accesses[-1] = (box, writes, command)
            return
        else:  # looking for the accesses that this one replaces can wait until there are many
            accesses.append((box, writes, command))
        if len(accesses) > _MAX_ACCESSES:
            self._shorten()

    def commands(self) -> Sequence[Command]:
        """Return commands that cover every access."""
        if self.sole_queue is not None and self._accesses:
            return (self._accesses[-1][2],)
        return latest(command for _, _, command in self._accesses)

    def last_writer(self, box: Box) -> CommandQueue | None:
        for other, wrote, command in reversed(self._accesses):
            if wrote and overlaps(box, other):
                return command.queue
        return None

    def _shorten(self) -> None:
        """Forget what is replaced or over, and let a few accesses stand for all the older ones."""
        distinct: dict[Hashable, Access] = {}
        for access in reversed(self._accesses):
            box, writes, command = access
            line = command.queue if command.queue.in_order else command
            distinct.setdefault((box, writes, line), access)
        accesses = list(distinct.values())[::-1]
        keep = _MAX_ACCESSES // 2
        if len(accesses) > keep:
            accesses = [access for access in accesses if self._stream.unfinished(access[2:])]
        older, recent = accesses[:-keep], accesses[-keep:]
        groups: dict[tuple[CommandQueue | None, bool], list[Access]] = {}
        apart = len({command.queue for _, _, command in older}) <= keep // 4
        for access in older:
            groups.setdefault((access[2].queue if apart else None, access[1]), []).append(access)
        self._accesses = [self._merged(group) for group in groups.values()] + recent

    def _merged(self, group: list[Access]) -> Access:
        boxes, writes, commands = zip(*group, strict=True)
        return hull(boxes), writes[0], self._stream.join(latest(commands))
