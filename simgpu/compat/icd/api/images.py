"""Images and samplers."""

import ctypes

from simgpu.compat.icd import data, handles
from simgpu.compat.icd.abi import After, Bits, Mapped, Pointer, Size, UInt, routine
from simgpu.compat.icd.api import objects
from simgpu.compat.icd.api.events import may_block
from simgpu.compat.icd.api.memory import check_no_properties, optional_host, triple
from simgpu.driver import constants as cl
from simgpu.driver import formats, images, maps, transfers
from simgpu.driver.contexts import Context
from simgpu.driver.errors import Refusal
from simgpu.driver.events import Event
from simgpu.driver.formats import Format
from simgpu.driver.images import Descriptor, Sampler
from simgpu.driver.memory import Memory
from simgpu.driver.queues import Queue
from simgpu.driver.transfers import Side

_COLOUR_BYTES = 16

objects.define("Sampler", Sampler)
objects.define_query("clGetImageInfo", Memory, images.image_info)


class _ImageDesc(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("shape", ctypes.c_size_t * 3),
        ("layers", ctypes.c_size_t),
        ("pitches", ctypes.c_size_t * 2),
        ("mip_levels", ctypes.c_uint32),
        ("samples", ctypes.c_uint32),
        ("buffer", ctypes.c_size_t),
    )


def _create(context: Context, flags: int, format: int, described: Descriptor, host: int) -> Memory:
    if not format:
        raise Refusal("INVALID_IMAGE_FORMAT_DESCRIPTOR", "the format is null")
    layout = Format(*(ctypes.c_uint32 * 2).from_address(format))
    return images.create_image(context, flags, layout, described, optional_host(host))


@routine
def clCreateImage(
    context: Context, flags: Bits, format: Pointer, desc: Pointer, host: Pointer
) -> Memory:
    given = _ImageDesc.from_address(desc) if desc else None
    if given is None or given.mip_levels or given.samples:
        raise Refusal("INVALID_IMAGE_DESCRIPTOR", "give one with no mip levels and no samples")
    buffer = given.buffer and handles.lookup(given.buffer, Memory, "INVALID_IMAGE_DESCRIPTOR")
    sizes = tuple(given.shape), given.layers, tuple(given.pitches)
    return _create(context, flags, format, Descriptor(given.type, *sizes, buffer or None), host)


@routine
def clCreateImageWithProperties(
    context: Context,
    properties: Pointer,
    flags: Bits,
    format: Pointer,
    desc: Pointer,
    host: Pointer,
) -> Memory:
    check_no_properties(context, properties)
    return clCreateImage(context, flags, format, desc, host)


@routine
def clCreateImage2D(
    context: Context,
    flags: Bits,
    format: Pointer,
    width: Size,
    height: Size,
    row: Size,
    host: Pointer,
) -> Memory:
    described = Descriptor(cl.mem_object_type.IMAGE2D, (width, height, 1), 0, (row, 0))
    return _create(context, flags, format, described, host)


@routine
def clCreateImage3D(
    context: Context,
    flags: Bits,
    format: Pointer,
    width: Size,
    height: Size,
    depth: Size,
    row: Size,
    plane: Size,
    host: Pointer,
) -> Memory:
    described = Descriptor(cl.mem_object_type.IMAGE3D, (width, height, depth), 0, (row, plane))
    return _create(context, flags, format, described, host)


@routine
def clGetSupportedImageFormats(
    context: Context, flags: Bits, type: UInt, room: UInt, out: Pointer, count_out: Pointer
) -> None:
    data.reply_list(formats.supported(flags, type), room, out, count_out)


@routine
def clCreateSampler(context: Context, normalized: UInt, addressing: UInt, filter: UInt) -> Sampler:
    return Sampler(context, normalized, addressing, filter)


@routine
def clCreateSamplerWithProperties(context: Context, properties: Pointer) -> Sampler:
    return Sampler.with_properties(context, data.properties(properties))


def _pixels(image: Memory, origin: int, region: int) -> Side:
    return images.pixels(image, triple(origin), triple(region))


def _define_exchange(verb: str) -> None:
    def exchange(
        queue: Queue,
        image: Memory,
        blocking: UInt,
        origin: Pointer,
        region: Pointer,
        row: Size,
        plane: Size,
        host: Pointer,
        after: After,
    ) -> Event:
        device, geometry = _pixels(image, origin, region), images.geometry_of(image)
        window = images.host_pixels(geometry, data.host_memory(host), triple(region), (row, plane))
        type = f"{verb.upper()}_IMAGE"
        return transfers.exchange(queue, type, device, window, after, may_block(blocking))

    routine(exchange, f"clEnqueue{verb}Image")


_define_exchange("Read")
_define_exchange("Write")


@routine
def clEnqueueCopyImage(
    queue: Queue,
    src: Memory,
    dst: Memory,
    src_origin: Pointer,
    dst_origin: Pointer,
    region: Pointer,
    after: After,
) -> Event:
    to, origin = _pixels(dst, dst_origin, region), _pixels(src, src_origin, region)
    return images.copy_image(queue, to, origin, after)


@routine
def clEnqueueCopyImageToBuffer(
    queue: Queue,
    src: Memory,
    dst: Memory,
    origin: Pointer,
    region: Pointer,
    offset: Size,
    after: After,
) -> Event:
    image = _pixels(src, origin, region)
    buffer = images.packed(dst, offset, image)
    return transfers.copy(queue, "COPY_IMAGE_TO_BUFFER", buffer, image, after)


@routine
def clEnqueueCopyBufferToImage(
    queue: Queue,
    src: Memory,
    dst: Memory,
    offset: Size,
    origin: Pointer,
    region: Pointer,
    after: After,
) -> Event:
    image = _pixels(dst, origin, region)
    buffer = images.packed(src, offset, image)
    return transfers.copy(queue, "COPY_BUFFER_TO_IMAGE", image, buffer, after)


@routine
def clEnqueueFillImage(
    queue: Queue, image: Memory, colour: Pointer, origin: Pointer, region: Pointer, after: After
) -> Event:
    side = _pixels(image, origin, region)
    given = ctypes.string_at(data.needed(colour, "the colour"), _COLOUR_BYTES)
    return images.fill_image(queue, side, given, after)


@routine
def clEnqueueMapImage(
    queue: Queue,
    image: Memory,
    blocking: UInt,
    flags: Bits,
    origin: Pointer,
    region: Pointer,
    row_out: Pointer,
    plane_out: Pointer,
    after: After,
) -> Mapped:
    mapping = maps.of_image(queue, image, flags, triple(origin), triple(region))
    row, plane = images.geometry_of(image).pitches
    data.put(data.needed(row_out, "the row pitch"), row)
    data.put(data.needed(plane_out, "the slice pitch") if plane else plane_out, plane)
    return mapping.open("MAP_IMAGE", after, may_block(blocking)), mapping.data.ctypes.data
