"""Enqueuing and waiting, and the lock under which all of a context's state changes."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from simgpu.backend.contract import Backend
from simgpu.backend.inspection import Inspection
from simgpu.backend.operands import (
    Argument,
    Bytes,
    Handle,
    Mode,
    NDRange,
    Order,
    Range,
    Window,
    coalesce,
)
from simgpu.backend.signature import Param
from simgpu.core.stream.commands import Command, CommandQueue, Observer, Operands, Place
from simgpu.core.stream.findings import Findings
from simgpu.core.stream.stats import Counters
from simgpu.errors import (
    NOWHERE,
    ArgumentError,
    BackendError,
    Error,
    HostMemoryError,
    UnsupportedError,
    caller_site,
)

T = TypeVar("T")


class Stall(Exception):
    """Work under the lock needs the device, so `Stream.locked` waits and then starts it anew."""

    def __init__(self, commands: Sequence[Command], why: str) -> None:
        self.commands = commands
        self.why = why


class Stream:
    """Enqueues, counts and reports the commands of one context.

    The methods that enqueue must run inside `locked`, and those that wait must run outside it.
    `why` is the reason for a command or a wait that the user did not spell out.
    """

    def __init__(self, backend: Backend, findings: Findings, *, timing: bool) -> None:
        self.backend = backend
        self.findings = findings
        self.timing = timing
        self.counters = Counters()
        self.observer: Observer | None = None
        inspection = backend.inspection
        self.write_log = inspection if inspection is not None and inspection.records else None
        """With `record=True`, this is to hear of the writes that are no command."""
        self.closed = False
        self.serial = 0
        self.default_queues = [
            self.new_queue(device, False, "main") for device in range(len(backend.devices))
        ]
        self.deferred: deque[object] = deque()
        """What finalisers have left. They may fire anywhere, so they only append to this."""
        self.drainers: dict[type, Callable[[Any], object]] = {}
        """What to do with a deferred item, by its type."""
        self.on_interrupt: Callable[[], None] = lambda: None
        """Puts the state in order again, after an exception has cut work under the lock short."""
        self.on_failure: Callable[[], None] = lambda: None
        """Runs under the lock when a wait meets a failed command."""
        self.owed: Sequence[Command] = ()
        """The commands that the host has to wait for before any further work."""
        self.lock = threading.RLock()
        self._interrupted = False
        self._busy: dict[CommandQueue, int] = {}
        self._joining: CommandQueue | None = None
        self._audited = backend.audit is not None

    # The lock

    def locked(self, work: Callable[..., T], *args: Any) -> T:
        """Run `work` under the lock. It may raise `Stall` at any point where it can start over."""
        while True:
            with self.lock:
                try:
                    if self.deferred or self._interrupted or self.owed or self.closed:
                        self._catch_up()
                    return work(*args)
                except Stall as stall:
                    commands, why = stall.commands, stall.why
                except Error:
                    raise
                except MemoryError as error:
                    self._interrupted = True
                    raise HostMemoryError.of(error) from None
                except BaseException:
                    self._interrupted = True
                    raise
            self.wait(commands, why)

    def locked_at_once(self, work: Callable[..., T], *args: Any) -> T:
        """Run `work` under the lock with no wait, even if the context is closed."""
        with self.lock:
            try:
                self.drain()
                return work(*args)
            except Error:
                raise
            except BaseException:
                self._interrupted = True
                raise

    def _catch_up(self) -> None:
        if self.closed:
            self.check_open()
        self.drain()
        if self.owed:
            self.require(self.owed, "an interrupted call may have left a command running")
            self.owed = ()

    def drain(self) -> None:
        """Recover from an interruption, and do what finalisers have deferred."""
        if self.closed:
            self.deferred.clear()
        elif self._interrupted:
            self.on_interrupt()
            self._interrupted = False
        deferred = self.deferred
        while deferred:
            self.drainers[type(deferred[0])](deferred.popleft())

    def check_open(self) -> None:
        if self.closed:
            raise ArgumentError(
                "the context is closed; read results with numpy() before leaving its `with` block"
            )

    def inspection(self, what: str) -> Inspection:
        """Return the backend's view inside its kernels, or refuse `what` the user asked for."""
        if self.backend.inspection is None:
            raise UnsupportedError(
                f"{what} comes from the simulator, and the {self.backend.name} backend cannot see"
                ' inside a kernel; use the backend "sim" or "check"'
            )
        return self.backend.inspection

    def unfinished(self, commands: Sequence[Command]) -> list[Command]:
        return [command for command in commands if not self.backend.finished(command.handle)]

    def require(self, commands: Sequence[Command], why: str) -> None:
        """Stall unless all of `commands` are known to be over."""
        if commands and (pending := self.unfinished(commands)):
            raise Stall(pending, why)

    def fence(self) -> Command | None:
        """Owe a wait for the queue that was used last, and return the marker to wait for.

        An interruption can strike between enqueuing a command and taking note of it. Only the
        newest command can be unknown in that way, and the marker stands for it.
        """
        if not self._busy:
            return None
        marker = self.marker(max(self._busy, key=self._busy.__getitem__))
        self.owed = (*self.owed, marker)
        return marker

    # Enqueuing

    def new_queue(self, device: int, out_of_order: bool, name: str) -> CommandQueue:
        handle = self.backend.create_queue(device, out_of_order, name)
        return CommandQueue(self.backend, handle, device, not out_of_order, name)

    def order(self, queue: CommandQueue, after: Sequence[Command], why: str = "") -> Order:
        """Number a new command. Pass the backend's event for it to `issued`."""
        serial = self.serial = self._busy[queue] = self.serial + 1
        observed = self.observer is not None
        site = caller_site() if observed or self._audited else NOWHERE
        handles = [command.handle for command in after] if after else ()
        timed = self.timing and (observed or not why)
        return tuple.__new__(Order, (queue.handle, handles, site, serial, timed))

    def issued(
        self,
        handle: Handle,
        queue: CommandQueue,
        after: Sequence[Command],
        kind: str,
        label: str,
        nbytes: int = 0,
        why: str = "",
        operands: Operands = (),
    ) -> Command:
        """Return the record of the command that `order` was last called for."""
        command = Command(handle, queue, self.serial)
        if self.observer is not None:
            self.observer.enqueued(command, after, kind, label, nbytes, why, operands)
        return command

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
        after: Sequence[Command],
        dst: Window,
        src: Window,
        route: tuple[Place, Place],
        why: str = "",
    ) -> Command:
        """Copy `src`, which lies at the first place of `route`, to `dst` at the second."""
        ends = (("from", src), ("to", dst))
        if len(dst.shape) > 1:
            shape, dst_strides, src_strides = coalesce(dst.shape, dst.strides, src.strides)
            dst = Window(dst.memory, dst.offset, shape, dst_strides, dst.pinned).held_by(dst.holder)
            src = Window(src.memory, src.offset, shape, src_strides, src.pinned).held_by(src.holder)
        handle = self.backend.copy(self.order(queue, after, why), dst, src)
        nbytes = dst.nbytes
        label = self._count(*route, nbytes)
        return self.issued(handle, queue, after, "copy", label, nbytes, why, ends)

    def fill(
        self,
        queue: CommandQueue,
        after: Sequence[Command],
        dst: Window,
        pattern: bytes,
        why: str = "",
    ) -> Command:
        if len(dst.shape) > 1:
            shape, strides, _ = coalesce(dst.shape, dst.strides, dst.strides)
            dst = Window(dst.memory, dst.offset, shape, strides).held_by(dst.holder)
        handle = self.backend.fill(self.order(queue, after, why), dst, pattern)
        return self.issued(handle, queue, after, "fill", "fill", dst.nbytes, why, (("to", dst),))

    def launcher(
        self, kernel: Handle, name: str, sizes: NDRange, params: Sequence[Param] = ()
    ) -> Callable[[CommandQueue, Sequence[Command], Sequence[Argument]], Command]:
        """Return what enqueues a kernel, given the queue, what to wait for, and the arguments."""

        def launch(
            queue: CommandQueue, after: Sequence[Command], args: Sequence[Argument]
        ) -> Command:
            handle = self.backend.launch(self.order(queue, after), kernel, args, sizes)
            self.counters.launches += 1
            if self.observer is None:
                return Command(handle, queue, self.serial)
            others = (f"argument {n + 1}" for n in range(len(params), len(args)))
            roles: Sequence[Param | str] = [*params, *others]
            operands: Operands = [("size", sizes), *zip(roles, args, strict=True)]
            return self.issued(handle, queue, after, "kernel", name, 0, "", operands)

        return launch

    def map(
        self,
        queue: CommandQueue,
        after: Sequence[Command],
        window: Window,
        mode: Mode,
        place: Place,
        receive: Callable[[Bytes], object],
    ) -> Command:
        """Map a window. `receive` gets the array at once, so that it can always be unmapped."""
        array, handle = self.backend.map(self.order(queue, after), window, mode)
        receive(array)
        self._count(place, None, window.nbytes)
        mapped = [("maps", Range(window.memory, window.offset, window.nbytes, mode))]
        return self.issued(handle, queue, after, "map", f"map {mode}", window.nbytes, "", mapped)

    def unmap(
        self,
        queue: CommandQueue,
        after: Sequence[Command],
        memory: Handle,
        array: Bytes,
        mode: Mode,
        place: Place,
    ) -> Command:
        handle = self.backend.unmap(self.order(queue, after), memory, array)
        moved = 0 if mode == "r" else array.nbytes
        self._count(None, place, moved)
        # Only the observer knows the offset, from the map.
        mapped = [("unmaps", Range(memory, 0, array.nbytes, mode))]
        return self.issued(handle, queue, after, "unmap", "unmap", moved, "", mapped)

    def marker(
        self, queue: CommandQueue, after: Sequence[Command] = (), *, barrier: bool = False
    ) -> Command:
        """Return a command that stands for `after`, or with none for all that is in the queue."""
        kind: Literal["marker", "barrier"] = "barrier" if barrier else "marker"
        handle = self.backend.marker(self.order(queue, after), kind)
        return self.issued(handle, queue, after, kind, kind)

    def nothing(self, queue: CommandQueue, after: Sequence[Command]) -> Command:
        """Return a command that is empty or skipped, and waits only as the real one would."""
        order = self.order(queue, after)
        return self.issued(self.backend.marker(order, "listed"), queue, after, "marker", "no work")

    def join(self, commands: Sequence[Command]) -> Command:
        """Return one command that stands for several, and that holds up none of the user's."""
        if len(commands) == 1:
            return commands[0]
        queue = commands[0].queue
        if any(command.queue is not queue for command in commands):
            queue = self._joining = self._joining or self.new_queue(0, True, "simgpu's joins")
        return self.marker(queue, commands)

    # Waiting

    def wait(self, commands: Sequence[Command], why: str = "") -> None:
        """Block until the commands are over, and raise what was found on the way."""
        if not self.closed:
            self._block(self.backend.wait, [command.handle for command in commands])
            if self.observer is not None:
                self.locked_at_once(self.observer.waited, commands, why)
            self.findings.deliver()

    def poll(self, command: Command) -> bool:
        """Say whether a command is over. A true answer counts as a wait."""
        if not self.closed and not self.backend.poll(command.handle):
            return False
        self.wait([command])
        return True

    def busy_queues(self) -> list[CommandQueue]:
        return self.locked_at_once(list, self._busy)

    def await_queue(self, queue: CommandQueue) -> None:
        serial = self._busy.get(queue)
        if serial is not None and not self.closed:
            self._block(self.backend.finish, queue.handle)
            self.locked_at_once(self._finished, queue, serial)

    def _finished(self, queue: CommandQueue, serial: int) -> None:
        if self._busy.get(queue) == serial:
            del self._busy[queue]
        if self.observer is not None:
            self.observer.finished(queue)

    def finish(self, queues: Sequence[CommandQueue] | None = None) -> None:
        """Wait for the given queues, or for all."""
        self.locked_at_once(self.drain)
        for queue in self.busy_queues() if queues is None else queues:
            self.await_queue(queue)
        self.findings.deliver()

    def _block(self, wait: Callable[[Any], None], subject: Any) -> None:
        try:
            wait(subject)
        except BackendError as error:
            self.locked_at_once(self.on_failure)
            if self.observer is not None:
                self.locked_at_once(self.observer.failed, error)
            raise
        except MemoryError as error:
            raise HostMemoryError.of(error) from None
        if self.deferred:
            self.locked_at_once(self.drain)
