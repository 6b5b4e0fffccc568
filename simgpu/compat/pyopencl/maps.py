"""Maps of buffers and images, as NumPy arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simgpu.compat.pyopencl.calls import Finalized, entry
from simgpu.compat.pyopencl.errors import padded, unsigned
from simgpu.compat.pyopencl.events import Event, WaitList, listed
from simgpu.compat.pyopencl.hostarrays import array_over, shape_of
from simgpu.compat.pyopencl.memory import MemoryObjectHolder, memory_in
from simgpu.compat.pyopencl.queues import CommandQueue, usable
from simgpu.driver import images, maps
from simgpu.driver.errors import Refusal


class MemoryMap(Finalized):
    """The `base` of a mapped array. Dropping it unmaps."""

    def __init__(self, mapping: maps.Mapping) -> None:
        self._mapping = mapping
        self._queue = CommandQueue._owning(mapping.queue.retain())
        self._released = False

    @entry("clEnqueueUnmapMemObject")
    def release(self, queue: CommandQueue | None = None, wait_for: WaitList = None) -> Event:
        if self._released:
            raise Refusal("INVALID_VALUE", "this map was released before")
        event = self._mapping.close(usable(queue or self._queue), listed(wait_for))
        self._released = True
        return Event._owning(event)

    def _dropped(self) -> Callable[[], object] | None:
        return functools.partial(_unmap, self._mapping, self._queue)


def _unmap(mapping: maps.Mapping, queue: CommandQueue) -> None:
    if mapping.is_open and not mapping.memory.machine.stream.closed:
        mapping.close(queue._inner, ()).release()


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
    place = unsigned(offset, "offset"), math.prod(shape_of(shape)) * np.dtype(dtype).itemsize
    mapping = maps.of_buffer(usable(queue), memory_in(buf), unsigned(flags, "flags"), *place)
    owner = MemoryMap(mapping)
    event = Event._owning(mapping.open("MAP_BUFFER", listed(wait_for), is_blocking))
    return array_over(owner, mapping.data, shape, dtype, order, strides), event


@entry("clEnqueueMapImage")
def map_image(
    queue: CommandQueue,
    img: MemoryObjectHolder,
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
    image, place = memory_in(img), (padded(origin, "origin", 0), padded(region, "region", 1))
    mapping = maps.of_image(usable(queue), image, unsigned(flags, "flags"), *place)
    owner = MemoryMap(mapping)
    event = Event._owning(mapping.open("MAP_IMAGE", listed(wait_for), is_blocking))
    array = array_over(owner, mapping.data, shape, dtype, order, strides)
    return array, event, *images.geometry_of(image).pitches
