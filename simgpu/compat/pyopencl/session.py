"""The simulator behind each `cl.Context`, and what happens to it when the program is done."""

from __future__ import annotations

import atexit
import contextlib
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from simgpu import oversight
from simgpu.backend.operands import Handle
from simgpu.compat.pyopencl import calls, delivery
from simgpu.compat.pyopencl.errors import Refusal
from simgpu.compat.pyopencl.wording import reword
from simgpu.core.context import Context
from simgpu.core.handle import record_of
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.errors import BackendError, Site, caller_site

if TYPE_CHECKING:
    from simgpu.compat.pyopencl.memory import Storage

_lock = threading.RLock()
_sessions: list[Session] = []


class Session:
    """A simulated machine. It outlives `owner` until its pending commands have run."""

    def __init__(self, owner: object, profile: str, capacity: int) -> None:
        self.context = Context("sim", profile=profile, on_finding="collect")
        self.commands = record_of(self.context).stream
        self.backend = backend = self.commands.backend
        assert backend.audit and backend.faults and backend.user_events
        self.audit, self._faults = backend.audit, backend.faults
        self._user_events = backend.user_events
        self.owner = weakref.ref(owner)
        self.room = capacity
        """The bytes that are left for buffers and images."""
        self.queue_names: set[str] = set()
        self.lent: dict[Storage, None] = {}
        """Live `USE_HOST_PTR` memory."""
        self.reissued: set[Site] = set()
        self.callbacks: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        findings = self.commands.findings
        findings.behind_driver = True
        findings.reword = functools.partial(reword, reissued=self.reissued)
        findings.judges.append(functools.partial(delivery.hold, oversight.current()))
        self._host = CommandQueue(backend, None, 0, True, "host")
        self._unset: dict[Command, None] = {}
        with _lock:
            _close(only_abandoned=True)
            _sessions.append(self)

    def failed(self, event: Command) -> bool:
        return self._faults.failed(event.handle)

    def wait(self, events: Sequence[Command], why: str = "") -> None:
        self.commands.wait(events, why)
        if any(map(self.failed, events)):
            raise Refusal(
                "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
                "a user event that this depends on was given an error status",
            )

    def new_user_event(self) -> Command:
        def create() -> Command:
            self.commands.serial += 1
            handle: Handle = self._user_events.create(caller_site(), self.commands.serial)
            return self.commands.issued(handle, self._host, (), "marker", "user event")

        event = self.commands.locked(create)
        self._unset[event] = None
        return event

    def set_user_event(self, event: Command, *, failed: bool) -> None:
        if self._unset.pop(event, True):
            raise Refusal("INVALID_OPERATION", "the status of a user event can be set only once")
        self._user_events.complete(event.handle, failed=failed)
        if failed:
            # The failure reaches the commands that wait for it now, and none that comes later.
            with contextlib.suppress(BackendError):
                self.backend.wait([event.handle])
            self._faults.recover()

    def finish(self) -> None:
        """Run all that can run. A program may end with a user event unset; its commands fail."""
        for event in list(self._unset):
            self.set_user_event(event, failed=True)
        self.commands.finish()

    def close(self) -> None:
        try:
            self.finish()
            for thread in list(self.callbacks):
                thread.join(1)
        finally:
            for storage in list(self.lent):
                storage.free(caller_site())
            self.context.close()


def _close(*, only_abandoned: bool) -> None:
    with _lock:
        for session in list(_sessions):
            if not only_abandoned or session.owner() is None:
                _sessions.remove(session)
                session.close()


def finish_all() -> None:
    def finish() -> None:
        _close(only_abandoned=True)
        for session in list(_sessions):
            session.finish()

    calls.when_safe(finish)


def close_all() -> None:
    calls.when_safe(functools.partial(_close, only_abandoned=False))


def abandon_all() -> None:
    """Let the process end without running what is pending."""
    with _lock:
        while _sessions:
            _sessions.pop().commands.closed = True


@atexit.register
def _at_exit() -> None:
    close_all()
    delivery.print_the_rest()
