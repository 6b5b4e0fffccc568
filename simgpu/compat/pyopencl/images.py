"""Images and samplers. Pixels lie densely in memory, so an image's commands are rect copies."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from simgpu.backend import signature
from simgpu.backend.operands import Bytes, Window
from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl import flags as rules
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.context import Context
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned, unsupported
from simgpu.compat.pyopencl.events import Event
from simgpu.compat.pyopencl.formats import KINDS, ImageFormat, is_supported, size_of
from simgpu.compat.pyopencl.hostarrays import host_bytes
from simgpu.compat.pyopencl.memory import (
    Buffer,
    MemoryObject,
    MemoryObjectHolder,
    Storage,
    buffer_storage,
    with_room,
)
from simgpu.compat.pyopencl.objects import Addressed, answer
from simgpu.compat.pyopencl.queues import CommandQueue, WaitList
from simgpu.compat.pyopencl.transfers import Side, Triple, box, copy_between, exchange, fill, padded
from simgpu.lanes.intrinsics.images import texels

_types = cl.mem_object_type


class Geometry(NamedTuple):
    """What makes a `cl_mem` an image."""

    type: int
    format: signature.ImageFormat
    itemsize: int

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

    def on_host(self, data: Bytes, region: Triple, pitches: Triple) -> Window:
        if self.type == _types.IMAGE1D_ARRAY:  # its layers are a slice pitch apart
            pitches = (pitches[1] or pitches[0], 0)
        return box(data, (), (region[0] * self.itemsize, *region[1:]), pitches)


class ImageDescriptor:
    def __init__(self) -> None:
        self.image_type = self.array_size = self.num_mip_levels = self.num_samples = 0
        self.shape: Any = ()
        self.pitches: Any = None
        self.buffer: MemoryObjectHolder | None = None


def _initial_pixels(geometry: Geometry, flags: int, hostbuf: object, pitches: Any) -> Bytes:
    data = host_bytes(hostbuf, writable=rules.writes_host_array(flags))
    window = geometry.on_host(data, geometry.extents, padded(pitches, "pitches", 0, 2))
    given = window.view(data)
    if flags & cl.mem_flags.USE_HOST_PTR and not given.flags.c_contiguous:
        raise unsupported("USE_HOST_PTR images with padded rows", "use COPY_HOST_PTR")
    return given.reshape(-1)


class Image(MemoryObject):
    @entry("clCreateImage")
    def _custom_init(
        self,
        context: Context,
        flags: int,
        format: ImageFormat,
        desc: ImageDescriptor,
        hostbuf: object = None,
    ) -> None:
        expect(context, Context, "context")
        rules.check_creation(unsigned(flags, "flags"), hostbuf)
        order, channel_type = expect(format, ImageFormat, "format")._names()
        if not is_supported(order, channel_type):
            why = f"{order} with {channel_type}; see get_supported_image_formats"
            raise Refusal("IMAGE_FORMAT_NOT_SUPPORTED", why)
        size = size_of(desc.image_type, padded(desc.shape, "shape", 1), desc.array_size)
        layout = signature.ImageFormat(size, order, channel_type)
        geometry = Geometry(desc.image_type, layout, format.itemsize)
        nbytes = math.prod(size) * format.itemsize
        if (desc.buffer is not None) != (desc.image_type == _types.IMAGE1D_BUFFER):
            raise Refusal("INVALID_IMAGE_DESCRIPTOR", "a buffer goes together with IMAGE1D_BUFFER")
        if desc.buffer is not None:
            parent = buffer_storage(desc.buffer)
            context._check_owns(parent.context, "the buffer")
            parent.check_alive()
            parent.window(0, nbytes)
            storage = parent.part(rules.inherit(parent.flags, flags), 0, nbytes)
        else:
            data = (
                None if hostbuf is None else _initial_pixels(geometry, flags, hostbuf, desc.pitches)
            )
            storage = with_room(lambda: Storage.allocate(context, flags, nbytes, data))
        storage.image = geometry
        self._hold(storage)
        if flags & cl.mem_flags.USE_HOST_PTR:
            self.hostbuf = hostbuf

    # PyOpenCL replaces `__init__`, and calls the original by one name or the other.
    __init__ = _custom_init

    @entry("clGetImageInfo")
    def get_image_info(self, param: int) -> Any:
        geometry: Geometry = self._storage.image
        layout, parent = geometry.format, self._storage.parent
        answers = {
            **dict.fromkeys(("HEIGHT", "DEPTH", "ARRAY_SIZE", "NUM_MIP_LEVELS", "NUM_SAMPLES"), 0),
            **dict(zip(KINDS[geometry.type].axes, layout.size, strict=True)),
            **dict(zip(("ROW_PITCH", "SLICE_PITCH"), geometry.pitches, strict=True)),
            "FORMAT": ImageFormat._named(layout.order, layout.channel_type),
            "ELEMENT_SIZE": geometry.itemsize,
            "BUFFER": lambda: parent and Buffer._around(parent),
        }
        return answer(cl.image_info, param, answers)


class Sampler(Addressed):
    @entry("clCreateSampler")
    def __init__(self, context: Context, *settings: Any) -> None:
        self._context = expect(context, Context, "context")
        if len(settings) != 3:
            instead = "use Sampler(context, normalized_coords, addressing_mode, filter_mode)"
            raise unsupported("sampler properties, which are OpenCL 2", instead)
        normalized, addressing, filtering = self._settings = settings
        mode: Any = cl.names(cl.addressing_mode).get(addressing)
        filter: Any = cl.names(cl.filter_mode).get(filtering)
        if mode is None or filter is None or ("REPEAT" in mode and not normalized):
            why = "give an addressing_mode and a filter_mode; repeating needs normalized_coords"
            raise Refusal("INVALID_VALUE", why)
        self._inner = signature.Sampler(bool(normalized), mode, filter)

    @entry("clGetSamplerInfo")
    def get_info(self, param: int) -> Any:
        keys = ("NORMALIZED_COORDS", "ADDRESSING_MODE", "FILTER_MODE")
        answers: dict[str, Any] = {"REFERENCE_COUNT": 1, "CONTEXT": self._context}
        return answer(
            cl.sampler_info, param, answers | dict(zip(keys, self._settings, strict=True))
        )


def pixels(image: object, origin: Any, region: Any) -> Side:
    storage = expect(image, MemoryObjectHolder, "the image")._storage
    geometry: Geometry | None = storage.image
    if geometry is None:
        raise Refusal("INVALID_MEM_OBJECT", "this is a buffer, where an image is needed")
    start, extent = padded(origin, "origin", 0), padded(region, "region", 1)
    if any(a + n > limit for a, n, limit in zip(start, extent, geometry.extents, strict=True)):
        why = f"the region {extent} at {start} is not within an image of {geometry.extents}"
        raise Refusal("INVALID_VALUE", why)
    itemsize, (width, height, _) = geometry.itemsize, geometry.extents
    start, extent = ((first * itemsize, *rest) for first, *rest in (start, extent))
    return storage, box(storage, start, extent, (width * itemsize, width * height * itemsize))


def _image_exchange(routine: str, command: str) -> Any:
    @entry(routine)
    def enqueue(
        queue: CommandQueue,
        mem: Image,
        origin: Triple,
        region: Triple,
        hostbuf: object,
        row_pitch: int = 0,
        slice_pitch: int = 0,
        wait_for: WaitList = None,
        is_blocking: bool = True,
    ) -> Event:
        device = pixels(mem, origin, region)
        data = host_bytes(hostbuf, writable=command.startswith("READ"))
        host = device[0].image.on_host(data, padded(region, "region", 1), (row_pitch, slice_pitch))
        return exchange(queue, command, device, host, hostbuf, wait_for, is_blocking)

    return enqueue


read_image = _image_exchange("clEnqueueReadImage", "READ_IMAGE")
write_image = _image_exchange("clEnqueueWriteImage", "WRITE_IMAGE")


@entry("clEnqueueCopyImage")
def copy_image(
    queue: CommandQueue,
    src: Image,
    dest: Image,
    src_origin: Triple,
    dest_origin: Triple,
    region: Triple,
    wait_for: WaitList = None,
) -> Event:
    to, origin = pixels(dest, dest_origin, region), pixels(src, src_origin, region)
    if len({(s.image.format.order, s.image.format.channel_type) for s, _ in (to, origin)}) > 1:
        raise Refusal("IMAGE_FORMAT_MISMATCH", "both images need the same format")
    return copy_between(queue, "COPY_IMAGE", to, origin, wait_for)


def _packed(buffer: object, offset: int, like: Window) -> Side:
    storage = buffer_storage(buffer)
    return storage, box(storage, (offset,), like.shape[::-1], None)


@entry("clEnqueueCopyImageToBuffer")
def copy_image_to_buffer(
    queue: CommandQueue,
    src: Image,
    dest: MemoryObjectHolder,
    origin: Triple,
    region: Triple,
    offset: int,
    wait_for: WaitList = None,
) -> Event:
    image = pixels(src, origin, region)
    buffer = _packed(dest, offset, image[1])
    return copy_between(queue, "COPY_IMAGE_TO_BUFFER", buffer, image, wait_for)


@entry("clEnqueueCopyBufferToImage")
def copy_buffer_to_image(
    queue: CommandQueue,
    src: MemoryObjectHolder,
    dest: Image,
    offset: int,
    origin: Triple,
    region: Triple,
    wait_for: WaitList = None,
) -> Event:
    image = pixels(dest, origin, region)
    buffer = _packed(src, offset, image[1])
    return copy_between(queue, "COPY_BUFFER_TO_IMAGE", image, buffer, wait_for)


@entry("clEnqueueFillImage")
def fill_image(
    queue: CommandQueue,
    mem: Image,
    color: object,
    origin: Triple,
    region: Triple,
    wait_for: WaitList = None,
) -> Event:
    image, given = pixels(mem, origin, region), host_bytes(color)
    layout = texels.layout(image[0].image.format)
    if given.size < 16:
        raise Refusal("INVALID_VALUE", "a colour is four float32, int32 or uint32 values")
    colour = given[:16].view(f"{layout.suffix[0]}4").reshape(4, 1)
    with np.errstate(all="ignore"):
        pattern = b"".join(channel.tobytes() for channel in layout.encode(tuple(colour)))
    return fill(queue, "FILL_IMAGE", image, pattern, wait_for)
