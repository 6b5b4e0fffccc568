"""Copies and fills of buffers, and the steps that images share with them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from simgpu.backend.operands import Bytes, Window, byte_span
from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned, unsigned_tuple
from simgpu.compat.pyopencl.events import Event, NannyEvent
from simgpu.compat.pyopencl.flags import check_host_access
from simgpu.compat.pyopencl.hostarrays import host_bytes
from simgpu.compat.pyopencl.memory import MemoryObjectHolder, Storage, buffer_storage
from simgpu.compat.pyopencl.queues import CommandQueue, WaitList, checked, submit
from simgpu.errors import caller_site
from simgpu.sim.extents import Extent

Triple = tuple[int, ...]
Side = tuple[Storage, Window]
_PATTERN_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


def padded(values: Any, what: str, default: int, length: int = 3) -> Triple:
    numbers = unsigned_tuple(() if values is None else values, what)
    if len(numbers) > length:
        raise Refusal("INVALID_VALUE", f"{what} has more than {length} components")
    return numbers + (default,) * (length - len(numbers))


def box(memory: Storage | Bytes, origin: Any, region: Any, pitches: Any) -> Window:
    """Return a rectangular part of a buffer or of a host array. The first axis counts bytes."""
    (x, y, z), (width, height, depth) = padded(origin, "origin", 0), padded(region, "region", 1)
    row, plane = padded(pitches, "pitches", 0, 2)
    row = row or width
    plane = plane or height * row
    if not width * height * depth:
        raise Refusal("INVALID_VALUE", f"the region {width, height, depth} is empty")
    if row < width or plane < height * row or plane % row:
        raise Refusal(
            "INVALID_VALUE",
            f"the pitches {row, plane} do not fit the region {width, height, depth}: a row needs"
            " its width in bytes, and a slice a whole number of rows, at least the height",
        )
    shape, strides = (depth, height, width), (plane, row, 1)
    start, stop = byte_span(z * plane + y * row + x, shape, strides)
    if isinstance(memory, Storage):
        return memory.window(start, stop - start)._replace(shape=shape, strides=strides)
    if stop > memory.size:
        raise Refusal(
            "INVALID_VALUE", f"the region needs {stop} bytes of a {memory.size}-byte array"
        )
    return Window(memory, start, shape, strides)


def _flat(storage: Storage, offset: Any, nbytes: int) -> Side:
    if not nbytes:
        raise Refusal("INVALID_VALUE", "some drivers refuse a copy of 0 bytes; skip the call")
    return storage, storage.window(unsigned(offset, "the offset"), nbytes)


def _both_flat(mem: object, offset: int, data: Bytes) -> tuple[Side, Window]:
    return _flat(buffer_storage(mem), offset, data.size), Window.flat(data, 0, data.size)


def exchange(
    queue: CommandQueue,
    command: str,
    device: Side,
    host: Window,
    hostbuf: object,
    wait_for: WaitList,
    is_blocking: bool,
) -> Event:
    """Copy between memory and a host array, in the direction that `command` names."""
    (storage, window), upload = device, command.startswith("WRITE")
    check_host_access(storage.flags, writes=upload)
    copy, place = checked(queue)._commands.copy, queue._device._index
    dst, src, route = (window, host, (None, place)) if upload else (host, window, (place, None))
    event = submit(
        queue,
        wait_for,
        command,
        [storage],
        lambda on, after: copy(on, after, dst, src, route),
        NannyEvent,
    )
    assert isinstance(event, NannyEvent)
    event._ward = hostbuf
    if is_blocking:
        queue._context._session.wait([event._inner])
    return event


def copy_between(
    queue: CommandQueue, command: str, dst: Side, src: Side, wait_for: WaitList
) -> Event:
    (target, to), (source, origin) = dst, src
    same = to.memory is origin.memory and to.memory is not None
    if same and Extent.of_window(to).shared(Extent.of_window(origin)):
        raise Refusal("MEM_COPY_OVERLAP", "the source and the destination share bytes")
    copy, route = checked(queue)._commands.copy, (queue._device._index,) * 2
    return submit(
        queue,
        wait_for,
        command,
        [target, source],
        lambda on, after: copy(on, after, to, origin, route),
    )


def fill(queue: CommandQueue, command: str, dst: Side, pattern: bytes, wait_for: WaitList) -> Event:
    (storage, window), enqueue = dst, checked(queue)._commands.fill
    work = (lambda on, after: enqueue(on, after, window, pattern)) if window.nbytes else None
    return submit(queue, wait_for, command, [storage], work)


@entry("clEnqueueReadBuffer")
def read_buffer(
    queue: CommandQueue,
    mem: MemoryObjectHolder,
    hostbuf: object,
    src_offset: int = 0,
    wait_for: WaitList = None,
    is_blocking: bool = True,
) -> Event:
    device, host = _both_flat(mem, src_offset, host_bytes(hostbuf, writable=True))
    return exchange(queue, "READ_BUFFER", device, host, hostbuf, wait_for, is_blocking)


@entry("clEnqueueWriteBuffer")
def write_buffer(
    queue: CommandQueue,
    mem: MemoryObjectHolder,
    hostbuf: object,
    dst_offset: int = 0,
    wait_for: WaitList = None,
    is_blocking: bool = True,
) -> Event:
    device, host = _both_flat(mem, dst_offset, host_bytes(hostbuf))
    return exchange(queue, "WRITE_BUFFER", device, host, hostbuf, wait_for, is_blocking)


@entry("clEnqueueCopyBuffer")
def copy_buffer(
    queue: CommandQueue,
    src: MemoryObjectHolder,
    dst: MemoryObjectHolder,
    byte_count: int = -1,
    src_offset: int = 0,
    dst_offset: int = 0,
    wait_for: WaitList = None,
) -> Event:
    source, target = buffer_storage(src), buffer_storage(dst)
    nbytes = min(source.size, target.size) if byte_count < 0 else unsigned(byte_count, "byte_count")
    to, origin = _flat(target, dst_offset, nbytes), _flat(source, src_offset, nbytes)
    return copy_between(queue, "COPY_BUFFER", to, origin, wait_for)


def _rect_exchange(routine: str, command: str) -> Any:
    @entry(routine)
    def enqueue(
        queue: CommandQueue,
        mem: MemoryObjectHolder,
        hostbuf: object,
        buffer_origin: Triple,
        host_origin: Triple,
        region: Triple,
        buffer_pitches: Triple | None = None,
        host_pitches: Triple | None = None,
        wait_for: WaitList = None,
        is_blocking: bool = True,
    ) -> Event:
        storage = buffer_storage(mem)
        device = storage, box(storage, buffer_origin, region, buffer_pitches)
        data = host_bytes(hostbuf, writable=command.startswith("READ"))
        host = box(data, host_origin, region, host_pitches)
        return exchange(queue, command, device, host, hostbuf, wait_for, is_blocking)

    return enqueue


read_buffer_rect = _rect_exchange("clEnqueueReadBufferRect", "READ_BUFFER_RECT")
write_buffer_rect = _rect_exchange("clEnqueueWriteBufferRect", "WRITE_BUFFER_RECT")


@entry("clEnqueueCopyBufferRect")
def copy_buffer_rect(
    queue: CommandQueue,
    src: MemoryObjectHolder,
    dst: MemoryObjectHolder,
    src_origin: Triple,
    dst_origin: Triple,
    region: Triple,
    src_pitches: Triple | None = None,
    dst_pitches: Triple | None = None,
    wait_for: WaitList = None,
) -> Event:
    source, target = buffer_storage(src), buffer_storage(dst)
    origin = box(source, src_origin, region, src_pitches)
    to = box(target, dst_origin, region, dst_pitches)
    if source is target and to.strides != origin.strides:
        raise Refusal("INVALID_VALUE", "within one buffer, both sides need the same pitches")
    return copy_between(queue, "COPY_BUFFER_RECT", (target, to), (source, origin), wait_for)


@entry("clEnqueueFillBuffer")
def fill_buffer(
    queue: CommandQueue,
    mem: MemoryObjectHolder,
    pattern: object,
    offset: int,
    size: int,
    wait_for: WaitList = None,
) -> Event:
    storage, unit = buffer_storage(mem), host_bytes(pattern).tobytes()
    offset, size = unsigned(offset, "offset"), unsigned(size, "size")
    if len(unit) not in _PATTERN_SIZES or offset % len(unit) or size % len(unit):
        raise Refusal(
            "INVALID_VALUE",
            f"the pattern has {len(unit)} bytes; that must be a power of two up to 128 that"
            f" divides both the offset, {offset}, and the size, {size}",
        )
    return fill(queue, "FILL_BUFFER", (storage, storage.window(offset, size)), unit, wait_for)


@entry("clEnqueueMigrateMemObjects")
def migrate_mem_objects(
    queue: CommandQueue,
    mem_objects: Iterable[MemoryObjectHolder],
    flags: int = 0,
    wait_for: WaitList = None,
) -> Event:
    """Memory migrates by itself, so all that shows is `CONTENT_UNDEFINED`."""
    used = [expect(mem, MemoryObjectHolder, "each object")._storage for mem in mem_objects]
    if not used or unsigned(flags, "flags") > sum(cl.names(cl.mem_migration_flags)):
        raise Refusal("INVALID_VALUE", "give at least one object, and mem_migration_flags")
    layer, place = checked(queue)._commands, queue._device._index

    def forget(on: Any, after: Any) -> Any:
        for storage in used:
            fresh = layer.backend.allocate(place, storage.size, "shared", caller_site())
            dst, src = storage.window(0, storage.size), Window.flat(fresh, 0, storage.size)
            after = [layer.copy(on, after, dst, src, (place, place), "CONTENT_UNDEFINED")]
        return after[0]

    undefined = flags & cl.mem_migration_flags.CONTENT_UNDEFINED
    return submit(queue, wait_for, "MIGRATE_MEM_OBJECTS", used, forget if undefined else None)
