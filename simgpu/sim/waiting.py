"""The host's side of events: waits, polls, user events, and recovery from failures."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence

from simgpu.errors import Site, caller_site
from simgpu.sim.faults import Failure, Injector, active
from simgpu.sim.host import Host
from simgpu.sim.ordering import Clock, Command, SimQueue, merged
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler

_PATIENCE = 10.0
"""Seconds that a wait gives other threads to complete the user event it needs."""


class Waiter:
    """Implements the contract's `Faults` and `UserEvents` too."""

    def __init__(self, scheduler: Scheduler, host: Host, reports: Reports) -> None:
        self.injector = Injector()
        self._scheduler = scheduler
        self._host = host
        self._reports = reports
        self._user_events: dict[Command, None] = {}

    def wait(self, events: Sequence[Command]) -> None:
        with self._scheduler.lock:
            clock = merged(event.clock for event in events)
            self._run_until(clock, lambda: all(event.done for event in events))
            end = max((event.end for event in events), default=0.0)
            self._conclude(clock, end, (cause for event in events for cause in event.causes))

    def finish(self, queue: SimQueue) -> None:
        with self._scheduler.lock:
            last, pending = queue.all.last, list(queue.pending)
            gate = queue.gate.clock if queue.gate is not None else {}
            clock = merged([{queue.all: last}, queue.outside, gate])
            self._run_until(clock, lambda: all(command.done for command in pending))
            self._conclude(clock, queue.end, queue.causes)

    def _run_until(self, clock: Clock, over: Callable[[], bool]) -> None:
        scheduler = self._scheduler
        if clock:
            scheduler.drain(clock)
        while not over():
            if scheduler.step(clock):
                continue
            if threading.active_count() == 1 or not scheduler.lock.wait(_PATIENCE):
                gate = next(event for event in self._user_events if event.is_in(clock))
                self._reports.endless_wait(gate, caller_site())
                self._complete(gate)

    def _conclude(self, clock: Clock, end: float, causes: Iterable[Failure]) -> None:
        self._scheduler.learn(clock, end)
        self._host.settle()
        self._reports.flush()
        self.injector.raise_for(causes)

    def poll(self, event: Command) -> bool:
        with self._scheduler.lock:
            if not event.done:
                self._scheduler.step({})
            return event.done

    @staticmethod
    def finished(event: Command) -> bool:
        return event.known and not (event.causes and active(event.causes))

    def inject(self, what: str, nth: int, times: int) -> None:
        with self._scheduler.lock:
            self.injector.inject(what, nth, times)

    def recover(self) -> frozenset[int]:
        with self._scheduler.lock:
            self._scheduler.drain({})
            return self.injector.forgive()

    @staticmethod
    def failed(event: Command) -> bool:
        return any(failure.forgiven for failure in event.causes)

    def create(self, site: Site, serial: int) -> Command:
        with self._scheduler.lock:
            queue = SimQueue(0, True, "host")
            event = Command(queue, "user event", site, serial, self._scheduler.next_number())
            event.follow((), whole_queue=False)
            event.cost = ()
            self._user_events[event] = None
            return event

    def complete(self, event: Command, *, failed: bool = False) -> None:
        with self._scheduler.lock:
            if event in self._user_events:
                if failed:
                    self.injector.fail(event, "the host gave it an error status")
                self._complete(event)

    def _complete(self, event: Command) -> None:
        del self._user_events[event]
        event.start, event.moment = self._scheduler.now, self._scheduler.next_number()
        self._scheduler.complete(event)
