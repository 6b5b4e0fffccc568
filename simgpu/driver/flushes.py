"""The optional check "flush": a driver need not start a command until its queue is flushed.

Most drivers start at once, so a program that waits or polls with no flush hangs only on the others.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.stream import Stream
from simgpu.errors import Finding, Site, caller_site, site_line

_POLLS = 3
"""A program may look at a status once or twice. With this many looks it is waiting."""


class _Dependency(NamedTuple):
    """The command with the number `serial` waits for `on`, which is in another queue."""

    serial: int
    site: Site
    on: Command


class Flushes:
    """What was flushed in one context. Every method needs the stream's lock."""

    def __init__(self, stream: Stream, report: Callable[[Finding], object]) -> None:
        self._stream = stream
        self._report = report
        self._flushed: dict[CommandQueue, int] = {}
        self._dependencies: dict[CommandQueue, deque[_Dependency]] = {}
        self._polls: Counter[Command] = Counter()

    def flush(self, queue: CommandQueue) -> None:
        self._flushed[queue] = self._stream.serial

    def _is_stuck(self, command: Command) -> bool:
        unflushed = command.serial > self._flushed.get(command.queue, 0)
        is_user_event = command.queue.handle is None
        return unflushed and not is_user_event and not self._stream.backend.finished(command.handle)

    def enqueued(self, command: Command, after: Sequence[Command]) -> None:
        for other in after:
            if other.queue is not command.queue:
                dependency = _Dependency(command.serial, caller_site(), other)
                self._dependencies.setdefault(command.queue, deque()).append(dependency)

    def waits(self, until: Iterable[tuple[CommandQueue, int]]) -> None:
        """The host waits for queues up to some serial numbers. That flushes those queues only."""
        pending = list(until)
        for queue, _ in pending:
            self.flush(queue)
        while pending:
            queue, serial = pending.pop()
            dependencies = self._dependencies.get(queue, deque())
            while dependencies and dependencies[0].serial <= serial:
                _, site, other = dependencies.popleft()
                if self._is_stuck(other):
                    details = (site_line("the event is used", site),)
                    self._missing(other, "waits, by way of another queue, for", details)
                pending.append((other.queue, other.serial))

    def holds_back(self, command: Command) -> bool:
        """The host asks for a command's status. Say whether it is to stay queued."""
        if not self._is_stuck(command):
            self._polls.pop(command, None)
            return False
        self._polls[command] += 1
        if self._polls[command] >= _POLLS:
            self._missing(command, "polls", ())
        return True

    def _missing(self, command: Command, verb: str, details: tuple[str, ...]) -> None:
        site, name = caller_site(), command.queue.name
        summary = f'the host {verb} a command in queue "{name}", which was never flushed'
        fix = f'flush queue "{name}" after the command; a driver need not start it until then'
        details = (site_line("waits", site), *details)
        self._report(Finding("api-misuse", summary, details, fix, site, cause="flush"))
        self.flush(command.queue)
