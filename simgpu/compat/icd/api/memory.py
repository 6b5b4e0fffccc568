"""Buffers, and their commands."""

import ctypes

from simgpu.backend.operands import Window
from simgpu.compat.icd import data
from simgpu.compat.icd.abi import After, Bits, Mapped, Pointer, Size, UInt, objects_at, routine
from simgpu.compat.icd.api import objects
from simgpu.compat.icd.api.events import may_block
from simgpu.driver import maps, transfers
from simgpu.driver.contexts import Context
from simgpu.driver.errors import Refusal
from simgpu.driver.events import Event
from simgpu.driver.formats import Triple
from simgpu.driver.memory import HostMemory, Memory, create_buffer
from simgpu.driver.queues import Queue
from simgpu.driver.transfers import Rect

_CREATE_TYPE_REGION = 0x1220

objects.define("MemObject", Memory)


def optional_host(address: int) -> HostMemory | None:
    return data.host_memory(address) if address else None


def triple(address: int) -> Triple:
    return data.words(address, 3, "an origin or a region")


def check_no_properties(context: Context, address: int) -> None:
    context.devices[0].require("memory with a list of properties")
    if data.properties(address):
        raise Refusal("INVALID_PROPERTY", "a memory object has no property here")


@routine
def clCreateBuffer(context: Context, flags: Bits, size: Size, host: Pointer) -> Memory:
    return create_buffer(context, flags, size, optional_host(host))


@routine
def clCreateBufferWithProperties(
    context: Context, properties: Pointer, flags: Bits, size: Size, host: Pointer
) -> Memory:
    check_no_properties(context, properties)
    return clCreateBuffer(context, flags, size, host)


@routine
def clCreateSubBuffer(buffer: Memory, flags: Bits, type: UInt, region: Pointer) -> Memory:
    if type != _CREATE_TYPE_REGION:
        raise Refusal("INVALID_VALUE", "a sub-buffer is made with CL_BUFFER_CREATE_TYPE_REGION")
    return buffer.sub_buffer(flags, *data.words(region, 2, "the region"))


@routine
def clSetMemObjectDestructorCallback(memory: Memory, notify: Pointer, user: Pointer) -> None:
    call = data.callback(data.needed(notify, "the callback"), user, ctypes.c_size_t)
    address = memory.address
    memory.add_destructor(lambda: call(address))


def _define_exchanges(verb: str) -> None:
    def flat(
        queue: Queue,
        buffer: Memory,
        blocking: UInt,
        offset: Size,
        size: Size,
        host: Pointer,
        after: After,
    ) -> Event:
        device = transfers.flat(buffer, offset, size)
        window = Window.flat(data.host_memory(host)(size), 0, size)
        type = f"{verb.upper()}_BUFFER"
        return transfers.exchange(queue, type, device, window, after, may_block(blocking))

    def rect(
        queue: Queue,
        buffer: Memory,
        blocking: UInt,
        origin: Pointer,
        host_origin: Pointer,
        region: Pointer,
        row: Size,
        plane: Size,
        host_row: Size,
        host_plane: Size,
        host: Pointer,
        after: After,
    ) -> Event:
        device = Rect(triple(origin), triple(region), (row, plane)).of(buffer.as_buffer())
        box = Rect(triple(host_origin), triple(region), (host_row, host_plane))
        window, type = box.on_host(data.host_memory(host)), f"{verb.upper()}_BUFFER_RECT"
        return transfers.exchange(queue, type, device, window, after, may_block(blocking))

    routine(flat, f"clEnqueue{verb}Buffer")
    routine(rect, f"clEnqueue{verb}BufferRect")


_define_exchanges("Read")
_define_exchanges("Write")


@routine
def clEnqueueCopyBuffer(
    queue: Queue,
    src: Memory,
    dst: Memory,
    src_offset: Size,
    dst_offset: Size,
    size: Size,
    after: After,
) -> Event:
    to, origin = transfers.flat(dst, dst_offset, size), transfers.flat(src, src_offset, size)
    return transfers.copy(queue, "COPY_BUFFER", to, origin, after)


@routine
def clEnqueueCopyBufferRect(
    queue: Queue,
    src: Memory,
    dst: Memory,
    src_origin: Pointer,
    dst_origin: Pointer,
    region: Pointer,
    src_row: Size,
    src_plane: Size,
    dst_row: Size,
    dst_plane: Size,
    after: After,
) -> Event:
    origin = Rect(triple(src_origin), triple(region), (src_row, src_plane)).of(src.as_buffer())
    to = Rect(triple(dst_origin), triple(region), (dst_row, dst_plane)).of(dst.as_buffer())
    return transfers.copy(queue, "COPY_BUFFER_RECT", to, origin, after)


@routine
def clEnqueueFillBuffer(
    queue: Queue,
    buffer: Memory,
    pattern: Pointer,
    pattern_size: Size,
    offset: Size,
    size: Size,
    after: After,
) -> Event:
    side = transfers.pattern_side(buffer, pattern_size, offset, size)
    unit = ctypes.string_at(data.needed(pattern, "the pattern"), pattern_size)
    return transfers.fill(queue, "FILL_BUFFER", side, unit, after)


@routine
def clEnqueueMigrateMemObjects(
    queue: Queue, count: UInt, listed: Pointer, flags: Bits, after: After
) -> Event:
    used = objects_at(data.needed(listed, "the list of objects"), count, Memory)
    return transfers.migrate(queue, used, flags, after)


@routine
def clEnqueueMapBuffer(
    queue: Queue,
    buffer: Memory,
    blocking: UInt,
    flags: Bits,
    offset: Size,
    size: Size,
    after: After,
) -> Mapped:
    mapping = maps.of_buffer(queue, buffer, flags, offset, size)
    return mapping.open("MAP_BUFFER", after, may_block(blocking)), mapping.data.ctypes.data


@routine
def clEnqueueUnmapMemObject(queue: Queue, memory: Memory, mapped: Pointer, after: After) -> Event:
    return maps.at(memory, mapped).close(queue, after)
