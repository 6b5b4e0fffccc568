"""The explicit level's commands: copy, fill and map."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simgpu.backend.operands import Bytes, Mode, Window
from simgpu.core.explicit.memory import (
    Explicit,
    Memory,
    check_mode,
    host_bytes,
    plain_dtype,
    writes_leave_no_trace,
)
from simgpu.core.stream.commands import CommandQueue, Event, Place
from simgpu.core.stream.scope import Leave, Scope
from simgpu.errors import ArgumentError

After = Event | Iterable[Event]


def submit(
    explicit: Explicit,
    queue: CommandQueue,
    after: list[Event],
    memories: list[Memory],
    command: str,
    enqueue: Callable[[], Event | None],
) -> Event:
    """Enqueue a command on explicit memory; needs the lock.

    One that has a finding, or for which `enqueue` has nothing to do, only keeps its place in
    the order.
    """
    used = [memory._allocation for memory in memories]
    event = enqueue() if explicit.admit(queue, used, command) else None
    if event is None:
        return explicit.runtime.commands.nothing(queue, after)
    for allocation in used:
        allocation.users[queue] = event
    return event


class Queue:
    """Takes commands for one device. Get one from `Device.queue` or `Device.new_queue`."""

    __slots__ = ("__weakref__", "_explicit", "_queue", "_runtime")

    def __init__(self, explicit: Explicit, queue: CommandQueue) -> None:
        self._explicit = explicit
        self._runtime = explicit.runtime
        self._queue = queue

    def _own(self, memory: Any, what: str) -> Memory:
        if not isinstance(memory, Memory):
            hint = "; a Buffer moves by itself, or with to()" if hasattr(memory, "crop") else ""
            raise ArgumentError(f"{what} must be a Memory, not {type(memory).__name__}{hint}")
        if memory._explicit is not self._explicit:
            raise ArgumentError(f"{what} belongs to another context")
        return memory

    def _submit(
        self,
        after: list[Event],
        memories: list[Memory],
        command: str,
        enqueue: Callable[[], Event | None],
    ) -> Event:
        commands = self._runtime.commands
        event = commands.locked(
            submit, self._explicit, self._queue, after, memories, command, enqueue
        )
        commands.findings.deliver()
        return event

    def _side(self, side: Any, what: str, *, writable: bool) -> tuple[Window, Place]:
        if isinstance(side, np.ndarray):
            array = host_bytes(side, what, writable=writable)
            return Window.flat(array, 0, array.size), None
        memory = self._own(side, f"{what}, if it is no NumPy array,")
        return memory._window(), memory._allocation.place

    def copy(
        self, dst: Memory | NDArray[Any], src: Memory | NDArray[Any], after: After = ()
    ) -> Event:
        """Start a copy. An array belongs to the command until a wait covers it."""
        commands = self._runtime.commands
        events = commands.events_from(after)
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

        def enqueue() -> Event | None:
            if not to.nbytes:
                return None
            return commands.copy(self._queue, events, to, origin, (source, target))

        memories = [side for side in (dst, src) if isinstance(side, Memory)]
        return self._submit(events, memories, "copy", enqueue)

    def fill(self, mem: Memory, value: np.generic, after: After = ()) -> Event:
        """Start to repeat a NumPy scalar over all of `mem`."""
        commands = self._runtime.commands
        events = commands.events_from(after)
        window = self._own(mem, "what is filled")._window()
        if not isinstance(value, np.generic | np.ndarray) or not value.nbytes:
            raise ArgumentError(
                f"a Memory has no type, so the value needs one, as in np.float32(0); got {value!r}"
            )
        plain_dtype(value.dtype)
        if mem.nbytes % value.nbytes:
            raise ArgumentError(f"{mem.nbytes} bytes are no whole number of {value.dtype} values")

        def enqueue() -> Event | None:
            if not mem.nbytes:
                return None
            return commands.fill(self._queue, events, window, value.tobytes())

        return self._submit(events, [mem], "fill", enqueue)

    def map(
        self, mem: Memory, mode: Mode = "rw", dtype: DTypeLike = np.uint8, after: After = ()
    ) -> AbstractContextManager[NDArray[Any]]:
        """Wait until the host can use `mem`, and lend it as an array for a `with` block."""
        events = self._runtime.commands.events_from(after)
        element = plain_dtype(dtype)
        if self._own(mem, "what is mapped").nbytes % element.itemsize:
            raise ArgumentError(f"{mem.nbytes} bytes are no whole number of {element} values")
        return Scope(functools.partial(self._open_map, mem, check_mode(mode), element, events))

    def _open_map(
        self, mem: Memory, mode: Mode, element: np.dtype[Any], after: list[Event]
    ) -> tuple[NDArray[Any], Leave]:
        commands, queue = self._runtime.commands, self._queue
        window, place = mem._window(), mem._allocation.place
        mapped: Bytes | None = None

        def enqueue() -> Event | None:
            nonlocal mapped
            if not mem.nbytes:
                return None
            mapped, event = commands.map(queue, after, window, mode, place)
            mem._allocation.maps += 1
            return event

        def unmap(array: Bytes) -> Event:
            audit = self._runtime.backend.audit
            if audit is not None and mode != "r" and writes_leave_no_trace(element):
                audit.written(Window.flat(array, 0, array.size))
            event = commands.unmap(queue, [ready], window.memory, array, mode, place)
            self._explicit.unmapped(mem._allocation, event)
            return event

        def leave(error: BaseException | None) -> None:
            if mapped is not None and not commands.closed:
                # The user gets no event for the unmap, so nothing could be ordered after it.
                with commands.findings.muted_by(error):
                    commands.locked(unmap, mapped).wait()

        ready = commands.locked(submit, self._explicit, queue, after, [mem], "map", enqueue)
        try:
            ready.wait()
        except BaseException as error:
            leave(error)
            raise
        data = np.zeros(mem.nbytes, np.uint8) if mapped is None else mapped
        array = np.ndarray(mem.nbytes // element.itemsize, element, data)
        array.flags.writeable = mode != "r"
        return array, leave

    def finish(self) -> None:
        """Wait for every command of this queue."""
        self._runtime.commands.finish([self._queue])

    def __repr__(self) -> str:
        order = "in order" if self._queue.in_order else "out of order"
        return f"<simgpu.Queue {self._queue.name!r} on device {self._queue.device}, {order}>"
