"""Pinned host memory, and large uploads from pageable arrays by way of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np
import pyopencl as cl

from simgpu.backend.memcpy import copy_array
from simgpu.backend.operands import Bytes
from simgpu_opencl.driver import Process, translated
from simgpu_opencl.handles import is_over

CHUNK = 16 << 20
_MAX_CHUNKS = 4


class Pinner:
    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._queue: cl.CommandQueue | None = None
        self._chunks: deque[tuple[Bytes, list[cl.Event]]] = deque()

    def pin(self, nbytes: int) -> Bytes:
        """The array holds its map, and so its buffer. The map has a queue with nothing ahead."""
        Process.check()
        try:
            self._queue = self._queue or cl.CommandQueue(self._context)
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
            buffer = cl.Buffer(self._context, flags, nbytes)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            array: Bytes = cl.enqueue_map_buffer(self._queue, buffer, access, 0, nbytes, np.uint8)[
                0
            ]
        except cl.Error as error:
            raise translated(error, f"pin {nbytes} bytes", allocating=True) from None
        return array

    def stage(self, array: Bytes) -> Iterator[tuple[Bytes, list[cl.Event]]]:
        """Yield `array` in parts, each with a list for the events of the commands that read it.

        While one pinned chunk travels, the next is filled. When none is free the rest goes as
        it is, since waiting for a chunk would be waiting for the device.
        """
        for start in range(0, array.size, CHUNK):
            if self._chunks and all(map(is_over, self._chunks[0][1])):
                chunk = self._chunks.popleft()[0]
            elif len(self._chunks) < _MAX_CHUNKS:
                chunk = self.pin(CHUNK)
            else:
                yield array[start:], []
                return
            part = array[start : start + CHUNK]
            copy_array(chunk[: part.size], part)
            readers: list[cl.Event] = []
            yield chunk[: part.size], readers
            self._chunks.append((chunk, readers))  # only now is it known when it is free again

    def close(self) -> None:
        self._chunks.clear()
