"""The public `Queue`, with the explicit level's commands: copy, fill and map."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simgpu.backend.operands import Bytes, Mode, Window
from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.explicit.memory import ByteRange, Memory
from simgpu.core.handle import PublicHandle, record_of
from simgpu.core.stream.commands import Command, CommandQueue, Place
from simgpu.core.stream.events import After, Event, commands_from
from simgpu.core.stream.loans import Scope
from simgpu.core.stream.stream import Stream
from simgpu.core.validate import check_mode, host_bytes, plain_dtype, writes_leave_no_trace
from simgpu.errors import ArgumentError, Error, shown


class Queue(PublicHandle[CommandQueue]):
    """Takes commands for one device. Get one from `Device.queue` or `Device.new_queue`."""

    __slots__ = ("__weakref__", "_level")

    def __init__(self, level: ExplicitLevel, queue: CommandQueue) -> None:
        self._level = level
        self._record = queue

    def _own(self, memory: Any, what: str) -> ByteRange:
        if not isinstance(memory, Memory):
            hint = "; a Buffer moves by itself, or with to()" if hasattr(memory, "crop") else ""
            raise ArgumentError(f"{what} must be a Memory, not {type(memory).__name__}{hint}")
        if record_of(memory).level is not self._level:
            raise ArgumentError(f"{what} belongs to another context")
        return record_of(memory)

    def _submit(
        self,
        after: Sequence[Command],
        sides: Sequence[object],
        label: str,
        enqueue: Callable[[], Command | None],
    ) -> Event:
        stream = self._level.stream
        used = [record_of(side).allocation for side in sides if isinstance(side, Memory)]
        command = stream.locked(self._level.submit, self._record, after, used, label, enqueue)
        stream.findings.deliver()
        return Event(stream, command)

    def _side(self, side: Any, what: str, *, writable: bool) -> tuple[Window, Place]:
        if isinstance(side, np.ndarray):
            array = host_bytes(side, what, writable=writable)
            return Window.flat(array, 0, array.size), None
        memory = self._own(side, f"{what}, if it is no NumPy array,")
        return memory.window, memory.allocation.place

    def copy(
        self, dst: Memory | NDArray[Any], src: Memory | NDArray[Any], after: After = ()
    ) -> Event:
        """Start a copy. An array belongs to the command until a wait covers it."""
        stream = self._level.stream
        earlier = commands_from(stream, after)
        to, target = self._side(dst, "the destination", writable=True)
        origin, source = self._side(src, "the source", writable=False)
        if to.nbytes != origin.nbytes:
            raise ArgumentError(
                f"the destination has {to.nbytes} bytes and the source {origin.nbytes};"
                " cut the larger, as in mem[:nbytes]"
            )
        if to.on_host and origin.on_host:
            overlap = np.may_share_memory(to.memory, origin.memory)
        else:
            same = to.memory is origin.memory and to.memory is not None
            overlap = same and abs(to.offset - origin.offset) < to.nbytes
        if overlap:
            raise ArgumentError("the source and the destination overlap; copy by way of a third")

        def enqueue() -> Command | None:
            if not to.nbytes:
                return None
            return stream.copy(self._record, earlier, to, origin, (source, target))

        return self._submit(earlier, (dst, src), "copy", enqueue)

    def fill(self, mem: Memory, value: np.generic, after: After = ()) -> Event:
        """Start to repeat a NumPy scalar over all of `mem`."""
        stream = self._level.stream
        earlier = commands_from(stream, after)
        window = self._own(mem, "what is filled").window
        if not isinstance(value, np.generic | np.ndarray) or not value.nbytes:
            raise ArgumentError(
                "a Memory has no type, so the value needs one, as in np.float32(0);"
                f" got {shown(value)}"
            )
        plain_dtype(value.dtype)
        if mem.nbytes % value.nbytes:
            raise ArgumentError(f"{mem.nbytes} bytes are no whole number of {value.dtype} values")

        def enqueue() -> Command | None:
            if not mem.nbytes:
                return None
            return stream.fill(self._record, earlier, window, value.tobytes())

        return self._submit(earlier, (mem,), "fill", enqueue)

    def map(
        self, mem: Memory, mode: Mode = "rw", dtype: DTypeLike = np.uint8, after: After = ()
    ) -> AbstractContextManager[NDArray[Any]]:
        """Wait until the host can use `mem`, and lend it as an array for a `with` block."""
        earlier = commands_from(self._level.stream, after)
        element = plain_dtype(dtype)
        if self._own(mem, "what is mapped").nbytes % element.itemsize:
            raise ArgumentError(f"{mem.nbytes} bytes are no whole number of {element} values")
        loan = functools.partial(_MapLoan, self._record, mem, check_mode(mode), element, earlier)
        return Scope(self._level.manager.loans, loan)

    def finish(self) -> None:
        """Wait for every command of this queue."""
        self._level.stream.finish([self._record])

    def __repr__(self) -> str:
        queue = self._record
        order = "in order" if queue.in_order else "out of order"
        return f"<simgpu.Queue {queue.name!r} on device {queue.device}, {order}>"


def queue_from(stream: Stream, queue: object) -> CommandQueue:
    """Check the user's `queue=`."""
    if queue is None:
        return stream.default_queues[0]
    if not isinstance(queue, Queue):
        raise ArgumentError(
            f"queue= takes a queue such as device.queue, not {type(queue).__name__}"
        )
    if record_of(queue).backend is not stream.backend:
        raise ArgumentError("queue= belongs to another context")
    return record_of(queue)


