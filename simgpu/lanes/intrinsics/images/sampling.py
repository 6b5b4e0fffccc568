"""The arithmetic of image access: which texels a coordinate names, and how they combine.

A read is `taps = locate(...)`, a load of texel `tap.index` for each tap, then `blend(...)`.
A write is `locate(...)` with no sampler, which gives one tap, and a store of the elements that
`texels.layout(image).encode(colour)` gives.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simgpu.backend.signature import ImageFormat, Sampler
from simgpu.lanes.intrinsics.images import texels
from simgpu.lanes.intrinsics.math.entry import Components, Numbers

_HALF = np.float32(0.5)
_ONE = np.float32(1)
# Far outside any image, yet safe to turn into an integer and to add 1 to.
_FAR = np.float32(2**30)


class Tap(NamedTuple):
    """One texel of an access, or one of its coordinates."""

    index: Numbers
    """This int64 numbers the texel in the dense image. It is always inside, and safe to load."""
    border: Numbers | None = None
    """This is true where the border colour stands in for the texel."""
    weight: Numbers | None = None
    """This is the texel's share under a linear filter."""


class Texels(NamedTuple):
    """The texels that one call touches."""

    taps: list[Tap]
    outside: Numbers | None
    """This is true where the coordinate leaves the image and no addressing mode allows that."""


class Misuse(enum.Enum):
    """A way in which the specification leaves a read undefined: what was done, and the fix."""

    CHANNEL_TYPE = (
        "on an image whose channel type that function cannot read",
        "use read_imagef for normalized and float channels, read_imagei for CL_SIGNED_INT* "
        "and read_imageui for CL_UNSIGNED_INT*",
    )
    NOT_FENCED = (
        "on a texel that it has written, with no fence since",
        "call atomic_work_item_fence(CLK_IMAGE_MEM_FENCE, memory_order_acq_rel, "
        "memory_scope_work_item) between the write and the read",
    )
    WRAPS_UNNORMALIZED = (
        "with a repeating sampler whose coordinates are not normalized",
        "add CLK_NORMALIZED_COORDS_TRUE to the sampler, or use a clamping addressing mode",
    )
    INTEGER_NORMALIZED = (
        "with integer coordinates and a sampler whose coordinates are normalized",
        "use CLK_NORMALIZED_COORDS_FALSE, or pass floats from 0 to 1",
    )
    INTEGER_LINEAR = (
        "with integer coordinates and a linear filter",
        "use CLK_FILTER_NEAREST, or pass float coordinates",
    )
    LINEAR_INTEGERS = (
        "with a linear filter, which only read_imagef has",
        "use CLK_FILTER_NEAREST, or an image of floats",
    )
    NOT_FINITE = (
        "with a coordinate that is infinite or NaN",
        "keep the coordinates finite",
    )
    FILTERS_NOT_FINITE = (
        "with a linear filter beside a texel that is infinite or NaN",
        "use CLK_FILTER_NEAREST and blend in the kernel, or keep the texels finite",
    )
    ALSO_WRITTEN = (
        "on an image that the kernel also writes, through another argument",
        "write to a second image; a device may read through a cache that sees no writes",
    )
    SAMPLERS_DISAGREE = (
        "on an image that the kernel reads with both normalized and unnormalized coordinates",
        "give all the samplers of one image the same CLK_NORMALIZED_COORDS_* flag",
    )


def misuse(
    layout: texels.TexelLayout, sampler: Sampler | None, integer_coords: bool, suffix: str
) -> Misuse | None:
    """Say why a call of `read_image<suffix>` is undefined in every lane, if it is."""
    sampler = sampler or Sampler()
    linear, wraps = sampler.filter == "LINEAR", sampler.addressing.endswith("REPEAT")
    broken = {
        Misuse.CHANNEL_TYPE: layout.suffix != suffix,
        Misuse.WRAPS_UNNORMALIZED: wraps and not sampler.normalized,
        Misuse.INTEGER_NORMALIZED: integer_coords and sampler.normalized,
        Misuse.INTEGER_LINEAR: integer_coords and linear,
        Misuse.LINEAR_INTEGERS: suffix != "f" and linear,
    }
    return next((rule for rule, is_broken in broken.items() if is_broken), None)


