"""Images and samplers. Pixels lie densely in memory, so an image's commands are rect copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simgpu.backend import signature
from simgpu.backend.operands import Window
from simgpu.driver import constants as cl
from simgpu.driver import flags as rules
from simgpu.driver import transfers
from simgpu.driver.commands import WaitList
from simgpu.driver.contexts import Context
from simgpu.driver.errors import Refusal, Unsupported
from simgpu.driver.events import Event
from simgpu.driver.formats import KINDS, Format, Geometry, Triple
from simgpu.driver.memory import HostMemory, Memory
from simgpu.driver.objects import Counted
from simgpu.driver.queries import Answers, answer
from simgpu.driver.queues import Queue
from simgpu.driver.transfers import Rect, Side
from simgpu.lanes.intrinsics.images import texels

_types = cl.mem_object_type
_START = (0, 0, 0)


class Descriptor(NamedTuple):
    """A `cl_image_desc`."""

    type: int
    shape: Triple
    layers: int
    pitches: Sequence[int]
    buffer: Memory | None = None


def create_image(
    context: Context, flags: int, format: Format, described: Descriptor, host: HostMemory | None
) -> Memory:
    rules.check_creation(flags, host is not None)
    image_type, shape, layers, pitches, buffer = described
    geometry = Geometry.checked(image_type, format, shape, layers)
    nbytes = math.prod(geometry.extents) * geometry.itemsize
    if (buffer is not None) != (image_type == _types.IMAGE1D_BUFFER):
        raise Refusal("INVALID_IMAGE_DESCRIPTOR", "a buffer goes together with IMAGE1D_BUFFER")
    if buffer is not None:
        context.check_owns(buffer, "the buffer")
        image = buffer.as_buffer().part(flags, 0, nbytes)
    elif host is None:
        image = Memory.allocate(context, flags, nbytes, None)
    else:
        window = host_pixels(geometry, host, geometry.extents, pitches)
        given = window.view(window.memory)
        if flags & cl.mem_flags.USE_HOST_PTR and not given.flags.c_contiguous:
            raise Unsupported("USE_HOST_PTR images with padded rows", "use COPY_HOST_PTR")
        image = Memory.allocate(context, flags, nbytes, given.reshape(-1))
    image.image = geometry
    return image


def geometry_of(image: Memory) -> Geometry:
    if image.image is None:
        raise Refusal("INVALID_MEM_OBJECT", "this is a buffer, where an image is needed")
    return image.image


def image_info(image: Memory, query: int) -> Any:
    geometry = geometry_of(image)
    layout = geometry.format
    answers = {
        **dict.fromkeys(("HEIGHT", "DEPTH", "ARRAY_SIZE", "NUM_MIP_LEVELS", "NUM_SAMPLES"), 0),
        **dict(zip(KINDS[geometry.type].axes, layout.size, strict=True)),
        **dict(zip(("ROW_PITCH", "SLICE_PITCH"), geometry.pitches, strict=True)),
        "FORMAT": Format.named(layout.order, layout.channel_type),
        "ELEMENT_SIZE": geometry.itemsize,
        "BUFFER": image.parent,
    }
    return answer(cl.image_info, query, answers)


def pixels(image: Memory, origin: Triple, region: Triple) -> Side:
    geometry = geometry_of(image)
    if any(a + n > limit for a, n, limit in zip(origin, region, geometry.extents, strict=True)):
        why = f"the region {region} at {origin} is not within an image of {geometry.extents}"
        raise Refusal("INVALID_VALUE", why)
    itemsize, (width, height, _) = geometry.itemsize, geometry.extents
    start, extent = ((first * itemsize, *rest) for first, *rest in (origin, region))
    return Rect(start, extent, (width * itemsize, width * height * itemsize)).of(image)


def host_pixels(
    geometry: Geometry, host: HostMemory, region: Triple, pitches: Sequence[int]
) -> Window:
    if geometry.type == _types.IMAGE1D_ARRAY:  # its layers are a slice pitch apart
        pitches = (pitches[1] or pitches[0], 0)
    return Rect(_START, (region[0] * geometry.itemsize, *region[1:]), pitches).on_host(host)


def copy_image(queue: Queue, dst: Side, src: Side, wait_list: WaitList) -> Event:
    formats = (geometry_of(side.memory).format for side in (dst, src))
    if len({(format.order, format.channel_type) for format in formats}) > 1:
        raise Refusal("IMAGE_FORMAT_MISMATCH", "both images need the same format")
    return transfers.copy(queue, "COPY_IMAGE", dst, src, wait_list)


def packed(buffer: Memory, offset: int, like: Side) -> Side:
    """Return the bytes of a buffer that hold the pixels of `like` with no gaps."""
    return Rect((offset, 0, 0), like.window.shape[::-1]).of(buffer.as_buffer())


def fill_image(queue: Queue, dst: Side, colour: bytes, wait_list: WaitList) -> Event:
    layout = texels.layout(geometry_of(dst.memory).format)
    if len(colour) < 16:
        raise Refusal("INVALID_VALUE", "a colour is four float32, int32 or uint32 values")
    channels = np.frombuffer(colour, f"{layout.suffix[0]}4", 4).reshape(4, 1)
    with np.errstate(all="ignore"):
        pattern = b"".join(channel.tobytes() for channel in layout.encode(tuple(channels)))
    return transfers.fill(queue, "FILL_IMAGE", dst, pattern, wait_list)


class Sampler(Counted):
    noun, invalid, queries = "sampler", "INVALID_SAMPLER", cl.sampler_info
    _DEFAULTS = (True, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)

    def __init__(self, context: Context, normalized: int, addressing: int, filtering: int) -> None:
        mode: Any = cl.names(cl.addressing_mode).get(addressing)
        filter: Any = cl.names(cl.filter_mode).get(filtering)
        if mode is None or filter is None or ("REPEAT" in mode and not normalized):
            why = (
                "give an addressing mode and a filter mode; repeating needs normalized coordinates"
            )
            raise Refusal("INVALID_VALUE", why)
        super().__init__(context.machine, context)
        self.context = context
        self.value = signature.Sampler(bool(normalized), mode, filter)
        self.properties: list[int] = []
        self._settings = int(normalized), addressing, filtering

    @classmethod
    def with_properties(cls, context: Context, properties: Sequence[tuple[int, int]]) -> Sampler:
        context.devices[0].require("a sampler with a list of properties")
        settings = dict(zip(sorted(cl.names(cl.sampler_properties)), cls._DEFAULTS, strict=True))
        if not dict(properties).keys() <= settings.keys():
            raise Refusal("INVALID_VALUE", "a sampler has coordinates, addressing and a filter")
        sampler = cls(context, *(settings | dict(properties)).values())
        sampler.properties = [*(item for pair in properties for item in pair), 0]
        return sampler

    def answers(self) -> Answers:
        keys = ("NORMALIZED_COORDS", "ADDRESSING_MODE", "FILTER_MODE")
        return {
            "REFERENCE_COUNT": self.references,
            "CONTEXT": self.context,
            "PROPERTIES": self.properties.copy,
            **dict(zip(keys, self._settings, strict=True)),
        }
