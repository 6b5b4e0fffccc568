"""What the host needs to know about a kernel, and the values it passes besides memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

ParamKind = Literal["global", "constant", "local", "value", "image", "sampler"]
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Param:
    """One parameter of a kernel."""

    name: str
    kind: ParamKind
    type_name: str
    """As a driver reports it: `float*`, `uint`, `Particle*`, `image2d_t`."""
    dtype: np.dtype[Any] | None = None
    """The layout of the value or of the pointee; None for `void` and for unknown types.

    A vector is a subarray dtype of its stored width: `float3` is `(float32, (4,))`. A struct
    or a union has explicit offsets and itemsize, and fields that follow the same rules.
    """
    width: int = 1
    """The declared number of components: 3 for `float3` and for `float3*`."""
    const: bool = False
    """The kernel cannot write through it: `const`, `__constant`, or a `read_only` image."""
    texel: Literal["f", "i", "ui"] | None = None
    """For an image, the suffix of the `read_image` and `write_image` calls that reach it."""
    read_write: bool = False
    """It is an image that the kernel may both read and write."""


@dataclass(frozen=True)
class Signature:
    """A kernel as the host sees it."""

    name: str
    params: tuple[Param, ...]
    required_local_size: Sizes | None = None
    """Three sizes, from `reqd_work_group_size`."""
    local_bytes: int = 0
    """Local memory that the kernel declares itself."""
    max_work_group_size: int | None = None
    """The kernel's own limit, where a driver gives one. NVIDIA's runs larger groups too."""
    non_uniform: bool = False
    """A local size need not divide the global size; the last groups are then smaller."""
    sub_group_size: int | None = None
    """The size of its sub-groups, if that is not simply the device's `warp_size`."""
    global_bytes: int = 0
    """The variables of its program in global memory take this much."""


@dataclass(frozen=True)
class Local:
    """The size of a `__local` pointer argument."""

    nbytes: int


@dataclass(frozen=True)
class Sampler:
    """A `sampler_t` argument."""

    normalized: bool = False
    addressing: Literal["NONE", "CLAMP_TO_EDGE", "CLAMP", "REPEAT", "MIRRORED_REPEAT"] = "NONE"
    filter: Literal["NEAREST", "LINEAR"] = "NEAREST"


@dataclass(frozen=True)
class ImageFormat:
    """How to read dense bytes as an image."""

    size: Sizes
    """Width, then height and depth (or layers) where the image has them."""
    order: str
    """OpenCL's channel order without its prefix: `R`, `RG`, `RGBA`, `BGRA` ..."""
    channel_type: str
    """OpenCL's channel type without its prefix: `FLOAT`, `UNORM_INT8`, `SIGNED_INT32` ..."""
