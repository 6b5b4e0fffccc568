"""Events: of commands, of copies that hold a host array, and those that the host completes."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl.calls import Finalized, entry, idle_seconds, when_safe
from simgpu.compat.pyopencl.context import Context
from simgpu.compat.pyopencl.errors import Refusal, expect
from simgpu.compat.pyopencl.objects import Addressed, answer
from simgpu.compat.pyopencl.session import Session
from simgpu.core.stream import commands
from simgpu.sim.scheduler import MAX_BACKLOG

if TYPE_CHECKING:
    from simgpu.compat.pyopencl.queues import CommandQueue

_status = cl.command_execution_status
_CALLBACK_TICK = 0.005
_CALLBACK_PATIENCE = 0.25
"""A program that makes no call for this many seconds is taken to be waiting for its callback."""


def _status_of(session: Session, event: commands.Command) -> int:
    """Advance the simulator by a step. Learning that a command is over counts as a wait."""
    if not session.backend.finished(event.handle) and not session.commands.poll(event):
        return _status.SUBMITTED
    if session.failed(event):
        return cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
    return _status.COMPLETE


def _call_back(
    session: Session, event: commands.Command, callback: Callable[[int], object]
) -> None:
    """Leave the waiting to the program where it does any: a wait of ours could hide a race."""

    def advance() -> None:
        any(session.commands.poll(event) for _ in range(MAX_BACKLOG))

    while not session.backend.finished(event.handle):
        if session.commands.closed:
            return
        time.sleep(_CALLBACK_TICK)
        if idle_seconds() > _CALLBACK_PATIENCE:
            when_safe(advance)
    callback(_status_of(session, event))


class Event(Addressed):
    def __init__(
        self, context: Context, queue: CommandQueue | None, inner: commands.Command, command: str
    ) -> None:
        self._context = context
        self._queue = queue
        self._inner = inner
        self._command = command

    @entry("clWaitForEvents")
    def wait(self) -> None:
        self._context._session.wait([self._inner])

    def _execution_status(self) -> int:
        return _status_of(self._context._session, self._inner)

    @entry("clGetEventInfo")
    def get_info(self, param: int) -> Any:
        answers = {
            "COMMAND_QUEUE": self._queue,
            "COMMAND_TYPE": getattr(cl.command_type, self._command),
            "REFERENCE_COUNT": 1,
            "COMMAND_EXECUTION_STATUS": self._execution_status,
            "CONTEXT": self._context,
        }
        return answer(cl.event_info, param, answers)

    @entry("clGetEventProfilingInfo")
    def get_profiling_info(self, param: int) -> Any:
        backend, missing = self._context._session.backend, "PROFILING_INFO_NOT_AVAILABLE"
        if self._queue is None or not self._queue._profiling:
            raise Refusal(missing, "make the queue with command_queue_properties.PROFILING_ENABLE")
        if not backend.finished(self._inner.handle):
            raise Refusal(missing, "the command may not be over yet; call event.wait() first")
        start, end = (round(seconds * 1e9) for seconds in backend.times(self._inner.handle))
        answers = {"QUEUED": start, "SUBMIT": start, "START": start, "END": end, "COMPLETE": end}
        return answer(cl.profiling_info, param, answers)

    @entry("clSetEventCallback")
    def set_callback(self, status: int, callback: Callable[[int], object]) -> None:
        if status != _status.COMPLETE:
            raise Refusal("INVALID_VALUE", "OpenCL 1.2 calls back only on COMPLETE")
        session = self._context._session
        thread = threading.Thread(
            target=_call_back, args=(session, self._inner, callback), daemon=True
        )
        thread.start()
        session.callbacks.add(thread)


class NannyEvent(Event, Finalized):
    """Holds the host array of a copy. Dropping it waits for the copy, as in PyOpenCL."""

    _ward: object = None

    def get_ward(self) -> object:
        return self._ward

    def wait(self) -> None:
        super().wait()
        self._ward = None

    def _dropped(self) -> Callable[[], object] | None:
        if self._ward is None:
            return None
        return functools.partial(_await_dropped, self._context._session, self._inner, self._ward)


def _await_dropped(session: Session, event: commands.Command, ward: object) -> None:
    """`ward` is only there to stay alive until the copy is over."""
    if not session.backend.finished(event.handle):
        with contextlib.suppress(Refusal):
            session.wait([event], "PyOpenCL waits for a copy whose event is dropped")


class UserEvent(Event):
    @entry("clCreateUserEvent")
    def __init__(self, context: Context) -> None:
        inner = expect(context, Context, "context")._session.new_user_event()
        super().__init__(context, None, inner, "USER")
        self._given = _status.SUBMITTED

    @entry("clSetUserEventStatus")
    def set_status(self, status: int) -> None:
        if status > _status.COMPLETE:
            raise Refusal("INVALID_VALUE", "the status must be COMPLETE, or negative for an error")
        self._context._session.set_user_event(self._inner, failed=status < 0)
        self._given = status

    def _execution_status(self) -> int:
        return self._given


def inner_events(context: Context, events: Iterable[Event] | None) -> list[commands.Command]:
    """Check a wait list."""
    if isinstance(events, Event):
        raise TypeError("wait_for takes a list of events, as in wait_for=[event]")
    inner = []
    for event in events or ():
        context._check_owns(expect(event, Event, "each item of a wait list")._context, "an event")
        inner.append(event._inner)
    return inner


@entry("clWaitForEvents")
def wait_for_events(events: Iterable[Event]) -> None:
    events = list(events)
    if not events:
        raise Refusal("INVALID_VALUE", "the list of events is empty")
    context = expect(events[0], Event, "each item of a wait list")._context
    context._session.wait(inner_events(context, events))
