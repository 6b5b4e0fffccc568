"""The backend's queues and allocations."""

from __future__ import annotations

from collections import deque

import pyopencl as cl

from simgpu.backend.operands import Bytes

_MAX_SUB_BUFFERS = 256
_UNTIMED_RUN = 16
"""A switch costs about as much as timing a few commands, so a mix of both kinds stays timed."""
_COMPLETE = cl.command_execution_status.COMPLETE


def is_over(event: cl.Event) -> bool:
    """Say whether the command has completed or failed."""
    return bool(event.command_execution_status <= _COMPLETE)


class CLQueue:
    """A queue. Profiling slows every command, so a run of untimed ones moves to a twin without."""

    def __init__(self, queue: cl.CommandQueue, alignment: int, *, ours: bool = False) -> None:
        self.queue = queue
        """Where commands go now. It is ordered after all that went to the twin."""
        self.timing = True
        self.alignment = alignment
        self.in_order = (
            not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        )
        self._twin: cl.CommandQueue | None = None
        self._may_switch = ours and self.in_order
        self._untimed = 0
        self.host_copies: deque[tuple[cl.Event, Bytes, bool]] = deque()
        """Each with its array, and whether it writes that. Dropping a running one would block."""

    def prepare(self, timed: bool) -> None:
        """Make `queue` fit for the next command. There is nothing to do if neither is timing."""
        if timed:
            self._untimed = 0
        elif self.timing:
            self._untimed += 1
        wanted = self._untimed < _UNTIMED_RUN or not self._may_switch
        if wanted != self.timing:
            old = self.queue
            new = self._twin or cl.CommandQueue(old.context, old.device)
            handover = cl.enqueue_marker(old)
            old.flush()
            cl.enqueue_barrier(new, [handover])
            self.queue, self._twin, self.timing = new, old, wanted

    def forget_finished(self) -> None:
        """Needs the backend's lock."""
        while self.host_copies and is_over(self.host_copies[0][0]):
            self.host_copies.popleft()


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

    def part(self, offset: int, nbytes: int) -> cl.Buffer:
        """Return a buffer that starts at an aligned offset. Hold it until it is enqueued."""
        if not offset:
            return self.buffer
        part = self._parts.get((offset, nbytes))
        if part is None:
            part = self.buffer.get_sub_region(offset, nbytes)
            if len(self._parts) < _MAX_SUB_BUFFERS:
                self._parts[offset, nbytes] = part
        return part

    def _drop_parts(self) -> None:
        while self._parts:
            self._parts.popitem()

    __del__ = _drop_parts

    def release(self) -> None:
        """Let go now, though a kernel may still remember the memory as its last argument."""
        self._drop_parts()
        del self.buffer
