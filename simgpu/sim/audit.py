"""What the simulator learns from the core about host memory and pooled allocations."""

from __future__ import annotations

import numpy as np

from simgpu.backend.operands import Bytes, Window
from simgpu.errors import Site, caller_site
from simgpu.lanes.block import POISON, UNWRITTEN
from simgpu.sim.hostarrays import HostArrays, Snapshot
from simgpu.sim.memory import SimMemory
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler


class WrapGuard:
    def __init__(self, audit: SimAudit, array: Bytes) -> None:
        self._audit = audit
        self._site = caller_site()
        self._snapshot = Snapshot(audit.arrays.span(Window.flat(array, 0, array.size)), array, None)

    def check(self, window: Window, site: Site) -> None:
        with self._audit.lock:
            changed = self._snapshot.changes(window)
            if changed is not None:
                self._audit.reports.wrapped_write(changed, site, self._site)
                self._snapshot.accept(window)

    def accept(self, window: Window) -> None:
        with self._audit.lock:
            self._snapshot.accept(window)


class SimAudit:
    def __init__(self, scheduler: Scheduler, arrays: HostArrays, reports: Reports) -> None:
        self.lock = scheduler.lock
        self.arrays = arrays
        self.reports = reports

    def guard(self, array: Bytes) -> WrapGuard:
        with self.lock:
            return WrapGuard(self, array)

    def poison(self, window: Window) -> None:
        view = window.view(window.memory)
        # Each byte gets what a fresh allocation holds at its offset.
        phases = np.array(window.offset % 4, np.uint8)
        for extent, stride in zip(window.shape, window.strides, strict=True):
            steps = (np.arange(extent) * stride % 4).astype(np.uint8) if stride % 4 else [0]
            phases = np.add.outer(phases, np.asarray(steps, np.uint8)) % 4
        view[...] = np.array([POISON]).view(np.uint8)[phases]
        with self.lock:
            self.arrays.span(window).set_flags(UNWRITTEN, view)

    def written(self, window: Window) -> None:
        with self.lock:
            self.arrays.span(window).set_flags(0, window.view(window.memory))

    def copied(self, dst: Window, src: Window) -> None:
        with self.lock:
            data = src.view(src.memory)
            self.arrays.span(dst).set_flags(self.arrays.span(src).get_flags(data), data)

    def recycle(self, memory: SimMemory, nbytes: int, site: Site) -> SimMemory:
        """Pending commands keep the old bytes, but still count for races with the new owner."""
        return SimMemory(memory.device, nbytes, memory.kind, site, memory.touches)
