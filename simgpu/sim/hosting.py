"""The simulator's side of `Hosting`."""

from __future__ import annotations

import os

from simgpu.backend.operands import Bytes, Window
from simgpu.errors import Site
from simgpu.sim.host import Host
from simgpu.sim.inspection.inspector import Inspector
from simgpu.sim.memory import SimMemory
from simgpu.sim.ordering import Clock, Command
from simgpu.sim.scheduler import Scheduler
from simgpu.sim.waiting import Waiter


class SimHosting:
    def __init__(
        self,
        checks: frozenset[str],
        scheduler: Scheduler,
        waiter: Waiter,
        host: Host,
        inspector: Inspector,
    ) -> None:
        self.checks = checks
        self._scheduler = scheduler
        self._waiter = waiter
        self._host = host
        self._inspector = inspector

    def initialize(self, memory: SimMemory, data: Bytes) -> None:
        window = Window.flat(memory, 0, data.size)
        memory.write(window, data, 0)
        if self._inspector.records:
            self._inspector.host_wrote(window, "host", memory.site)

    def mark_as_svm(self, memory: SimMemory) -> None:
        memory.is_svm, memory.owes_results = True, False

    def precedes(self, first: Command, second: Command) -> bool:
        with self._scheduler.lock:
            return first.precedes(second)

    def site_of(self, event: Command) -> Site:
        return event.site

    def run_pending(self) -> None:
        self._scheduler.drain(Clock())

    def is_running(self) -> bool:
        return self._scheduler.is_running

    def has_run(self, event: Command) -> bool:
        return event.done

    def expect_native_threads(self) -> None:
        self._waiter.count_threads = lambda: len(os.listdir("/proc/self/task"))

    def forsake_foreign(self) -> None:
        with self._scheduler.lock:
            self._host.forsake_foreign()