class _MapLoan:
    """One map, from its command until the unmap is enqueued."""

    def __init__(
        self,
        queue: CommandQueue,
        memory: Memory,
        mode: Mode,
        element: np.dtype[Any],
        after: Sequence[Command],
    ) -> None:
        self._queue = queue
        self._memory = memory
        self._mode = mode
        self._element = element
        self._after = after
        self._mapped: list[Bytes] = []
        """The backend's array, for as long as there is one to unmap."""
        self._unmapping = False
        self._last: Command | None = None

    def begin(self) -> NDArray[Any]:
        level, allocation, _, nbytes = record_of(self._memory)
        ready = self._last = level.stream.locked(
            level.submit, self._queue, self._after, [allocation], "map", self._map
        )
        level.stream.wait([ready])
        data = self._mapped[0] if self._mapped else np.zeros(nbytes, np.uint8)
        array = np.ndarray(nbytes // self._element.itemsize, self._element, data)
        array.flags.writeable = self._mode != "r"
        return array

    def _map(self) -> Command | None:
        memory = record_of(self._memory)
        if not memory.nbytes:
            return None
        memory.allocation.maps.add(self)
        place, receive = memory.allocation.place, self._mapped.append
        stream = memory.level.stream
        return stream.map(self._queue, self._after, memory.window, self._mode, place, receive)

    def end(self, failed: bool) -> Command | None:
        """The user gets no event for the unmap, so the host waits for it."""
        level, allocation, _, _ = record_of(self._memory)
        stream, queue = level.stream, self._queue
        if stream.closed:
            return None
        if self._mapped:
            [array], audit = self._mapped, stream.backend.audit
            if audit is not None and self._mode != "r" and writes_leave_no_trace(self._element):
                audit.written(Window.flat(array, 0, array.size))
            after = [self._last or stream.marker(queue)]
            ends = (allocation.handle, array, self._mode, allocation.place)
            again, self._unmapping, self._last = self._unmapping, True, None
            try:
                self._last = stream.unmap(queue, after, *ends)
            except Error:
                if not again:  # else the attempt that was interrupted got through
                    raise
            self._mapped = []
        if self in allocation.maps:
            self._last = allocation.users[queue] = self._last or stream.marker(queue)
            allocation.maps.discard(self)
        level.release_if_unused(allocation)
        return self._last
