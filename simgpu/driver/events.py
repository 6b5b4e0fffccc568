"""Events: those of commands, and those that the host completes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from simgpu.core.stream.commands import Command
from simgpu.driver import constants as cl
from simgpu.driver.contexts import Context
from simgpu.driver.errors import Refusal
from simgpu.driver.objects import Counted
from simgpu.driver.queries import Answers, answer
from simgpu.driver.queues import Queue

_status = cl.command_execution_status


class Event(Counted):
    noun, invalid, queries = "event", "INVALID_EVENT", cl.event_info

    def __init__(self, context: Context, queue: Queue | None, command: Command, type: str) -> None:
        super().__init__(context.machine, queue or context)
        self.context = context
        self.queue = queue
        self.command = command
        self.type = type
        """The name of its `command_type`."""

    def status(self) -> int:
        machine = self.machine
        flushes = machine.flushes
        if flushes and machine.stream.locked_at_once(flushes.holds_back, self.command):
            return _status.QUEUED
        return self._outcome() if machine.poll(self.command) else _status.SUBMITTED

    def _outcome(self) -> int:
        failed = self.machine.failed(self.command)
        return cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST if failed else 0

    def answers(self) -> Answers:
        return {
            "COMMAND_QUEUE": self.queue,
            "COMMAND_TYPE": getattr(cl.command_type, self.type),
            "REFERENCE_COUNT": self.references,
            "COMMAND_EXECUTION_STATUS": self.status,
            "CONTEXT": self.context,
        }

    def profiling_info(self, query: int) -> Any:
        backend, missing = self.machine.backend, "PROFILING_INFO_NOT_AVAILABLE"
        if self.queue is None or not self.queue.is_profiled:
            raise Refusal(missing, "make the queue with PROFILING_ENABLE")
        if not backend.finished(self.command.handle):
            raise Refusal(missing, "the command may not be over yet; wait for its event first")
        start, end = (round(seconds * 1e9) for seconds in backend.times(self.command.handle))
        answers = {"QUEUED": start, "SUBMIT": start, "START": start, "END": end, "COMPLETE": end}
        return answer(cl.profiling_info, query, answers)

    def add_callback(self, status: int, callback: Callable[[int], object]) -> None:
        """Whatever the status, the call comes when the command is over, as OpenCL allows."""
        if status not in (_status.SUBMITTED, _status.RUNNING, _status.COMPLETE):
            raise Refusal("INVALID_VALUE", "a callback is for SUBMITTED, RUNNING or COMPLETE")

        def call() -> None:
            try:
                callback(self._outcome() or status)
            finally:
                self.let_go()

        self.hold().machine.callbacks.add([self.command], call)


class UserEvent(Event):
    noun = "user event"

    def __init__(self, context: Context) -> None:
        super().__init__(context, None, context.machine.new_user_event(), "USER")
        self._given = _status.SUBMITTED

    def set_status(self, status: int) -> None:
        if status > _status.COMPLETE:
            raise Refusal("INVALID_VALUE", "the status must be COMPLETE, or negative for an error")
        if self._given == _status.SUBMITTED:
            self._given = status
        self.machine.set_user_event(self.command, failed=status < 0)

    def status(self) -> int:
        return self._given

    def _outcome(self) -> int:
        return self._given if self._given <= 0 else super()._outcome()


def commands_of(context: Context, events: Sequence[Event]) -> list[Command]:
    for event in events:
        context.check_owns(event, "an event")
    return [event.command for event in events]


def wait_for(events: Sequence[Event]) -> None:
    if not events:
        raise Refusal("INVALID_VALUE", "the list of events is empty")
    events[0].machine.wait(commands_of(events[0].context, events))
