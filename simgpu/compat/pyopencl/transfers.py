"""Copies and fills of buffers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from simgpu.backend.operands import Window
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.errors import padded, unsigned
from simgpu.compat.pyopencl.events import Event, NannyEvent, WaitList, listed
from simgpu.compat.pyopencl.hostarrays import dtype_of, host_bytes, host_memory
from simgpu.compat.pyopencl.memory import MemoryObjectHolder, memory_in
from simgpu.compat.pyopencl.queues import CommandQueue, usable
from simgpu.driver import transfers
from simgpu.driver.formats import Triple
from simgpu.driver.transfers import Rect, Side


def _rect(origin: Any, region: Any, pitches: Any) -> Rect:
    sizes = padded(origin, "origin", 0), padded(region, "region", 1)
    return Rect(*sizes, padded(pitches, "pitches", 0, 2))


def exchange(
    queue: CommandQueue,
    type: str,
    sides: tuple[Side, Window],
    hostbuf: object,
    wait_for: WaitList,
    is_blocking: bool,
) -> Event:
    event = transfers.exchange(usable(queue), type, *sides, listed(wait_for), is_blocking)
    return NannyEvent._guarding(event, hostbuf)


def _flat(mem: object, offset: int, hostbuf: object, *, writable: bool) -> tuple[Side, Window]:
    data = host_bytes(hostbuf, writable=writable)
    device = transfers.flat(memory_in(mem), unsigned(offset, "the offset"), data.size)
    return device, Window.flat(data, 0, data.size)


@entry("clEnqueueReadBuffer")
def read_buffer(
    queue: CommandQueue,
    mem: MemoryObjectHolder,
    hostbuf: object,
    src_offset: int = 0,
    wait_for: WaitList = None,
    is_blocking: bool = True,
) -> Event:
    sides = _flat(mem, src_offset, hostbuf, writable=True)
    return exchange(queue, "READ_BUFFER", sides, hostbuf, wait_for, is_blocking)


@entry("clEnqueueWriteBuffer")
def write_buffer(
    queue: CommandQueue,
    mem: MemoryObjectHolder,
    hostbuf: object,
    dst_offset: int = 0,
    wait_for: WaitList = None,
    is_blocking: bool = True,
) -> Event:
    device, host = sides = _flat(mem, dst_offset, hostbuf, writable=False)
    event = exchange(queue, "WRITE_BUFFER", sides, hostbuf, wait_for, is_blocking)
    # One of a pool's blocks is larger than its array, and another buffer may hold several arrays.
    if host.nbytes == device.memory.usable:
        device.memory.uploaded = dtype_of(hostbuf)
    return event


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
    source, target = memory_in(src), memory_in(dst)
    nbytes = min(source.size, target.size) if byte_count < 0 else unsigned(byte_count, "byte_count")
    to = transfers.flat(target, unsigned(dst_offset, "dst_offset"), nbytes)
    origin = transfers.flat(source, unsigned(src_offset, "src_offset"), nbytes)
    return Event._owning(transfers.copy(usable(queue), "COPY_BUFFER", to, origin, listed(wait_for)))


def _rect_exchange(routine: str, type: str) -> Any:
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
        device = _rect(buffer_origin, region, buffer_pitches).of(memory_in(mem).as_buffer())
        data = host_bytes(hostbuf, writable=type.startswith("READ"))
        host = _rect(host_origin, region, host_pitches).on_host(host_memory(data))
        return exchange(queue, type, (device, host), hostbuf, wait_for, is_blocking)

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
    origin = _rect(src_origin, region, src_pitches).of(memory_in(src).as_buffer())
    to = _rect(dst_origin, region, dst_pitches).of(memory_in(dst).as_buffer())
    event = transfers.copy(usable(queue), "COPY_BUFFER_RECT", to, origin, listed(wait_for))
    return Event._owning(event)


@entry("clEnqueueFillBuffer")
def fill_buffer(
    queue: CommandQueue,
    mem: MemoryObjectHolder,
    pattern: object,
    offset: int,
    size: int,
    wait_for: WaitList = None,
) -> Event:
    unit, place = (
        host_bytes(pattern).tobytes(),
        (unsigned(offset, "offset"), unsigned(size, "size")),
    )
    side = transfers.pattern_side(memory_in(mem), len(unit), *place)
    return Event._owning(transfers.fill(usable(queue), "FILL_BUFFER", side, unit, listed(wait_for)))


@entry("clEnqueueMigrateMemObjects")
def migrate_mem_objects(
    queue: CommandQueue,
    mem_objects: Iterable[MemoryObjectHolder],
    flags: int = 0,
    wait_for: WaitList = None,
) -> Event:
    objects, flags = list(map(memory_in, mem_objects)), unsigned(flags, "flags")
    return Event._owning(transfers.migrate(usable(queue), objects, flags, listed(wait_for)))
