"""The public `Event`, and the user's `after=`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from simgpu.core.handle import PublicHandle, record_of
from simgpu.core.stream.commands import Command
from simgpu.core.stream.stream import Stream
from simgpu.core.validate import integers
from simgpu.errors import ArgumentError
from simgpu.insight.counters import Counters
from simgpu.insight.steps import Steps
from simgpu.report import kernel_page


class Event(PublicHandle[Command]):
    """A command that was enqueued."""

    __slots__ = ("_stream",)

    def __init__(self, stream: Stream, command: Command) -> None:
        self._stream = stream
        self._record = command
        if stream.write_log is not None:
            stream.write_log.name(command.principal, self)

    def wait(self) -> None:
        """Block until the command is over, and raise what was found on the way."""
        self._stream.wait([self._record])
        self._check_result()

    @property
    def done(self) -> bool:
        """Whether the command is over. A true answer counts as a wait."""
        if over := self._stream.poll(self._record):
            self._check_result()
        return over

    def _check_result(self) -> None:
        if (integrity := self._stream.backend.integrity) is not None:
            integrity.check_result(self._record.principal)

    @property
    def duration(self) -> float:
        """The seconds that the command took on the device. Reading it waits for the command."""
        if not self._stream.timing:
            raise ArgumentError(
                "commands have no duration in a Context(timing=False); leave that argument out"
            )
        self.wait()
        start, end = self._stream.backend.times(self._record.principal)
        return end - start

    @property
    def counters(self) -> Counters:
        """What a launch did, in a `Context(counters=True)`. Reading it waits for the launch."""
        inspection = self._stream.inspection("event.counters")
        self.wait()
        return inspection.counters(self._record.principal)

    def steps(self, work_item: int | Sequence[int]) -> Steps:
        """Replay a launch of a `Context(record=True)`, for the work-item with this global id.

        A launch that was stopped has steps too, up to where it stood.
        """
        inspection = self._stream.inspection("event.steps()")
        ids = integers(work_item, "the work-item")
        self._stream.wait([self._record])
        steps = inspection.steps(self._record.principal, ids)
        steps.page = self._repr_html_
        return steps

    def _repr_html_(self, run: Steps | None = None) -> str | None:
        """Return the kernel's page. It runs what is pending, which unlike a wait orders nothing."""
        stream = self._stream
        inspection, integrity = stream.backend.inspection, stream.backend.integrity
        if inspection is None or not inspection.on:
            return None
        if integrity is not None and not stream.closed:
            integrity.run_pending()
        overview = inspection.overview(self._record.principal, run)
        if overview is None:
            return None
        overview = overview.with_only(stream.findings.all())
        return kernel_page.to_notebook(overview, steps_first=run is not None)

    def __repr__(self) -> str:
        return f"<simgpu.Event {self._record.serial} on queue {self._record.queue.name!r}>"


After = Event | Iterable[Event]


def commands_from(stream: Stream, after: Any) -> list[Command]:
    """Check the user's `after=`."""
    try:
        events = iter(() if after is None else after)
    except TypeError:
        events = iter((after,))
    commands = []
    for event in events:
        if not isinstance(event, Event):
            raise ArgumentError(
                f"after= takes events, as in after=[event], not {type(event).__name__}"
            )
        commands.append(record_of(event))
        if commands[-1].queue.backend is not stream.backend:
            raise ArgumentError("after= has an event of another context; wait() for it instead")
    return commands
