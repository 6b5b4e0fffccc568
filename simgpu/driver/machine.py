"""The simulator behind each OpenCL context, and what happens to it when the program is done."""

from __future__ import annotations

import atexit
import contextlib
import functools
import threading
from collections.abc import Callable, Sequence

from simgpu import oversight
from simgpu.core.context import Context
from simgpu.core.handle import record_of
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.core.stream.stream import Stream
from simgpu.driver import calls, delivery
from simgpu.driver.callbacks import Callbacks
from simgpu.driver.errors import Refusal
from simgpu.driver.flushes import Flushes
from simgpu.driver.wording import Wording
from simgpu.errors import BackendError, Finding, caller_site

_lock = threading.RLock()
_machines: list[Machine] = []
latest: Machine | None = None
"""It takes the findings that belong to no context, even once it is closed."""


class Machine:
    """A command stream on a simulator, with the waits, user events and callbacks of OpenCL."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.backend = backend = stream.backend
        assert backend.audit and backend.faults and backend.user_events and backend.hosting
        self.audit, self.hosting = backend.audit, backend.hosting
        self._faults, self._user_events = backend.faults, backend.user_events
        self.checks = backend.hosting.checks
        self.callbacks = Callbacks(stream)
        self.flushes = Flushes(stream, self.report) if "flush" in self.checks else None
        self.last_checks: dict[Callable[[], object], None] = {}
        """These run whenever the program, or one of its tests, is over."""
        self.closers: dict[Callable[[], object], None] = {}
        self.notify: Callable[[str], object] | None = None
        """The program's function that hears why a call was refused."""
        self.abandoned = False
        """The program has let go of the context, whose pending commands are yet to run."""
        self._context: Context | None = None
        self._host = CommandQueue(backend, None, 0, False, "host")
        self._unset: dict[Command, None] = {}

    @classmethod
    def start(cls, profile: str, wording: Wording) -> Machine:
        """Return a machine on a simulator of its own."""
        global latest
        context = Context("sim", profile=profile, on_finding="collect")
        machine = cls(record_of(context).stream)
        machine._context = context
        findings = machine.stream.findings
        findings.behind_driver, findings.reword = True, wording
        findings.judges.append(functools.partial(delivery.hold, oversight.current()))
        with _lock:
            _close(only_abandoned=True)
            _machines.append(latest := machine)
        return machine

    def report(self, finding: Finding) -> None:
        self.stream.findings.report(finding)

    # Waiting

    def flush(self, queue: CommandQueue) -> None:
        """A flush orders nothing, and every wait runs whatever it needs."""
        if self.flushes is not None:
            self.stream.locked_at_once(self.flushes.flush, queue)

    def failed(self, command: Command) -> bool:
        return self._faults.failed(command.handle)

    def wait(self, commands: Sequence[Command], why: str = "") -> None:
        if self.flushes is not None:
            until = [(command.queue, command.serial) for command in commands]
            self.stream.locked_at_once(self.flushes.waits, until)
        try:
            self.stream.wait(commands, why)
        finally:
            self.callbacks.fire()
        if any(map(self.failed, commands)):
            raise Refusal(
                "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
                "a user event that this depends on was given an error status",
            )

    def finish_queue(self, queue: CommandQueue) -> None:
        if self.flushes is not None:
            self.stream.locked_at_once(self.flushes.waits, [(queue, self.stream.serial)])
        try:
            self.stream.finish([queue])
        finally:
            self.callbacks.fire()

    def poll(self, command: Command) -> bool:
        """Advance the simulator by a step. Learning that a command is over counts as a wait."""
        if self.backend.finished(command.handle):
            return True
        if over := self.stream.poll(command):
            self.callbacks.fire()
        return over

    # User events

    def new_user_event(self) -> Command:
        def create() -> Command:
            self.stream.serial += 1
            handle = self._user_events.create(caller_site(), self.stream.serial)
            return self.stream.issued(handle, self._host, (), "marker", "user event")

        command = self.stream.locked(create)
        self._unset[command] = None
        return command

    def set_user_event(self, command: Command, *, failed: bool) -> None:
        if self._unset.pop(command, True):
            raise Refusal("INVALID_OPERATION", "the status of a user event can be set only once")
        self._user_events.complete(command.handle, failed=failed)
        # A failure reaches the commands that wait for it now, and none that comes later.
        with contextlib.suppress(BackendError):
            self.backend.wait([command.handle])
        if failed:
            self._faults.recover()
        self.callbacks.fire()

    # The end

    def finish(self) -> None:
        """Run all that can run. A program may end with a user event unset; its commands fail."""
        for command in list(self._unset):
            self.set_user_event(command, failed=True)
        self.stream.finish()
        self.callbacks.fire()
        for check in list(self.last_checks):
            check()

    def close(self) -> None:
        with _lock:
            if self not in _machines:
                return
            _machines.remove(self)
        assert self._context is not None
        try:
            self.hosting.forsake_foreign()
            self.finish()
        finally:
            self.callbacks.forget()
            for close in list(self.closers):
                close()
            self._context.close()


def _close(*, only_abandoned: bool) -> None:
    for machine in list(_machines):
        if machine.abandoned or not only_abandoned:
            machine.close()


def run_all_pending() -> None:
    """Run all that can run, which orders nothing."""
    for machine in list(_machines):
        calls.when_safe(machine.hosting.run_pending)


def finish_all() -> None:
    def finish() -> None:
        _close(only_abandoned=True)
        for machine in list(_machines):
            machine.finish()

    calls.when_safe(finish)


def close_all() -> None:
    calls.when_safe(functools.partial(_close, only_abandoned=False))


def abandon_all() -> None:
    """Let the process end without running what is pending."""
    with _lock:
        while _machines:
            machine = _machines.pop()
            machine.stream.closed = True
            machine.callbacks.forget()


@atexit.register
def _at_exit() -> None:
    close_all()
    delivery.print_the_rest()
