"""Images, their formats, and samplers."""

from __future__ import annotations

from typing import Any

from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.contexts import Context
from simgpu.compat.pyopencl.errors import expect, padded, unsigned
from simgpu.compat.pyopencl.events import Event, WaitList, listed
from simgpu.compat.pyopencl.hostarrays import host_bytes, host_memory
from simgpu.compat.pyopencl.memory import MemoryObject, MemoryObjectHolder, memory_in, with_room
from simgpu.compat.pyopencl.objects import Wrapper, inner, pythonic
from simgpu.compat.pyopencl.queues import CommandQueue, pairs_in, usable
from simgpu.compat.pyopencl.transfers import exchange
from simgpu.driver import flags as rules
from simgpu.driver import formats, images, transfers
from simgpu.driver.formats import Format, Triple
from simgpu.driver.memory import Memory
from simgpu.driver.transfers import Side


class ImageFormat:
    __slots__ = ("channel_data_type", "channel_order")

    def __init__(self, channel_order: int, channel_data_type: int) -> None:
        self.channel_order = unsigned(channel_order, "the channel order")
        self.channel_data_type = unsigned(channel_data_type, "the channel type")

    def _format(self) -> Format:
        return Format(self.channel_order, self.channel_data_type)

    @property
    @entry("ImageFormat.channel_count")
    def channel_count(self) -> int:
        return self._format().channel_count

    @property
    @entry("ImageFormat.dtype_size")
    def dtype_size(self) -> int:
        return self._format().channel_bytes

    @property
    def itemsize(self) -> int:
        return self.channel_count * self.dtype_size


@entry("clGetSupportedImageFormats")
def get_supported_image_formats(context: Context, flags: int, image_type: int) -> list[ImageFormat]:
    expect(context, Context, "context")
    return [ImageFormat(*each) for each in formats.supported(unsigned(flags, "flags"), image_type)]


class ImageDescriptor:
    def __init__(self) -> None:
        self.image_type = self.array_size = self.num_mip_levels = self.num_samples = 0
        self.shape: Any = ()
        self.pitches: Any = None
        self.buffer: MemoryObjectHolder | None = None


class Image(MemoryObject, wraps=Memory):
    @staticmethod
    def _suits(inner: Memory) -> bool:
        return inner.image is not None

    @entry("clCreateImage")
    def _custom_init(
        self,
        context: Context,
        flags: int,
        format: ImageFormat,
        desc: ImageDescriptor,
        hostbuf: object = None,
    ) -> None:
        owner, flags = inner(context, Context, "context"), unsigned(flags, "flags")
        layout, shape = (
            expect(format, ImageFormat, "format")._format(),
            padded(desc.shape, "shape", 1),
        )
        described = images.Descriptor(
            desc.image_type,
            shape,
            desc.array_size or shape[2],  # PyOpenCL takes that for the layers, even of a 1-D array
            padded(desc.pitches, "pitches", 0, 2),
            None if desc.buffer is None else memory_in(desc.buffer),
        )
        host = None
        if hostbuf is not None:
            host = host_memory(host_bytes(hostbuf, writable=rules.writes_host_array(flags)))
        image = with_room(lambda: images.create_image(owner, flags, layout, described, host))
        self._own_on(image, hostbuf)

    # PyOpenCL replaces `__init__`, and calls the original by one name or the other.
    __init__ = _custom_init

    @entry("clGetImageInfo")
    def get_image_info(self, param: int) -> Any:
        found = images.image_info(self._inner, unsigned(param, "the query"))
        return ImageFormat(*found) if isinstance(found, Format) else pythonic(found)


class Sampler(Wrapper[images.Sampler], wraps=images.Sampler, query="clGetSamplerInfo"):
    @entry("clCreateSampler")
    def __init__(self, context: Context, *settings: Any) -> None:
        owner = inner(context, Context, "context")
        if len(settings) == 1:
            self._own(images.Sampler.with_properties(owner, pairs_in(*settings)))
        else:
            self._own(images.Sampler(owner, *settings))


def _pixels(image: object, origin: Any, region: Any) -> Side:
    return images.pixels(memory_in(image), padded(origin, "origin", 0), padded(region, "region", 1))


def _image_exchange(routine: str, type: str) -> Any:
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
        device = _pixels(mem, origin, region)
        host = images.host_pixels(
            images.geometry_of(device.memory),
            host_memory(host_bytes(hostbuf, writable=type.startswith("READ"))),
            padded(region, "region", 1),
            padded((row_pitch, slice_pitch), "pitches", 0, 2),
        )
        return exchange(queue, type, (device, host), hostbuf, wait_for, is_blocking)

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
    to, origin = _pixels(dest, dest_origin, region), _pixels(src, src_origin, region)
    return Event._owning(images.copy_image(usable(queue), to, origin, listed(wait_for)))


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
    image = _pixels(src, origin, region)
    buffer = images.packed(memory_in(dest), unsigned(offset, "offset"), image)
    event = transfers.copy(usable(queue), "COPY_IMAGE_TO_BUFFER", buffer, image, listed(wait_for))
    return Event._owning(event)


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
    image = _pixels(dest, origin, region)
    buffer = images.packed(memory_in(src), unsigned(offset, "offset"), image)
    event = transfers.copy(usable(queue), "COPY_BUFFER_TO_IMAGE", image, buffer, listed(wait_for))
    return Event._owning(event)


@entry("clEnqueueFillImage")
def fill_image(
    queue: CommandQueue,
    mem: Image,
    color: object,
    origin: Triple,
    region: Triple,
    wait_for: WaitList = None,
) -> Event:
    image, colour = _pixels(mem, origin, region), host_bytes(color).tobytes()
    return Event._owning(images.fill_image(usable(queue), image, colour, listed(wait_for)))
