"""The optional FFT capability of a backend.

The core reduces every call of `simgpu.fft` to the few transforms described here: it pads, crops,
packs and converts, drops axes of length 1, and splits what has too many axes.
"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from simgpu.backend.operands import Handle, Order, Range
from simgpu.backend.signature import Sizes

MAX_AXES = 3
Norm = Literal["backward", "ortho", "forward"]
Form = tuple[Sizes, np.dtype[Any]]
"""The shape and dtype of a dense array in C order."""


class Geometry(NamedTuple):
    """What a plan is made for. One plan serves both directions and every norm."""

    shape: Sizes
    """Of the signal. Every extent is above 1, and no two batch axes are neighbours."""
    axes: Sizes
    """Ascending, and at most `MAX_AXES`. The other axes are batches."""
    double: bool
    real: bool = False
    """The signal is real, and the last axis, which is transformed, is halved in the spectrum."""
    in_place: bool = False
    """Both ranges of a run are the same. Never with `real`."""

    @property
    def points(self) -> int:
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def signal(self) -> Form:
        return self.shape, np.dtype(("fF", "dD")[self.double][not self.real])

    @property
    def spectrum(self) -> Form:
        last = self.shape[-1] // 2 + 1 if self.real else self.shape[-1]
        return (*self.shape[:-1], last), np.dtype("FD"[self.double])

    @property
    def table_bytes(self) -> int:
        """The size of one table of twiddle factors for each axis."""
        return sum(self.shape[axis] for axis in self.axes) * self.spectrum[1].itemsize


class Plan(Protocol):
    """A transform that is ready to run on one device. Dropping it frees it, once it is idle."""

    @property
    def nbytes(self) -> int:
        """The device memory that it holds."""

    def run(self, order: Order, dst: Range, src: Range, inverse: bool, norm: Norm) -> Handle:
        """Enqueue the transform as one command, with NumPy's meaning of `norm`.

        Both ranges start at aligned offsets. An inverse real transform has one axis, gets real
        zero and Nyquist bins, and may overwrite `src`; no other changes it, unless it is `dst`.
        """


class FFT(Protocol):
    def plan(self, device: int, geometry: Geometry) -> Plan:
        """Make a plan, or raise `OutOfMemoryError`. Called outside the lock, one at a time."""
