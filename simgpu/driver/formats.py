"""The kinds, sizes and formats that an image may have. Its pixels lie densely in memory."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from simgpu.backend import signature
from simgpu.driver import constants as cl
from simgpu.driver import flags as rules
from simgpu.driver.devices import COMMON
from simgpu.driver.errors import Refusal
from simgpu.lanes.intrinsics.images import texels

Triple = tuple[int, ...]


class Kind(NamedTuple):
    type_name: str
    """In OpenCL C."""
    axes: dict[str, str]
    """The `image_info` of each axis, with the `device_info` that limits it."""


_types = cl.mem_object_type
_ROW = {"WIDTH": "IMAGE2D_MAX_WIDTH"}
_PLANE = _ROW | {"HEIGHT": "IMAGE2D_MAX_HEIGHT"}
_LAYERS = {"ARRAY_SIZE": "IMAGE_MAX_ARRAY_SIZE"}
KINDS = {
    _types.IMAGE1D: Kind("image1d_t", _ROW),
    _types.IMAGE1D_BUFFER: Kind("image1d_buffer_t", {"WIDTH": "IMAGE_MAX_BUFFER_SIZE"}),
    _types.IMAGE1D_ARRAY: Kind("image1d_array_t", _ROW | _LAYERS),
    _types.IMAGE2D: Kind("image2d_t", _PLANE),
    _types.IMAGE2D_ARRAY: Kind("image2d_array_t", _PLANE | _LAYERS),
    _types.IMAGE3D: Kind(
        "image3d_t", {axis: f"IMAGE3D_MAX_{axis}" for axis in ("WIDTH", "HEIGHT", "DEPTH")}
    ),
}
# The specification allows these orders with some channel types only.
_TYPES_OF_ORDER = {
    "BGRA": ("INT8",),
    "ARGB": ("INT8",),
    "INTENSITY": ("NORM", "FLOAT"),
    "LUMINANCE": ("NORM", "FLOAT"),
}
_ORDER_NAMES = cl.names(cl.channel_order) | {
    code: name for name, code in texels.ORDER_CODES.items()
}


class Format(NamedTuple):
    """A `cl_image_format`."""

    order: int
    channel_type: int

    @classmethod
    def named(cls, order: str, channel_type: str) -> Format:
        return cls(texels.ORDER_CODES[order], texels.TYPE_CODES[channel_type])

    def names(self) -> tuple[str, str]:
        try:
            return _ORDER_NAMES[self.order], cl.names(cl.channel_type)[self.channel_type]
        except KeyError:
            why = "the format needs a channel order and a channel type, in that order"
            raise Refusal("INVALID_IMAGE_FORMAT_DESCRIPTOR", why) from None

    @property
    def channel_count(self) -> int:
        order = self.names()[0]
        return 1 if order in ("INTENSITY", "LUMINANCE") else len(order)

    @property
    def channel_bytes(self) -> int:
        name = self.names()[1]
        if name not in texels.TYPE_CODES:  # all channels are packed in one short or int
            return 2 if "SHORT" in name else 4
        return texels.layout(signature.ImageFormat((), "R", name)).dtype.itemsize


class Geometry(NamedTuple):
    """What makes a memory object an image."""

    type: int
    format: signature.ImageFormat
    itemsize: int

    @classmethod
    def checked(cls, image_type: int, format: Format, shape: Triple, layers: int) -> Geometry:
        order, channel_type = format.names()
        if not _is_supported(order, channel_type):
            why = f"{order} with {channel_type}; ask for the supported image formats"
            raise Refusal("IMAGE_FORMAT_NOT_SUPPORTED", why)
        if image_type not in KINDS:
            raise Refusal("INVALID_IMAGE_DESCRIPTOR", "image_type is no type of an image")
        size = []
        for (axis, limit), extent in zip(KINDS[image_type].axes.items(), shape, strict=False):
            size.append(layers if axis == "ARRAY_SIZE" else extent)
            if not 0 < size[-1] <= COMMON[limit]:
                why = f"the {axis.lower()} is {size[-1]}; it must be from 1 to {COMMON[limit]}"
                raise Refusal("INVALID_IMAGE_SIZE", why)
        layout = signature.ImageFormat(tuple(size), order, channel_type)
        return cls(image_type, layout, format.channel_count * format.channel_bytes)

    @property
    def extents(self) -> Triple:
        return (*self.format.size, 1, 1)[:3]

    @property
    def pitches(self) -> tuple[int, int]:
        """As OpenCL reports them: an image with a single slice has no slice pitch."""
        width, height, _ = self.extents
        row = width * self.itemsize
        if self.type == _types.IMAGE1D_ARRAY:
            return row, row
        return row, row * height if len(self.format.size) == 3 else 0


def _is_supported(order: str, channel_type: str) -> bool:
    known = order in texels.ORDER_CODES and channel_type in texels.TYPE_CODES
    return known and any(part in channel_type for part in _TYPES_OF_ORDER.get(order, ("",)))


def supported(flags: int, image_type: int) -> list[Format]:
    rules.check_valid(flags & ~cl.mem_flags.KERNEL_READ_AND_WRITE)
    if image_type not in KINDS:
        raise Refusal("INVALID_VALUE", "image_type is no type of an image")
    pairs = itertools.product(texels.ORDER_CODES, texels.TYPE_CODES)
    return [Format.named(*pair) for pair in pairs if _is_supported(*pair)]
