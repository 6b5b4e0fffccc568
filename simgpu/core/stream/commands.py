"""The private command layer, under both levels and the PyOpenCL stand-in."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from simgpu.backend.contract import Backend
from simgpu.backend.operands import (
    Argument,
    Bytes,
    Handle,
    Mode,
    NDRange,
    Order,
    Window,
    coalesce,
)
from simgpu.core.stream.findings import Findings
from simgpu.core.stream.stats import Counters
from simgpu.errors import NOWHERE, ArgumentError, BackendError, caller_site

if TYPE_CHECKING:
    from simgpu.core.tracing.recorder import Recorder

T = TypeVar("T")
Place = int | None
"""The index of a device, or None for the host."""


class CommandQueue:
    """A backend's queue, and what the core knows about it."""

    __slots__ = ("device", "handle", "in_order", "name")

    def __init__(self, handle: Handle, device: int, in_order: bool, name: str) -> None:
        self.handle = handle
        self.device = device
        self.in_order = in_order
        self.name = name


class Event:
    """A command that was enqueued."""

    __slots__ = ("_commands", "_handle", "_queue", "_serial", "_timed")

    def __init__(self, commands: Stream, handle: Handle, queue: CommandQueue, serial: int):
        self._commands = commands
        self._handle = handle
        self._queue = queue
        self._serial = serial
        self._timed = handle

    def wait(self) -> None:
        """Allocation until the command is over, and raise what was found on the way."""
        self._commands.wait([self])

    @property
    def done(self) -> bool:
        """Whether the command is over. A true answer counts as a wait."""
        if not self._commands.closed and not self._commands.backend.poll(self._handle):
            return False
        self.wait()
        return True

    @property
    def duration(self) -> float:
        """The seconds that the command took on the device. Reading it waits for the command."""
        self.wait()
        start, end = self._commands.backend.times(self._timed)
        return end - start

    def __repr__(self) -> str:
        return f"<simgpu.Event {self._serial} on queue {self._queue.name!r}>"


class Stall(Exception):
    """Work under the lock needs the device: `Stream.locked` waits, then starts it anew."""

    def __init__(self, events: Sequence[Event], why: str) -> None:
        self.events = events
        self.why = why


