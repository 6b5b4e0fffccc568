"""The contract's FFT capability on the simulator."""

from __future__ import annotations

from collections.abc import Callable

from simgpu.backend.fft import Geometry, Norm
from simgpu.backend.operands import Order, Range, Window
from simgpu.sim.ordering import Command
from simgpu.sim.transforms import Transform

Enqueue = Callable[[Order, Window, Window, Transform], Command]


class SimPlan:
    def __init__(self, enqueue: Enqueue, geometry: Geometry) -> None:
        self._enqueue = enqueue
        self._geometry = geometry
        self.nbytes = geometry.table_bytes

    def run(self, order: Order, dst: Range, src: Range, inverse: bool, norm: Norm) -> Command:
        transform = Transform(self._geometry, inverse, norm)
        return self._enqueue(order, dst.window, src.window, transform)


class SimFFT:
    def __init__(self, enqueue: Enqueue) -> None:
        self._enqueue = enqueue

    def plan(self, device: int, geometry: Geometry) -> SimPlan:
        return SimPlan(self._enqueue, geometry)
