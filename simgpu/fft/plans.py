"""Keeps a context's FFT plans, within its memory budget."""

from __future__ import annotations

import threading
from collections.abc import Callable

from simgpu.backend.fft import FFT, Geometry, Plan
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.stream.commands import Event
from simgpu.errors import OutOfMemoryError

MAX_PLANS = 32
_Key = tuple[int, Geometry]


class Plans:
    """The plans that were used most recently. They are the first to go when a device is full."""

    def __init__(self, runtime: MemoryManager) -> None:
        self._runtime = runtime
        self._capability: FFT = runtime.backend.fft()
        self._held: dict[_Key, Plan] = {}
        """Least recently used first."""
        self._in_use: _Key | None = None
        self._planning = threading.Lock()
        runtime.residency.reclaimers.append(self._reclaim)

    @classmethod
    def of(cls, runtime: MemoryManager) -> Plans:
        plans: Plans | None = runtime.extensions.get(cls)
        if plans is None:
            with runtime.commands.lock:
                runtime.commands.check_open()
                plans = runtime.extensions[cls] = runtime.extensions.get(cls) or cls(runtime)
        return plans

    def run(self, device: int, geometry: Geometry, work: Callable[[Plan], Event]) -> Event:
        """Run `work` under the context's lock, with a plan that nothing evicts meanwhile."""
        key, commands = (device, geometry), self._runtime.commands
        plan = self._held.get(key)
        if plan is None:
            # A plan may take seconds to compile, and the context's other users need not wait.
            with self._planning:
                plan = self._held.get(key) or self._make(key)
                commands.locked(self._admit, key, plan)
        return commands.locked(self._use, key, plan, work)

    def _make(self, key: _Key) -> Plan:
        commands = self._runtime.commands
        commands.check_open()
        while True:
            try:
                return self._capability.plan(*key)
            except OutOfMemoryError:
                if not commands.locked(self._runtime.residency.make_room, key[0]):
                    raise

    def _use(self, key: _Key, plan: Plan, work: Callable[[Plan], Event]) -> Event:
        plan = self._admit(key, plan)
        self._in_use = key
        try:
            return work(plan)
        finally:
            self._in_use = None

    def _admit(self, key: _Key, plan: Plan) -> Plan:
        """Make the plan for `key` the most recently used, charging for it if it is not held."""
        held = self._held.pop(key, None)
        if held is None:
            device, runtime = key[0], self._runtime
            if len(self._held) >= MAX_PLANS:
                self._drop(next(iter(self._held)))
            while not runtime.allocator.has_room(device, plan.nbytes):
                if not runtime.residency.make_room(device):
                    runtime.residency.refuse(device, plan.nbytes)
            runtime.allocator.charge(device, plan.nbytes)
        self._held[key] = plan = held or plan
        return plan

    def _reclaim(self, device: int) -> bool:
        oldest = next((key for key in self._held if key[0] == device and key != self._in_use), None)
        if oldest is not None:
            self._drop(oldest)
        return oldest is not None

    def _drop(self, key: _Key) -> None:
        self._runtime.allocator.charge(key[0], -self._held.pop(key).nbytes)
