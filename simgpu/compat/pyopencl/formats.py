"""The kinds, sizes and formats that an image may have."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from simgpu.backend import signature
from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.context import Context
from simgpu.compat.pyopencl.devices import COMMON
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned
from simgpu.lanes.intrinsics.images import texels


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


def size_of(image_type: int, shape: tuple[int, ...], array_size: int) -> tuple[int, ...]:
    if image_type not in KINDS:
        raise Refusal("INVALID_IMAGE_DESCRIPTOR", "image_type is no mem_object_type of an image")
    size = []
    for (axis, limit), extent in zip(KINDS[image_type].axes.items(), shape, strict=False):
        # PyOpenCL takes the third extent as the number of layers, even of a 1-D array.
        size.append((array_size or shape[2]) if axis == "ARRAY_SIZE" else extent)
        if not 0 < size[-1] <= unsigned(COMMON[limit], limit):
            why = f"the {axis.lower()} is {size[-1]}; it must be from 1 to {COMMON[limit]}"
            raise Refusal("INVALID_IMAGE_SIZE", why)
    return tuple(size)


def is_supported(order: str, channel_type: str) -> bool:
    known = order in texels.ORDER_CODES and channel_type in texels.TYPE_CODES
    return known and any(part in channel_type for part in _TYPES_OF_ORDER.get(order, ("",)))


class ImageFormat:
    __slots__ = ("channel_data_type", "channel_order")

    def __init__(self, channel_order: int, channel_data_type: int) -> None:
        self.channel_order = unsigned(channel_order, "the channel order")
        self.channel_data_type = unsigned(channel_data_type, "the channel type")

    @classmethod
    def _named(cls, order: str, channel_type: str) -> ImageFormat:
        return cls(texels.ORDER_CODES[order], texels.TYPE_CODES[channel_type])

    def _names(self) -> tuple[str, str]:
        try:
            return _ORDER_NAMES[self.channel_order], cl.names(cl.channel_type)[
                self.channel_data_type
            ]
        except KeyError:
            why = "the format needs a channel_order and a channel_type, in that order"
            raise Refusal("INVALID_IMAGE_FORMAT_DESCRIPTOR", why) from None

    @property
    @entry("ImageFormat.channel_count")
    def channel_count(self) -> int:
        order = self._names()[0]
        return 1 if order in ("INTENSITY", "LUMINANCE") else len(order)

    @property
    @entry("ImageFormat.dtype_size")
    def dtype_size(self) -> int:
        name = self._names()[1]
        if name not in texels.TYPE_CODES:  # all channels are packed in one short or int
            return 2 if "SHORT" in name else 4
        return texels.layout(signature.ImageFormat((), "R", name)).dtype.itemsize

    @property
    def itemsize(self) -> int:
        return self.channel_count * self.dtype_size


@entry("clGetSupportedImageFormats")
def get_supported_image_formats(context: Context, flags: int, image_type: int) -> list[ImageFormat]:
    expect(context, Context, "context")
    if image_type not in KINDS:
        raise Refusal("INVALID_VALUE", "image_type is no mem_object_type of an image")
    pairs = itertools.product(texels.ORDER_CODES, texels.TYPE_CODES)
    return [ImageFormat._named(*pair) for pair in pairs if is_supported(*pair)]
