"""How each image format stores a colour."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simgpu.backend.signature import ImageFormat
from simgpu.errors import UnsupportedError
from simgpu.lanes.intrinsics.math.entry import Components, Numbers
from simgpu.lanes.sites import DType

# For each stored channel in turn, the components of the colour that it gives.
_ORDERS = {
    "R": ("r",),
    "A": ("a",),
    "RG": ("r", "g"),
    "RA": ("r", "a"),
    "RGBA": ("r", "g", "b", "a"),
    "BGRA": ("b", "g", "r", "a"),
    "ARGB": ("a", "r", "g", "b"),
    "INTENSITY": ("rgba",),
    "LUMINANCE": ("rgb",),
}
COLOUR_TYPES: dict[str, Callable[[int], Numbers]] = {
    "f": np.float32,
    "i": np.int32,
    "ui": np.uint32,
}

# The values of the CLK_ constants, which get_image_channel_order and _data_type return.
ORDER_CODES = {
    "R": 0x10B0,
    "A": 0x10B1,
    "RG": 0x10B2,
    "RA": 0x10B3,
    "RGBA": 0x10B5,
    "BGRA": 0x10B6,
    "ARGB": 0x10B7,
    "INTENSITY": 0x10B8,
    "LUMINANCE": 0x10B9,
}
_CHANNEL_TYPES = {
    "SNORM_INT8": (0x10D0, np.int8, "f"),
    "SNORM_INT16": (0x10D1, np.int16, "f"),
    "UNORM_INT8": (0x10D2, np.uint8, "f"),
    "UNORM_INT16": (0x10D3, np.uint16, "f"),
    "SIGNED_INT8": (0x10D7, np.int8, "i"),
    "SIGNED_INT16": (0x10D8, np.int16, "i"),
    "SIGNED_INT32": (0x10D9, np.int32, "i"),
    "UNSIGNED_INT8": (0x10DA, np.uint8, "ui"),
    "UNSIGNED_INT16": (0x10DB, np.uint16, "ui"),
    "UNSIGNED_INT32": (0x10DC, np.uint32, "ui"),
    "HALF_FLOAT": (0x10DD, np.float16, "f"),
    "FLOAT": (0x10DE, np.float32, "f"),
}
TYPE_CODES = {name: code for name, (code, _, _) in _CHANNEL_TYPES.items()}


@dataclass(frozen=True)
class TexelLayout:
    """A texel is `count` elements of `dtype`; `suffix` names the calls that may reach it."""

    dtype: DType
    suffix: str
    channels: tuple[str, ...]

    @property
    def count(self) -> int:
        return len(self.channels)

    @property
    def normalized(self) -> bool:
        """Integers stand for fractions, which a device need not convert exactly."""
        return self.suffix == "f" and self.dtype.kind != "f"

    def decode(self, stored: Components) -> Components:
        """Return the value of each stored channel."""
        values = tuple(each.astype(COLOUR_TYPES[self.suffix], copy=False) for each in stored)
        if not self.normalized:
            return values
        top = np.float32(np.iinfo(self.dtype).max)
        return tuple(np.maximum(value / top, np.float32(-1)) for value in values)

    def to_colour(self, values: Components) -> Components:
        """Arrange channel values as (r, g, b, a); what the format lacks is 0, or 1 for alpha."""
        number = COLOUR_TYPES[self.suffix]
        colour = {"r": number(0), "g": number(0), "b": number(0), "a": number(1)}
        for components, value in zip(self.channels, values, strict=True):
            colour.update(dict.fromkeys(components, value))
        return tuple(colour.values())

    @property
    def sources(self) -> tuple[int, ...]:
        """For each stored element, the component of a written colour that it takes."""
        return tuple("rgba".index(components[0]) for components in self.channels)

    def encode(self, colour: Components) -> Components:
        """Return the elements to store for a written colour."""
        return tuple(self._encode_channel(colour[source]) for source in self.sources)

    def _encode_channel(self, value: Numbers) -> Numbers:
        if self.dtype.kind == "f":
            return value.astype(self.dtype, copy=False)
        limits = np.iinfo(self.dtype)
        if self.normalized:
            value = np.rint(np.nan_to_num(value * np.float32(limits.max)))
        return np.clip(value, limits.min, limits.max).astype(self.dtype)


@functools.lru_cache(maxsize=256)
def layout(image: ImageFormat) -> TexelLayout:
    """Return how `image` stores a texel."""
    for name, known in ((image.order, _ORDERS), (image.channel_type, _CHANNEL_TYPES)):
        if name not in known:
            raise UnsupportedError(
                f"the simulator has no image format CL_{name}; it has {', '.join(known)}"
            )
    _, dtype, suffix = _CHANNEL_TYPES[image.channel_type]
    return TexelLayout(np.dtype(dtype), suffix, _ORDERS[image.order])
