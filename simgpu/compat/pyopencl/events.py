"""Events, and the commands that only wait."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.contexts import Context
from simgpu.compat.pyopencl.errors import unsigned
from simgpu.compat.pyopencl.objects import Wrapper, inner
from simgpu.compat.pyopencl.queues import CommandQueue, usable
from simgpu.driver import commands, events
from simgpu.driver.errors import Refusal


class Event(Wrapper[events.Event], wraps=events.Event, query="clGetEventInfo"):
    @entry("clWaitForEvents")
    def wait(self) -> None:
        events.wait_for([self._inner])

    @entry("clGetEventProfilingInfo")
    def get_profiling_info(self, param: int) -> Any:
        return self._inner.profiling_info(unsigned(param, "the query"))

    @entry("clSetEventCallback")
    def set_callback(self, status: int, callback: Callable[[int], object]) -> None:
        self._inner.add_callback(status, callback)


class NannyEvent(Event):
    """Holds the host array of a copy. Dropping it waits for the copy, as in PyOpenCL."""

    _ward: object = None

    @classmethod
    def _guarding(cls, event: events.Event, ward: object) -> NannyEvent:
        nanny = cls._owning(event)
        nanny._ward = ward
        return nanny

    def get_ward(self) -> object:
        return self._ward

    def wait(self) -> None:
        super().wait()
        self._ward = None

    def _dropped(self) -> Callable[[], object] | None:
        if self._ward is None:
            return super()._dropped()
        return functools.partial(_await_dropped, self._inner, self._ward)


def _await_dropped(event: events.Event, ward: object) -> None:
    """`ward` is only there to stay alive until the copy is over."""
    machine = event.machine
    try:
        if not machine.backend.finished(event.command.handle):
            with contextlib.suppress(Refusal), machine.stream.findings.muted():
                machine.wait([event.command], "PyOpenCL waits for a copy whose event is dropped")
    finally:
        event.release()


class UserEvent(Event):
    _inner: events.UserEvent

    @entry("clCreateUserEvent")
    def __init__(self, context: Context) -> None:
        self._own(events.UserEvent(inner(context, Context, "context")))

    @entry("clSetUserEventStatus")
    def set_status(self, status: int) -> None:
        self._inner.set_status(status)


WaitList = Iterable[Event] | None


def listed(wait_for: WaitList) -> list[events.Event]:
    if isinstance(wait_for, Event):
        raise TypeError("wait_for takes a list of events, as in wait_for=[event]")
    return [inner(event, Event, "each item of a wait list") for event in wait_for or ()]


@entry("clWaitForEvents")
def wait_for_events(wait_for: Iterable[Event]) -> None:
    events.wait_for(listed(wait_for))


@entry("clEnqueueMarkerWithWaitList")
def enqueue_marker(queue: CommandQueue, wait_for: WaitList = None) -> Event:
    return Event._owning(commands.marker(usable(queue), listed(wait_for)))


@entry("clEnqueueBarrierWithWaitList")
def enqueue_barrier(queue: CommandQueue, wait_for: WaitList = None) -> Event:
    return Event._owning(commands.barrier(usable(queue), listed(wait_for)))
