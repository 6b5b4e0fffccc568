"""Copies and fills of buffers, and the steps that images share with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from simgpu.backend.operands import Window, byte_span
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.driver import constants as cl
from simgpu.driver.commands import WaitList, submit
from simgpu.driver.errors import Refusal
from simgpu.driver.events import Event
from simgpu.driver.flags import check_host_access
from simgpu.driver.formats import Triple
from simgpu.driver.memory import HostMemory, Memory
from simgpu.driver.queues import Queue
from simgpu.errors import caller_site
from simgpu.sim.extents import Extent

_PATTERN_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


class Side(NamedTuple):
    """The bytes of a memory object that a command reads or writes."""

    memory: Memory
    window: Window


class Rect(NamedTuple):
    """A box in pitched memory. The first axis counts bytes, and a pitch of 0 means no gaps."""

    origin: Triple
    region: Triple
    pitches: Sequence[int] = (0, 0)

    def _window(self) -> tuple[Window, int]:
        """Return its window on no memory yet, and the byte after its last."""
        (x, y, z), (width, height, depth), (row, plane) = self
        row = row or width
        plane = plane or height * row
        if not width * height * depth:
            raise Refusal("INVALID_VALUE", f"the region {width, height, depth} is empty")
        if row < width or plane < height * row or plane % row:
            raise Refusal(
                "INVALID_VALUE",
                f"the pitches {row, plane} do not fit the region {width, height, depth}: a row"
                " needs its width in bytes, and a slice whole rows, at least the height",
            )
        window = Window(None, z * plane + y * row + x, (depth, height, width), (plane, row, 1))
        return window, byte_span(window.offset, window.shape, window.strides)[1]

    def of(self, memory: Memory) -> Side:
        box, stop = self._window()
        flat = memory.window(box.offset, stop - box.offset)
        window = Window(flat.memory, flat.offset, box.shape, box.strides)
        return Side(memory, window.held_by(flat.holder))

    def on_host(self, host: HostMemory) -> Window:
        box, stop = self._window()
        return box._replace(memory=host(stop))


def flat(buffer: Memory, offset: int, nbytes: int) -> Side:
    if not nbytes:
        raise Refusal("INVALID_VALUE", "some drivers refuse a copy of 0 bytes; skip the call")
    return Side(buffer, buffer.as_buffer().window(offset, nbytes))


def exchange(
    queue: Queue, type: str, device: Side, host: Window, wait_list: WaitList, blocking: bool
) -> Event:
    """Copy between a memory object and the host, in the direction that `type` names."""
    (memory, window), upload = device, type.startswith("WRITE")
    check_host_access(memory.flags, writes=upload)
    copy, place = queue.machine.stream.copy, queue.device.index
    dst, src, route = (window, host, (None, place)) if upload else (host, window, (place, None))
    if upload:
        memory.uploaded = None
    return submit(
        queue,
        wait_list,
        type,
        [memory],
        lambda on, after: copy(on, after, dst, src, route),
        blocking=blocking,
        source=host.memory if upload else None,
    )


def copy(queue: Queue, type: str, dst: Side, src: Side, wait_list: WaitList) -> Event:
    (target, to), (source, origin) = dst, src
    if type == "COPY_BUFFER_RECT" and source is target and to.strides != origin.strides:
        raise Refusal("INVALID_VALUE", "within one buffer, both sides need the same pitches")
    same = source.allocation is target.allocation
    if same and Extent.of_window(to).shared(Extent.of_window(origin)):
        raise Refusal("MEM_COPY_OVERLAP", "the source and the destination share bytes")
    enqueue, route = queue.machine.stream.copy, (queue.device.index,) * 2
    target.uploaded = None
    return submit(
        queue,
        wait_list,
        type,
        [target, source],
        lambda on, after: enqueue(on, after, to, origin, route),
    )


def fill(queue: Queue, type: str, dst: Side, pattern: bytes, wait_list: WaitList) -> Event:
    (memory, window), enqueue = dst, queue.machine.stream.fill
    work = (lambda on, after: enqueue(on, after, window, pattern)) if window.nbytes else None
    memory.uploaded = None
    return submit(queue, wait_list, type, [memory], work)


def check_pattern(pattern_bytes: int, offset: int, size: int) -> None:
    if pattern_bytes not in _PATTERN_SIZES or offset % pattern_bytes or size % pattern_bytes:
        raise Refusal(
            "INVALID_VALUE",
            f"the pattern has {pattern_bytes} bytes; that must be a power of two up to 128 that"
            f" divides both the offset, {offset}, and the size, {size}",
        )


def pattern_side(buffer: Memory, pattern_bytes: int, offset: int, size: int) -> Side:
    """Return what a fill of a buffer covers."""
    check_pattern(pattern_bytes, offset, size)
    return Side(buffer, buffer.as_buffer().window(offset, size))


def check_migration(objects: Sequence[Memory], flags: int) -> None:
    if not objects or flags > sum(cl.names(cl.mem_migration_flags)):
        raise Refusal("INVALID_VALUE", "give at least one object, and only flags of a migration")


def migrate(queue: Queue, objects: Sequence[Memory], flags: int, wait_list: WaitList) -> Event:
    """Memory migrates by itself, so all that shows is `CONTENT_UNDEFINED`."""
    check_migration(objects, flags)
    stream, place = queue.machine.stream, queue.device.index

    def forget(on: CommandQueue, after: list[Command]) -> Command:
        for memory in objects:
            fresh = stream.backend.allocate(place, memory.size, "shared", caller_site())
            dst, src = memory.window(0, memory.size), Window.flat(fresh, 0, memory.size)
            after = [stream.copy(on, after, dst, src, (place, place), "CONTENT_UNDEFINED")]
        return after[0]

    undefined = flags & cl.mem_migration_flags.CONTENT_UNDEFINED
    return submit(queue, wait_list, "MIGRATE_MEM_OBJECTS", objects, forget if undefined else None)
