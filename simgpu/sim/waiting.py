"""The host's side of events: waits, polls, user events, and recovery from failures."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from queue import Empty, SimpleQueue

from simgpu.errors import Site, caller_site
from simgpu.interrupts import uninterrupted
from simgpu.sim.faults import Injector
from simgpu.sim.host import Host
from simgpu.sim.losses import Losses
from simgpu.sim.ordering import Clock, Command, Failure, SimQueue, active, merged
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler

_PATIENCE = 10.0
"""A wait gives other threads this many seconds to complete the user event that it needs."""


class Waiter:
    """Implements the contract's `Faults` and `UserEvents` too."""

    def __init__(self, scheduler: Scheduler, host: Host, losses: Losses, reports: Reports) -> None:
        self.injector = Injector()
        self.count_threads = threading.active_count
        self._scheduler = scheduler
        self._host = host
        self._losses = losses
        self._reports = reports
        self._user_events: dict[Command, None] = {}
        self._sleepers: list[SimpleQueue[None]] = []
        """A bell for each wait that only a user event can end."""

    def wait(self, events: Sequence[Command]) -> None:
        with self._scheduler.lock:
            clock = merged(event.clock for event in events)
        self._run_until(clock, events)
        end = max((event.end for event in events), default=0.0)
        self._conclude(clock, end, [cause for event in events for cause in event.causes])

    def finish(self, queue: SimQueue) -> None:
        with self._scheduler.lock:
            pending = list(queue.pending)
            gate = queue.gate.clock if queue.gate is not None else Clock()
            clock = merged([Clock({queue.all: queue.all.last}), queue.outside, gate])
        self._run_until(clock, pending)
        self._conclude(clock, queue.end, queue.causes)

    def _run_until(self, clock: Clock, commands: Sequence[Command]) -> None:
        scheduler = self._scheduler
        if clock:
            scheduler.drain(clock)
        for command in commands:
            while not command.done:
                bell: SimpleQueue[None] = SimpleQueue()
                with scheduler.lock:
                    self._sleepers.append(bell)
                if not scheduler.step(clock) and not command.done:
                    self._sleep(bell, clock)
                with scheduler.lock:
                    self._sleepers.remove(bell)

    def _sleep(self, bell: SimpleQueue[None], clock: Clock) -> None:
        """Nothing can run. Wait for another thread to complete a user event, or else give up."""
        try:
            bell.get(timeout=_PATIENCE if self.count_threads() > 1 else 0)
        except Empty:
            with self._scheduler.lock:
                if gate := next((each for each in self._user_events if each.is_in(clock)), None):
                    self._reports.endless_wait(gate, caller_site())
                    uninterrupted(self._complete, gate)

    def _conclude(self, clock: Clock, end: float, causes: Iterable[Failure]) -> None:
        with self._scheduler.lock:
            # The arrays come first, since a command counts as finished once the host knows of it.
            self._host.settle(clock)
            uninterrupted(self._scheduler.learn, clock, end)
            self._reports.flush()
            self.injector.raise_for(causes)
            self._losses.raise_due()

    def poll(self, event: Command) -> bool:
        if not event.done:
            self._scheduler.step(Clock())
        return event.done

    @staticmethod
    def finished(event: Command) -> bool:
        return event.known and not (event.causes and active(event.causes))

    def inject(self, what: str, nth: int, times: int) -> None:
        with self._scheduler.lock:
            self.injector.inject(what, nth, times)

    def recover(self) -> frozenset[int]:
        self._scheduler.drain(Clock())
        with self._scheduler.lock:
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
                uninterrupted(self._complete, event)

    def _complete(self, event: Command) -> None:
        event.start, event.moment = self._scheduler.now, self._scheduler.next_number()
        self._scheduler.complete(event)
        self._user_events.pop(event, None)
        for bell in self._sleepers:
            bell.put(None)
