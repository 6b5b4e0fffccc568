"""What goes into a run of a kernel, and what comes out."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.signature import ImageFormat, Local, Sampler, Sizes
from simgpu.errors import Finding
from simgpu.lanes.block import Block


@dataclass(frozen=True)
class Pointer:
    """A `__global` or `__constant` argument: the only bytes that the kernel may touch through it.

    Several arguments may lie in one block, and may overlap. A block starts at an address that
    is aligned for every type, so `offset` decides whether an access is aligned.
    """

    block: Block
    offset: int
    nbytes: int
    read_only: bool = False
    """The host promised no write: a store is a `const-write`."""
    write_only: bool = False
    """The host promised that all of it is written before it is read.

    The old contents count as never written, and a byte left out is an `incomplete-output`.
    """
    owned: NDArray[np.bool_] | None = None
    """For a view with gaps, which of the `nbytes` belong to it; the rest is out of bounds."""


@dataclass(frozen=True)
class Image:
    """An image argument, stored densely in `pixels`."""

    pixels: Pointer
    format: ImageFormat


# A value parameter is passed as its bytes, and a null pointer as None.
Argument = Pointer | Image | Sampler | Local | bytes | None


@dataclass(frozen=True)
class Launch:
    """One NDRange. The three sizes have equal length, and the local size divides the global."""

    args: tuple[Argument, ...]
    global_size: Sizes
    local_size: Sizes
    offset: Sizes
    seed: int = 0
    step_limit: int | None = None
    footprints: bool = False
    """Record which bytes of each argument were really read and written."""
    track_unspecified: bool = False
    """Mark stored values on which conforming devices may disagree as `UNSPECIFIED`."""
    nudge: int = 0
    """With `track_unspecified`, a seed for moving every inexact result by 8 to 16 ULP.

    Its negative moves each the other way. The spread of the outputs shows what a device may give.
    """


@dataclass(frozen=True)
class Footprint:
    """The bytes of one argument that a run touched: all, none, or a mask over its `nbytes`."""

    read: bool | NDArray[np.bool_]
    written: bool | NDArray[np.bool_]


@dataclass
class Outcome:
    """What a run found. A bad access is skipped and the run goes on where it can."""

    findings: list[Finding] = field(default_factory=list)
    """In order of discovery, one for each kind and kernel line. The caller adds the site."""
    footprints: dict[int, Footprint] = field(default_factory=dict)
    """By argument position, if the launch asked for them."""
    printed: str = ""
    """The output of `printf`."""
