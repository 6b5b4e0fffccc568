"""FFT plans for both sides."""

from __future__ import annotations

from simgpu.backend.fft import FFT, Geometry, Norm, Plan
from simgpu.backend.operands import Handle, Order, Range
from simgpu.sim.backend import SimBackend
from simgpu.sim.transforms import Transform


class CheckedPlan:
    def __init__(self, sim: SimBackend, geometry: Geometry, twin: Plan) -> None:
        self.nbytes = twin.nbytes
        self._sim = sim
        self._geometry = geometry
        self._twin = twin

    def run(self, order: Order, dst: Range, src: Range, inverse: bool, norm: Norm) -> Handle:
        transform = Transform(self._geometry, inverse, norm)
        return self._sim.transform(order, dst.window, src.window, transform, self._twin)


class CheckedFFT:
    def __init__(self, sim: SimBackend, real: FFT) -> None:
        self._sim = sim
        self._real = real

    def plan(self, device: int, geometry: Geometry) -> CheckedPlan:
        return CheckedPlan(self._sim, geometry, self._real.plan(device, geometry))