def locate(
    image: ImageFormat, sampler: Sampler | None, coord: Numbers | Components, layered: bool = False
) -> Texels:
    """Return the texels at `coord`, which is a scalar or a vector of int32 or float32.

    In a `layered` image, the last of `image.size` counts layers. Integer coordinates name a
    texel whatever the sampler's filter is, as they do on devices.
    """
    coords = coord if isinstance(coord, tuple) else (coord,)
    axes: list[list[Tap]] = []
    outside = []
    for axis, (position, size) in enumerate(zip(coords, image.size, strict=False)):
        if layered and sampler and axis == len(image.size) - 1:
            axes.append([Tap(np.clip(_to_index(np.rint(position)), 0, size - 1))])
            continue
        taps, left = _locate_on_axis(position, size, sampler or Sampler())
        axes.append(taps)
        outside.append(left)
    corners = [_corner(taps, image.size) for taps in itertools.product(*axes)]
    return Texels(corners, _combine(operator.or_, outside))


def blend(image: ImageFormat, taps: Sequence[Tap], loaded: Sequence[Components]) -> Components:
    """Return the four components of a read, given each tap's stored elements."""
    layout = texels.layout(image)
    weighted = []
    for tap, stored in zip(taps, loaded, strict=True):
        if tap.border is not None:
            # Zero bits are the border colour in every format.
            stored = tuple(np.where(tap.border, layout.dtype.type(0), each) for each in stored)
        channels = layout.decode(stored)
        if tap.weight is None or layout.suffix != "f":
            return layout.to_colour(channels)
        weighted.append([tap.weight * channel for channel in channels])
    return layout.to_colour(tuple(_combine(operator.add, c) for c in zip(*weighted, strict=True)))


def _combine(function: Callable[..., Numbers], values: Sequence[Numbers | None]) -> Numbers:
    present = [value for value in values if value is not None]
    return functools.reduce(function, present) if present else None


def _corner(taps: Sequence[Tap], sizes: Sequence[int]) -> Tap:
    index = taps[-1].index
    for tap, size in zip(taps[-2::-1], sizes[-2::-1], strict=True):
        index = index * size + tap.index
    return Tap(
        index,
        _combine(operator.or_, [tap.border for tap in taps]),
        _combine(operator.mul, [tap.weight for tap in taps]),
    )


def _to_index(whole: Numbers) -> Numbers:
    """Convert whole numbers to int64; fmax also sends NaN to a place outside the image."""
    return np.fmin(np.fmax(whole, -_FAR), _FAR).astype(np.int64)


def _locate_on_axis(
    position: Numbers, size: int, sampler: Sampler
) -> tuple[list[Tap], Numbers | None]:
    mode = sampler.addressing
    if position.dtype.kind != "f":
        index = position.astype(np.int64)
        outside = (index < 0) | (index >= size) if mode == "NONE" else None
        return [_address(index, size, mode)], outside

    if sampler.normalized:
        if mode == "REPEAT":
            position = position - np.floor(position)
        elif mode == "MIRRORED_REPEAT":
            position = np.abs(position - 2 * np.rint(_HALF * position))
        position = position * np.float32(size)
    if sampler.filter == "NEAREST":
        outside = ~((position >= 0) & (position < size)) if mode == "NONE" else None
        return [_address(_to_index(np.floor(position)), size, mode)], outside

    # Within half a texel of the edge the filter reaches past it, but the coordinate does not.
    outside = ~((position >= 0) & (position <= size)) if mode == "NONE" else None
    shifted = position - _HALF
    whole = np.floor(shifted)
    share = shifted - whole
    index = _to_index(whole)
    return [
        _address(index, size, mode)._replace(weight=_ONE - share),
        _address(index + 1, size, mode)._replace(weight=share),
    ], outside


def _address(index: Numbers, size: int, mode: str) -> Tap:
    if mode == "REPEAT":
        return Tap(index % size)
    inside = np.minimum(np.maximum(index, 0), size - 1)
    return Tap(inside, inside != index if mode == "CLAMP" else None)