class Stream:
    """Enqueues, counts and traces commands.

    The methods that enqueue need `lock`; those that wait must be called without it. `why` is
    the reason for a command or a wait that the user did not spell out.
    """

    def __init__(self, backend: Backend, findings: Findings) -> None:
        self.backend = backend
        self.findings = findings
        self.counters = Counters()
        self.recorder: Recorder | None = None
        self.lock = threading.RLock()
        self.closed = False
        self.deferred: deque[tuple[Callable[[Any], None], Any]] = deque()
        """Calls left by finalisers, which may fire anywhere and so must do nothing else."""
        self.on_failure: Callable[[], None] | None = None
        """Runs under the lock when a wait meets a failed command."""
        self.serial = 0
        self._busy: dict[CommandQueue, int] = {}
        self._audited = backend.audit is not None

    def new_queue(self, device: int, out_of_order: bool, name: str) -> CommandQueue:
        handle = self.backend.create_queue(device, out_of_order, name)
        return CommandQueue(handle, device, not out_of_order, name)

    def drain(self) -> None:
        """Do what finalisers left to do. Needs the lock."""
        while self.deferred:
            chore, subject = self.deferred.popleft()
            if not self.closed:
                chore(subject)

    def check_open(self) -> None:
        if self.closed:
            raise ArgumentError(
                "the context is closed; read results with numpy() before leaving its `with` block"
            )

    def locked(self, work: Callable[..., T], *args: Any) -> T:
        """Run `work` under the lock. It may raise `Stall` at any point where it can start over."""
        while True:
            try:
                with self.lock:
                    self.check_open()
                    self.drain()
                    return work(*args)
            except Stall as stall:
                events, why = stall.events, stall.why
            self.wait(events, why)

    def unfinished(self, events: Sequence[Event]) -> list[Event]:
        return [event for event in events if not self.backend.finished(event._handle)]

    def require(self, events: Sequence[Event], why: str) -> None:
        """Stall unless all of `events` are known to be over."""
        if events and (pending := self.unfinished(events)):
            raise Stall(pending, why)

    def order(self, queue: CommandQueue, after: Sequence[Event], timed: bool = True) -> Order:
        self.serial = self._busy[queue] = self.serial + 1
        site = caller_site() if self._audited or self.recorder else NOWHERE
        handles = [event._handle for event in after] if after else ()
        timed = timed or self.recorder is not None
        return tuple.__new__(Order, (queue.handle, handles, site, self.serial, timed))

    def issued(
        self,
        handle: Handle,
        queue: CommandQueue,
        after: Sequence[Event],
        kind: str,
        label: str = "",
        nbytes: int = 0,
        why: str = "",
    ) -> Event:
        """Return the event of the command that `order` was last called for."""
        event = Event(self, handle, queue, self.serial)
        if self.recorder is not None:
            self.recorder.command(event, after, kind, label, nbytes, why)
        return event

    def _count(self, source: Place, target: Place, nbytes: int) -> str:
        if source == target:
            return "copy"
        if source is None:
            self.counters.bytes_to_device += nbytes
            return "upload"
        if target is None:
            self.counters.bytes_to_host += nbytes
            return "download"
        self.counters.bytes_between_devices += nbytes
        return "peer copy"

    def copy(
        self,
        queue: CommandQueue,
        after: Sequence[Event],
        dst: Window,
        src: Window,
        route: tuple[Place, Place],
        why: str = "",
    ) -> Event:
        """Copy `src`, which lies at the first place of `route`, to `dst` at the second."""
        if len(dst.shape) > 1:
            shape, dst_strides, src_strides = coalesce(dst.shape, dst.strides, src.strides)
            dst = Window(dst.memory, dst.offset, shape, dst_strides, dst.pinned)
            src = Window(src.memory, src.offset, shape, src_strides, src.pinned)
        handle = self.backend.copy(self.order(queue, after, not why), dst, src)
        label = self._count(*route, dst.nbytes)
        return self.issued(handle, queue, after, "copy", label, dst.nbytes, why)

    def fill(
        self,
        queue: CommandQueue,
        after: Sequence[Event],
        dst: Window,
        pattern: bytes,
        why: str = "",
    ) -> Event:
        if len(dst.shape) > 1:
            shape, strides, _ = coalesce(dst.shape, dst.strides, dst.strides)
            dst = Window(dst.memory, dst.offset, shape, strides)
        handle = self.backend.fill(self.order(queue, after, not why), dst, pattern)
        return self.issued(handle, queue, after, "fill", "fill", dst.nbytes, why)

    def launch(
        self,
        queue: CommandQueue,
        after: Sequence[Event],
        kernel: Handle,
        name: str,
        args: Sequence[Argument],
        sizes: NDRange,
        timed: bool = True,
    ) -> Event:
        handle = self.backend.launch(self.order(queue, after, timed), kernel, args, sizes)
        self.counters.launches += 1
        if self.recorder is None:
            return Event(self, handle, queue, self.serial)
        return self.issued(handle, queue, after, "kernel", name)

    def map(
        self, queue: CommandQueue, after: Sequence[Event], window: Window, mode: Mode, place: Place
    ) -> tuple[Bytes, Event]:
        array, handle = self.backend.map(self.order(queue, after), window, mode)
        self._count(place, None, window.nbytes)
        return array, self.issued(handle, queue, after, "map", f"map {mode}", window.nbytes)

    def unmap(
        self,
        queue: CommandQueue,
        after: Sequence[Event],
        memory: Handle,
        array: Bytes,
        mode: Mode,
        place: Place,
    ) -> Event:
        handle = self.backend.unmap(self.order(queue, after), memory, array)
        moved = 0 if mode == "r" else array.nbytes
        self._count(None, place, moved)
        return self.issued(handle, queue, after, "unmap", "unmap", moved)

    def marker(
        self, queue: CommandQueue, after: Sequence[Event] = (), *, barrier: bool = False
    ) -> Event:
        """Return an event for `after`, or with none for all that is in the queue."""
        kind: Literal["marker", "barrier"] = "barrier" if barrier else "marker"
        handle = self.backend.marker(self.order(queue, after), kind)
        return self.issued(handle, queue, after, kind, kind)

    def nothing(self, queue: CommandQueue, after: Sequence[Event]) -> Event:
        """Return the event of a command that is empty or skipped, and waits only as it would."""
        order = self.order(queue, after)
        return self.issued(self.backend.marker(order, "listed"), queue, after, "marker", "no work")

    def wait(self, events: Sequence[Event], why: str = "") -> None:
        if not self.closed:
            self._block(self.backend.wait, [event._handle for event in events])
            if self.recorder is not None:
                with self.lock:
                    self.recorder.waited(events, why)
            self.findings.deliver()

    def busy_queues(self) -> list[CommandQueue]:
        with self.lock:
            return list(self._busy)

    def await_queue(self, queue: CommandQueue) -> None:
        serial = self._busy.get(queue)
        if serial is None or self.closed:
            return
        self._block(self.backend.finish, queue.handle)
        with self.lock:
            if self._busy.get(queue) == serial:
                del self._busy[queue]
            if self.recorder is not None:
                self.recorder.finished(queue)

    def finish(self, queues: Sequence[CommandQueue] | None = None) -> None:
        """Wait for the given queues, or for all."""
        with self.lock:
            self.drain()
        for queue in self.busy_queues() if queues is None else queues:
            self.await_queue(queue)
        self.findings.deliver()

    def _block(self, wait: Callable[[Any], None], subject: Any) -> None:
        try:
            wait(subject)
        except BackendError:
            if self.on_failure is not None:
                with self.lock:
                    self.on_failure()
            raise
        if self.deferred:
            with self.lock:
                self.drain()

    def events_from(self, after: Any) -> list[Event]:
        """Check the user's `after=`."""
        try:
            events = [after] if isinstance(after, Event) else list(() if after is None else after)
        except TypeError:
            events = [after]
        for event in events:
            if not isinstance(event, Event):
                raise ArgumentError(
                    f"after= takes events, as in after=[event], not {type(event).__name__}"
                )
            if event._commands is not self:
                raise ArgumentError("after= has an event of another context; wait() for it instead")
        return events
