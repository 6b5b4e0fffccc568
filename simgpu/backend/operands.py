"""The values that commands are made of."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.signature import ImageFormat, Local, Sampler, Sizes
from simgpu.errors import Site

Handle = Any
"""A backend's own queue, allocation, kernel or event. The core only hands it back."""
Bytes = NDArray[np.uint8]
Mode = Literal["r", "w", "rw"]
MarkerKind = Literal["marker", "barrier", "listed"]
MemoryKind = Literal["device", "shared", "host"]


class Order(NamedTuple):
    """Where a command goes, what it waits for, and who asked for it."""

    queue: Handle
    after: Sequence[Handle]
    site: Site
    serial: int
    timed: bool = True
    """If not, nobody will ask for the command's `times`."""


class Window(NamedTuple):
    """Strided bytes of an allocation, or of a flat `uint8` array on the host.

    The last axis is a run of adjacent bytes. No axis is empty.
    """

    memory: Handle
    offset: int
    shape: Sizes
    strides: Sizes
    pinned: bool = False
    """For a host array: a device can reach it at full speed."""

    @classmethod
    def flat(cls, memory: Handle, offset: int, nbytes: int) -> Window:
        return cls(memory, offset, (nbytes,), (1,))

    @property
    def on_host(self) -> bool:
        return isinstance(self.memory, np.ndarray)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    @property
    def holder(self) -> range | None:
        """For a sub-buffer: all its bytes. A map or a command holds those, not the allocation."""
        return None

    def held_by(self, holder: range | None) -> Window:
        if holder is None:
            return self
        window = _HeldWindow(*self)
        window.holder = holder
        return window

    def view(self, data: Bytes) -> Bytes:
        """Return this window on `data`, which stands for the whole memory."""
        return np.ndarray(self.shape, np.uint8, data, self.offset, self.strides)


# Backends unpack windows and ranges, so what only the simulated driver needs is in no field.
class _HeldWindow(Window):
    holder: range | None = None


class Extras(NamedTuple):
    """What the simulated driver says of a pointer argument besides."""

    holder: range | None = None
    """As for a `Window`."""
    readable: bool = True
    """If not, the memory was made for kernels only to write."""
    address: int | None = None
    """For shared virtual memory, the host's address of the range's first byte."""
    start: int = 0
    """The pointer points this many bytes into the range."""


_NO_EXTRAS = Extras()


class Range(NamedTuple):
    """A pointer argument: adjacent bytes of an allocation, at any offset."""

    memory: Handle
    offset: int
    nbytes: int
    mode: Mode = "rw"
    """With "r" nothing is written; with "w" all of it is written before it is read."""
    owned: Window | None = None
    """Set when the range has gaps: the part that the kernel may touch."""

    @property
    def window(self) -> Window:
        flat = self.owned or Window.flat(self.memory, self.offset, self.nbytes)
        return flat.held_by(self.extras.holder)

    @property
    def extras(self) -> Extras:
        return _NO_EXTRAS

    def with_extras(self, extras: Extras) -> Range:
        if extras == _NO_EXTRAS:
            return self
        span = _RangeWithExtras(*self)
        span.extras = extras
        return span


class _RangeWithExtras(Range):
    extras: Extras = _NO_EXTRAS


class Image(NamedTuple):
    """An image argument, whose pixels lie densely in a range."""

    pixels: Range
    format: ImageFormat


Argument = Range | Image | Sampler | Local | bytes | None
"""A value parameter is passed as its bytes, and a null pointer as None."""


class NDRange(NamedTuple):
    """The sizes of a launch. No global size is zero, and a local size divides it."""

    global_size: Sizes
    local_size: Sizes | None
    offset: Sizes | None


def byte_span(offset: int, shape: Sizes, strides: Sizes) -> tuple[int, int]:
    """Return the first byte of a strided window, and the byte after its last."""
    lo = hi = offset
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            lo += (extent - 1) * stride
        else:
            hi += (extent - 1) * stride
    return lo, hi + 1


@functools.lru_cache(maxsize=1024)
def coalesce(shape: Sizes, dst: Sizes, src: Sizes) -> tuple[Sizes, Sizes, Sizes]:
    """Drop and merge axes of a copy, as far as both sets of strides allow."""
    axes = [(shape[-1], 1, 1)]
    for axis in range(len(shape) - 2, -1, -1):
        extent, dst_stride, src_stride = axes[-1]
        if (dst[axis], src[axis]) == (extent * dst_stride, extent * src_stride):
            axes[-1] = (extent * shape[axis], dst_stride, src_stride)
        elif shape[axis] > 1:
            axes.append((shape[axis], dst[axis], src[axis]))
    shape, dst, src = zip(*reversed(axes), strict=True)
    return shape, dst, src
