"""Maps of buffers and images."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.operands import Bytes, Mode, Window, byte_span
from simgpu.compat.pyopencl.calls import Finalized, entry
from simgpu.compat.pyopencl.constants import map_flags
from simgpu.compat.pyopencl.errors import Refusal, unsigned
from simgpu.compat.pyopencl.events import Event
from simgpu.compat.pyopencl.flags import check_host_access
from simgpu.compat.pyopencl.hostarrays import array_over, shape_of
from simgpu.compat.pyopencl.images import Image, pixels
from simgpu.compat.pyopencl.memory import MemoryObjectHolder, Storage, buffer_storage
from simgpu.compat.pyopencl.queues import CommandQueue, WaitList, checked, submit
from simgpu.core.stream import commands
from simgpu.errors import caller_site

_MODES: dict[int, Mode] = {
    0: "rw",
    map_flags.READ: "r",
    map_flags.WRITE: "rw",
    map_flags.READ | map_flags.WRITE: "rw",
    map_flags.WRITE_INVALIDATE_REGION: "w",
}


class _Mapping:
    """One map, from its enqueue to that of its unmap."""

    def __init__(self, queue: CommandQueue, storage: Storage, window: Window, flags: int) -> None:
        if unsigned(flags, "flags") not in _MODES:
            raise Refusal("INVALID_VALUE", "map with READ, WRITE, both, or WRITE_INVALIDATE_REGION")
        self.queue, self.storage, self.window = checked(queue), storage, window
        self.mode = _MODES[flags]
        if flags & map_flags.READ:
            check_host_access(storage.flags, writes=False)
        if self.mode != "r":
            check_host_access(storage.flags, writes=True)
        self.claim = range(window.offset, window.offset + window.nbytes), self.mode != "r"
        self.data: Bytes = np.zeros(window.nbytes, np.uint8)
        """What the host sees. It stays this stand-in if the command is skipped."""
        self.open = False

    def check_alone(self) -> None:
        span, writes = self.claim
        for other, other_writes in self.storage.maps:
            if (writes or other_writes) and other.start < span.stop and span.start < other.stop:
                raise Refusal(
                    "INVALID_OPERATION",
                    f"bytes {other.start} to {other.stop - 1} are mapped already, and one of the"
                    " maps is for writing; call array.base.release() on the first",
                )

    def map(self, on: commands.CommandQueue, after: list[commands.Command]) -> commands.Command:
        receive = functools.partial(setattr, self, "data")
        event = self.queue._commands.map(on, after, self.window, self.mode, on.device, receive)
        self.open = True
        self.storage.retain()
        self.storage.maps.append(self.claim)
        return event

    def unmap(self, on: commands.CommandQueue, after: list[commands.Command]) -> commands.Command:
        layer, memory = self.queue._commands, self.window.memory
        event = layer.unmap(on, after, memory, self.data, self.mode, on.device)
        self.open = False
        self.storage.maps.remove(self.claim)
        self.storage.release(caller_site())
        return event

    def drop(self) -> None:
        if not self.queue._commands.closed:
            self.queue._commands.locked(self.unmap, self.queue._inner, [])


class MemoryMap(Finalized):
    """The `base` of a mapped array. Dropping it unmaps."""

    def __init__(self, mapping: _Mapping) -> None:
        self._mapping = mapping
        self._released = False

    @entry("clEnqueueUnmapMemObject")
    def release(self, queue: CommandQueue | None = None, wait_for: WaitList = None) -> Event:
        mapping = self._mapping
        if self._released:
            raise Refusal("INVALID_VALUE", "this map was released before")
        queue = mapping.queue if queue is None else checked(queue)
        used, work = ([mapping.storage], mapping.unmap) if mapping.open else ([], None)
        event = submit(queue, wait_for, "UNMAP_MEM_OBJECT", used, work)
        self._released = True
        return event

    def _dropped(self) -> Callable[[], object] | None:
        return self._mapping.drop if self._mapping.open else None


def _map(
    mapping: _Mapping, command: str, wait_for: WaitList, blocking: bool
) -> tuple[MemoryMap, Event]:
    event = submit(mapping.queue, wait_for, command, [mapping.storage], mapping.map)
    owner, session = MemoryMap(mapping), mapping.queue._context._session
    if blocking:
        session.wait([event._inner])
        if mapping.mode == "w" and mapping.storage.host is None:
            session.audit.poison(Window.flat(mapping.data, 0, mapping.data.size))
    return owner, event


@entry("clEnqueueMapBuffer")
def map_buffer(
    queue: CommandQueue,
    buf: MemoryObjectHolder,
    flags: int,
    offset: int,
    shape: Any,
    dtype: Any,
    order: str = "C",
    strides: Any = None,
    wait_for: WaitList = None,
    is_blocking: bool = True,
) -> tuple[NDArray[Any], Event]:
    storage = buffer_storage(buf)
    nbytes = math.prod(shape_of(shape)) * np.dtype(dtype).itemsize
    if not nbytes:
        raise Refusal("INVALID_VALUE", "a map cannot be empty")
    mapping = _Mapping(queue, storage, storage.window(unsigned(offset, "offset"), nbytes), flags)
    mapping.check_alone()
    owner, event = _map(mapping, "MAP_BUFFER", wait_for, is_blocking)
    return array_over(owner, mapping.data, shape, dtype, order, strides), event


@entry("clEnqueueMapImage")
def map_image(
    queue: CommandQueue,
    img: Image,
    flags: int,
    origin: Any,
    region: Any,
    shape: Any,
    dtype: Any,
    order: str = "C",
    strides: Any = None,
    wait_for: WaitList = None,
    is_blocking: bool = True,
) -> tuple[NDArray[Any], Event, int, int]:
    storage, window = pixels(img, origin, region)
    start, stop = byte_span(window.offset, window.shape, window.strides)
    mapping = _Mapping(queue, storage, Window.flat(window.memory, start, stop - start), flags)
    if mapping.mode == "w" and stop - start != window.nbytes:
        mapping.mode = "rw"  # the pixels between the rows are mapped too, and must stay
    owner, event = _map(mapping, "MAP_IMAGE", wait_for, is_blocking)
    array = array_over(owner, mapping.data, shape, dtype, order, strides)
    row_pitch, slice_pitch = storage.image.pitches
    return array, event, row_pitch, slice_pitch
