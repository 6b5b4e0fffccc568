"""The simulator, with a real device's limits, and that device behind it."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from simgpu.backend.contract import Backend, Settings
from simgpu.backend.fft import FFT
from simgpu.backend.operands import (
    Argument,
    Bytes,
    Handle,
    MarkerKind,
    MemoryKind,
    Mode,
    NDRange,
    Order,
    Window,
)
from simgpu.backend.profile import Profile, load_profile
from simgpu.check.comparator import Comparator
from simgpu.check.compare import Tolerance
from simgpu.check.device import RealDevice
from simgpu.check.fft import CheckedFFT
from simgpu.check.lockstep import Lockstep
from simgpu.check.program import CheckedKernel, CheckedProgram
from simgpu.errors import Site
from simgpu.sim.backend import SimBackend
from simgpu.sim.operations import Operation


def _profile_of(real: Backend) -> Profile:
    speeds = load_profile("discrete").speeds[0]
    links = {
        (index, peer): speeds.pinned_bandwidth
        for index, device in enumerate(real.devices)
        for peer in device.peers
    }
    return Profile(tuple(real.devices), (speeds,) * len(real.devices), links)


class _ThreadState(threading.local):
    tolerance = Tolerance()
    """That of the thread's innermost `ctx.tolerance` block."""


class CheckBackend(Backend):
    """Its queues, memory and events are the simulator's own.

    It implements the contract's `Comparison` too."""

    name = "check"

    def __init__(self, real: Backend, settings: Settings) -> None:
        self._sim = sim = SimBackend(_profile_of(real), settings, self._follow)
        self.devices = sim.devices
        self.audit, self.integrity, self.hosting = sim.audit, sim.integrity, sim.hosting
        self.faults, self.user_events, self.comparison = sim.faults, sim.user_events, self
        self.inspection = sim.inspection
        self._device = RealDevice(real)
        self._comparator = Comparator(self._device, sim.report)
        self._thread = _ThreadState()
        self._freed: deque[tuple[int, Handle]] = deque()
        """Freed memory, each with the number of the last command that may still use it."""

    def _follow(self, operation: Operation, twin: Handle) -> Lockstep:
        return Lockstep(operation, twin, self._device, self._comparator, self._thread.tolerance)

    # The comparison

    @property
    def bytes_compared(self) -> int:
        self._sim.run_pending()  # the counters cover what is enqueued, as all others do
        return self._comparator.compared

    @property
    def bytes_not_compared(self) -> int:
        self._sim.run_pending()
        return self._comparator.not_compared

    @contextlib.contextmanager
    def tolerance(self, rtol: float | None, atol: float | None) -> Iterator[None]:
        outer = self._thread.tolerance
        try:
            self._thread.tolerance = Tolerance(
                outer.rtol if rtol is None else rtol, outer.atol if atol is None else atol
            )
            yield
        finally:
            self._thread.tolerance = outer

    # What both sides need

    def fft(self) -> FFT:
        return CheckedFFT(self._sim, self._device.backend.fft())

    def build(self, source: str, options: Sequence[str], name: str) -> CheckedProgram:
        return CheckedProgram(
            self._sim.build(source, options, name), self._device.backend, source, options, name
        )

    def allocate(self, device: int, nbytes: int, kind: MemoryKind, site: Site) -> Handle:
        return self._with_twin(self._sim.allocate(device, nbytes, kind, site))

    def use_host(self, device: int, array: Bytes, site: Site) -> Handle:
        return self._with_twin(self._sim.use_host(device, array, site))

    def _with_twin(self, memory: Handle) -> Handle:
        self._free_idle_twins()
        self._device.allocate(memory)
        return memory

    def free(self, memory: Handle) -> None:
        self._sim.free(memory)
        self._freed.append((self._sim.progress()[0], memory))
        self._free_idle_twins()

    def _free_idle_twins(self) -> None:
        oldest_pending = self._sim.progress()[1]
        while self._freed and self._freed[0][0] < oldest_pending:
            self._device.free(self._freed.popleft()[1])

    def close(self) -> None:
        self._sim.close()
        while self._freed:
            self._device.free(self._freed.popleft()[1])
        self._device.backend.close()

    # What the simulator decides alone

    def create_queue(self, device: int, out_of_order: bool, name: str) -> Handle:
        return self._sim.create_queue(device, out_of_order, name)

    def copy(self, order: Order, dst: Window, src: Window) -> Handle:
        return self._sim.copy(order, dst, src)

    def fill(self, order: Order, dst: Window, pattern: bytes) -> Handle:
        return self._sim.fill(order, dst, pattern)

    def launch(
        self, order: Order, kernel: CheckedKernel, args: Sequence[Argument], sizes: NDRange
    ) -> Handle:
        return self._sim.launch(order, kernel.simulated, args, sizes, kernel)

    def map(self, order: Order, window: Window, mode: Mode) -> tuple[Bytes, Handle]:
        return self._sim.map(order, window, mode)

    def unmap(self, order: Order, memory: Handle, array: Bytes) -> Handle:
        return self._sim.unmap(order, memory, array)

    def marker(self, order: Order, kind: MarkerKind) -> Handle:
        return self._sim.marker(order, kind)

    def wait(self, events: Sequence[Handle]) -> None:
        self._sim.wait(events)

    def finish(self, queue: Handle) -> None:
        self._sim.finish(queue)

    def poll(self, event: Handle) -> bool:
        return self._sim.poll(event)

    def finished(self, event: Handle) -> bool:
        return self._sim.finished(event)

    def times(self, event: Handle) -> tuple[float, float]:
        return self._sim.times(event)
