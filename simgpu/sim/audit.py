"""What the simulator learns from the core about host memory and pooled allocations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from simgpu.backend.contract import Guard
from simgpu.backend.operands import Bytes, Window
from simgpu.errors import Site, caller_site
from simgpu.lanes.allocation import POISON, UNWRITTEN
from simgpu.sim.hostarrays import HostArrays, Snapshot
from simgpu.sim.launches import Launches
from simgpu.sim.losses import Losses
from simgpu.sim.memory import SimMemory
from simgpu.sim.notes import Notes
from simgpu.sim.operations import Operand
from simgpu.sim.ordering import Clock, Command
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler


class ArrayGuard:
    def __init__(self, audit: SimAudit, array: Bytes) -> None:
        self._audit = audit
        self._site = caller_site()
        span = audit.arrays.span(Window.flat(array, 0, array.size))
        span.array.wrapped = True
        self._snapshot = Snapshot(span, array, None)

    def check(self, window: Window, site: Site) -> None:
        self.report(
            window, partial(self._audit.reports.wrapped_write, used=site, wrapped=self._site)
        )

    def report(self, window: Window, word: Callable[[range], None]) -> None:
        """Have `word` report the bytes of the window that changed, if any did."""
        with self._audit.lock:
            changed = self._snapshot.changes(window)
            if changed is not None:
                word(changed)
                self._snapshot.accept(window)

    def accept(self, window: Window) -> None:
        with self._audit.lock:
            self._snapshot.accept(window)


class SimAudit:
    """Implements the contract's `Audit` and `Integrity`."""

    def __init__(
        self,
        scheduler: Scheduler,
        arrays: HostArrays,
        losses: Losses,
        notes: Notes,
        reports: Reports,
        launches: Launches,
    ) -> None:
        self.lock = scheduler.lock
        self._scheduler = scheduler
        self.arrays = arrays
        self.reports = reports
        self._losses = losses
        self._notes = notes
        self._launches = launches

    def guard(self, array: Bytes) -> ArrayGuard:
        with self.lock:
            return ArrayGuard(self, array)

    def watch_kernels(self, listener: Callable[[str, bool], None]) -> None:
        if listener not in self._launches.listeners:  # two contexts may share one simulator
            self._launches.listeners.append(listener)

    def run_pending(self) -> None:
        self._scheduler.drain(Clock())
        with self.lock:
            self.reports.flush()

    def cancel_kernels(self) -> None:
        self._launches.cancelled_through = self._scheduler.count

    def check_kept(self, guard: Guard, window: Window, lent: Site) -> None:
        assert isinstance(guard, ArrayGuard)
        guard.report(window, partial(self.reports.kept_write, used=caller_site(), lent=lent))

    def check_result(self, event: Command) -> None:
        self._losses.check_result(event)

    def check_host(self, window: Window) -> None:
        if self._losses or self._notes:
            with self.lock:
                operand = Operand(window, self.arrays.span(window))
                self._losses.check_host(operand)
                self._notes.reach_user(operand, caller_site())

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
            data, to, origin = src.view(src.memory), self.arrays.span(dst), self.arrays.span(src)
            self._losses.carry(Operand(dst, to), self._losses.within(Operand(src, origin)))
            self._notes.carry(Operand(dst, to), Operand(src, origin))
            to.set_flags(origin.get_flags(data), data)

    def recycle(self, memory: SimMemory, nbytes: int, site: Site) -> SimMemory:
        """Pending commands keep the old bytes, but still count for races with the new owner."""
        return SimMemory(memory.device, nbytes, memory.kind, site, memory.touches)
