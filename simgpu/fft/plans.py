"""Keeps a context's FFT plans, within its memory budget."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable

from simgpu.backend.fft import FFT, Geometry, Plan
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.stream.commands import Command
from simgpu.errors import OutOfMemoryError
from simgpu.interrupts import uninterrupted

MAX_PLANS = 32
_Key = tuple[int, Geometry]


class Plans:
    """The plans that were used most recently. They are the first to go when a device is full."""

    def __init__(self, manager: MemoryManager) -> None:
        self._manager = manager
        self._capability: FFT = manager.stream.backend.fft()
        self._held: OrderedDict[_Key, Plan] = OrderedDict()
        """Least recently used first."""
        self._in_use: _Key | None = None
        self._planning = threading.Lock()
        manager.residency.reclaimers.insert(0, self._reclaim)

    def run(self, device: int, geometry: Geometry, work: Callable[[Plan], Command]) -> Command:
        """Run `work` under the context's lock, with a plan that nothing evicts meanwhile."""
        key, stream = (device, geometry), self._manager.stream
        plan = self._held.get(key)
        if plan is None:
            # A plan may take seconds to compile, and the context's other users need not wait.
            with self._planning:
                plan = self._held.get(key) or self._make(key)
                stream.locked(self._admit, key, plan)
        return stream.locked(self._use, key, plan, work)

    def _make(self, key: _Key) -> Plan:
        stream = self._manager.stream
        stream.check_open()
        while True:
            try:
                return self._capability.plan(*key)
            except OutOfMemoryError:
                if not stream.locked(self._manager.residency.make_room, key[0]):
                    raise

    def _use(self, key: _Key, plan: Plan, work: Callable[[Plan], Command]) -> Command:
        plan = self._admit(key, plan)
        try:
            self._in_use = key
            return work(plan)
        finally:
            self._in_use = None

    def _admit(self, key: _Key, plan: Plan) -> Plan:
        """Make the plan for `key` the most recently used, charging for it if it is not held."""
        if key not in self._held:
            device, manager = key[0], self._manager
            if len(self._held) >= MAX_PLANS:
                uninterrupted(self._hold, next(iter(self._held)), None)
            while not manager.allocator.has_room(device, plan.nbytes):
                if not manager.residency.make_room(device):
                    manager.residency.refuse(device, plan.nbytes)
            uninterrupted(self._hold, key, plan)
        self._held.move_to_end(key)
        return self._held[key]

    def _reclaim(self, device: int) -> bool:
        oldest = next((key for key in self._held if key[0] == device and key != self._in_use), None)
        if oldest is not None:
            uninterrupted(self._hold, oldest, None)
        return oldest is not None

    def _hold(self, key: _Key, plan: Plan | None) -> None:
        if plan is None:
            self._held.pop(key, None)
        else:
            self._held[key] = plan
        self._manager.allocator.charge(key[0], key, 0 if plan is None else plan.nbytes)
