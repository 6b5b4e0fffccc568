"""The simulator, with a real device's limits, and that device behind it."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from simgpu.backend.contract import Backend, Settings
from simgpu.backend.fft import FFT
from simgpu.backend.operands import MemoryKind, Order, Window
from simgpu.backend.profile import Profile, load_profile
from simgpu.check.compare import Tolerance
from simgpu.check.device import CheckedMemory, RealDevice, Twin
from simgpu.check.fft import CheckedFFT
from simgpu.check.lockstep import Lockstep
from simgpu.check.program import CheckedProgram
from simgpu.errors import Site
from simgpu.sim.audit import SimAudit
from simgpu.sim.backend import SimBackend
from simgpu.sim.memory import SimMemory
from simgpu.sim.ordering import Command
from simgpu.sim.timing import Cost


def _profile_of(real: Backend) -> Profile:
    speeds = load_profile("discrete").speeds[0]
    links = {
        (index, peer): speeds.pinned_bandwidth
        for index, device in enumerate(real.devices)
        for peer in device.peers
    }
    return Profile(tuple(real.devices), (speeds,) * len(real.devices), links)


class _Audit(SimAudit):
    def recycle(self, memory: SimMemory, nbytes: int, site: Site) -> CheckedMemory:
        assert isinstance(memory, CheckedMemory)
        return CheckedMemory(super().recycle(memory, nbytes, site), memory.twin)


class _Block(threading.local):
    """The innermost `ctx.tolerance` block of each thread."""

    tolerance = Tolerance()


class CheckBackend(SimBackend):
    """Implements the contract's `Comparison` too."""

    name = "check"

    def __init__(self, real: Backend, settings: Settings) -> None:
        profile = _profile_of(real)
        super().__init__(profile, settings)
        self.track_unspecified = True
        self.comparison = self
        self.audit = _Audit(self._scheduler, self._host.arrays, self._reports)
        self._device = device = RealDevice(real)
        self._lockstep = Lockstep(profile, self._scheduler, self._host, self._reports, device)
        self._executor = self._lockstep
        self._block = _Block()
        self._freed: deque[tuple[int, Twin]] = deque()
        """Each with the number of the last command that may still use it."""

    @property
    def bytes_compared(self) -> int:
        self._run_pending()
        return self._lockstep.comparator.compared

    @property
    def bytes_not_compared(self) -> int:
        self._run_pending()
        return self._lockstep.comparator.not_compared

    def _run_pending(self) -> None:
        """Let the counters cover what is enqueued, as all others do. That orders nothing."""
        with self._lock:
            self._scheduler.drain({})

    @contextlib.contextmanager
    def tolerance(self, rtol: float | None, atol: float | None) -> Iterator[None]:
        outer = self._block.tolerance
        self._block.tolerance = Tolerance(
            outer.rtol if rtol is None else rtol, outer.atol if atol is None else atol
        )
        try:
            yield
        finally:
            self._block.tolerance = outer

    def fft(self) -> FFT:
        return CheckedFFT(self, self._device.backend.fft())

    def build(self, source: str, options: Sequence[str], name: str) -> CheckedProgram:
        return CheckedProgram(self._device.backend, source, options, name)

    def allocate(self, device: int, nbytes: int, kind: MemoryKind, site: Site) -> CheckedMemory:
        memory = super().allocate(device, nbytes, kind, site)
        self._free_idle_twins()
        return CheckedMemory(memory, self._device.allocate(device, nbytes, kind, site))

    def free(self, memory: SimMemory) -> None:
        assert isinstance(memory, CheckedMemory)
        super().free(memory)
        self._freed.append((self._scheduler.count, memory.twin))
        self._free_idle_twins()

    def _free_idle_twins(self) -> None:
        with self._lock:
            oldest = self._scheduler.oldest_pending
        while self._freed and (oldest is None or self._freed[0][0] < oldest):
            self._device.free(self._freed.popleft()[1])

    def _submit(
        self,
        order: Order,
        label: str,
        what: str,
        windows: Sequence[Window],
        cost: Cost,
        work: Callable[[Command], None],
    ) -> Command:
        both = partial(self._lockstep.perform, work, windows, self._block.tolerance)
        return super()._submit(order, label, what, windows, cost, both)

    def close(self) -> None:
        super().close()
        while self._freed:
            self._device.free(self._freed.popleft()[1])
        self._device.backend.close()
