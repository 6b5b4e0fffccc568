"""The backend's queues and allocations."""

from __future__ import annotations

import contextlib
from collections import deque

import pyopencl as cl

from simgpu.backend.operands import Bytes, Order
from simgpu_opencl.driver import Process

_MAX_SUB_BUFFERS = 256
_COMPLETE = cl.command_execution_status.COMPLETE


def is_over(event: cl.Event) -> bool:
    """Say whether the command has completed or failed."""
    return bool(event.command_execution_status <= _COMPLETE)


def wait_list(order: Order) -> list[cl.Event] | None:
    """Return the wait list. A queue may sit on a command for ever unless it is flushed."""
    Process.check()
    if not order.after:
        return None
    for queue in {event.command_queue for event in order.after}:
        if queue is not None and queue != order.queue.queue:
            queue.flush()
    return list(order.after)


class CLQueue:
    """A queue, and the copies on it that hold a host array."""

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
            with contextlib.suppress(cl.Error):  # whoever waits for it is told of a failure
                self.host_copies.popleft()[0].wait()  # which makes the event let go of its array


class CLMemory:
    """A buffer and its sub-buffers.

    NVIDIA's driver can crash as the older of two overlapping sub-buffers is released first, so
    they go newest first. Those that crashed it reached their parent's end, so parents are padded.
    """

    __slots__ = ("_parts", "buffer", "nbytes")

    def __init__(self, buffer: cl.Buffer, nbytes: int) -> None:
        self.buffer = buffer
        self.nbytes = nbytes
        self._parts: dict[tuple[int, int], cl.Buffer] = {}

    def part(self, offset: int, nbytes: int, *, exact: bool = False) -> cl.Buffer:
        """Return a buffer that starts at an aligned offset. Hold it until it is enqueued.

        Unless it has to be `exact`, it may be longer than `nbytes`.
        """
        if not offset and not exact:
            return self.buffer
        part = self._parts.get((offset, nbytes))
        if part is None:
            # A pyopencl array may lie in a sub-buffer, and those do not nest.
            parent = self.buffer.associated_memobject or self.buffer
            part = parent.get_sub_region(self.buffer.offset + offset, nbytes)
            if len(self._parts) < _MAX_SUB_BUFFERS:
                self._parts[offset, nbytes] = part
        return part

    def another_reference(self) -> CLMemory:
        """Return the same memory, in a form that outlives `release`."""
        return CLMemory(cl.Buffer.from_int_ptr(self.buffer.int_ptr), self.nbytes)

    def _drop_parts(self) -> None:
        while getattr(self, "_parts", None):
            self._parts.popitem()

    __del__ = _drop_parts

    def release(self) -> None:
        """Let go now, though a kernel may still remember the memory as its last argument."""
        self._drop_parts()
        del self.buffer
