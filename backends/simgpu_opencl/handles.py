"""The backend's queues and allocations."""

from __future__ import annotations

import contextlib
from collections import deque

import pyopencl as cl

from simgpu.backend.operands import Bytes

_MAX_SUB_BUFFERS = 256
_COMPLETE = cl.command_execution_status.COMPLETE


def is_over(event: cl.Event) -> bool:
    """Say whether the command has completed or failed."""
    return bool(event.command_execution_status <= _COMPLETE)


class CLQueue:
    def __init__(self, queue: cl.CommandQueue, alignment: int) -> None:
        self.queue = queue
        self.alignment = alignment
        self.in_order = (
            not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        )
        self.host_copies: deque[tuple[cl.Event, Bytes, bool]] = deque()
        """Each with its array, and whether it writes that. Dropping a running one would block."""

    def forget_finished(self) -> None:
        """Needs the backend's lock."""
        while self.host_copies and is_over(self.host_copies[0][0]):
            self.host_copies.popleft()


class CLMemory:
    __slots__ = ("_parts", "buffer", "nbytes")

    def __init__(self, buffer: cl.Buffer, nbytes: int) -> None:
        self.buffer = buffer
        self.nbytes = nbytes
        self._parts: dict[tuple[int, int], cl.Buffer] = {}

    def part(self, offset: int, nbytes: int) -> cl.Buffer:
        """Return a buffer that starts at an aligned offset."""
        if not offset:
            return self.buffer
        part = self._parts.get((offset, nbytes))
        if part is None:
            if len(self._parts) >= _MAX_SUB_BUFFERS:
                self._parts.clear()
            part = self._parts[offset, nbytes] = self.buffer.get_sub_region(offset, nbytes)
        return part

    def release(self) -> None:
        """Let go now, though a kernel may still remember the buffer as its last argument."""
        for buffer in [*self._parts.values(), self.buffer]:
            with contextlib.suppress(cl.Error):
                buffer.release()
        self._parts.clear()
        del self.buffer  # using a released buffer would crash the process
