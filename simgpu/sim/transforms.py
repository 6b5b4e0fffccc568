"""What an FFT command computes, which is NumPy's transform."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simgpu.backend.fft import Geometry, Norm
from simgpu.backend.operands import Bytes
from simgpu.errors import Finding
from simgpu.lanes.allocation import UNWRITTEN
from simgpu.sim.hostarrays import Flags

# By whether the signal is real, and whether the transform is the inverse.
_FUNCTIONS: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): np.fft.fftn,
    (False, True): np.fft.ifftn,
    (True, False): np.fft.rfftn,
    (True, True): np.fft.irfftn,
}


@dataclass(frozen=True)
class Transform:
    """Makes the bytes of the result from those of the input."""

    geometry: Geometry
    inverse: bool
    norm: Norm

    def __call__(
        self, data: Bytes, flags: Flags, report: Callable[[Finding], None]
    ) -> tuple[Bytes, Flags]:
        geometry = self.geometry
        shape, dtype = geometry.spectrum if self.inverse else geometry.signal
        if np.any(flags & UNWRITTEN):
            report(_never_written(np.broadcast_to(flags, data.shape), dtype.itemsize))
        lengths = [geometry.shape[axis] for axis in geometry.axes]
        function = _FUNCTIONS[geometry.real, self.inverse]
        with np.errstate(all="ignore"):  # a device overflows in silence
            result = function(data.view(dtype).reshape(shape), lengths, geometry.axes, self.norm)
        return np.ascontiguousarray(result).reshape(-1).view(np.uint8), 0


def _never_written(flags: Bytes, itemsize: int) -> Finding:
    unwritten = (flags.reshape(-1, itemsize) & UNWRITTEN).any(axis=1)
    return Finding(
        "uninitialized-read",
        f"an FFT reads {np.count_nonzero(unwritten)} of {unwritten.size} elements"
        " that were never written",
        fix="write all of the input first; to pad with zeros, use ctx.zeros, n= or s=",
    )
