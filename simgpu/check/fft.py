"""FFT plans for both sides."""

from __future__ import annotations

from dataclasses import dataclass

from simgpu.backend.fft import FFT, Geometry, Norm, Plan
from simgpu.sim.backend import SimBackend
from simgpu.sim.fft import SimPlan, Transform


@dataclass(frozen=True)
class CheckedTransform(Transform):
    twin: Plan


class CheckedPlan(SimPlan):
    def __init__(self, backend: SimBackend, geometry: Geometry, twin: Plan) -> None:
        super().__init__(backend, geometry)
        self.nbytes = twin.nbytes
        self._twin = twin

    def transform(self, inverse: bool, norm: Norm) -> CheckedTransform:
        return CheckedTransform(self.geometry, inverse, norm, self._twin)


class CheckedFFT:
    def __init__(self, backend: SimBackend, real: FFT) -> None:
        self._backend = backend
        self._real = real

    def plan(self, device: int, geometry: Geometry) -> CheckedPlan:
        return CheckedPlan(self._backend, geometry, self._real.plan(device, geometry))
