"""The explicit level's `Memory`: untyped bytes that the user allocates, orders and frees."""

from __future__ import annotations

from types import TracebackType
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from simgpu.backend.operands import Bytes, Handle, Mode, Window
from simgpu.core.alloc.device import Allocation
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.stream.commands import CommandQueue, Event, Place
from simgpu.errors import ArgumentError, Finding, Site, caller_site


def check_mode(mode: Any) -> Mode:
    if not isinstance(mode, str) or mode not in ("r", "w", "rw"):
        raise ArgumentError(f'the mode must be "r", "w" or "rw", not {mode!r}')
    return mode  # type: ignore[return-value]


def plain_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return a dtype whose bytes mean the same on a device."""
    try:
        result = np.dtype(dtype)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{dtype!r} is no dtype: {error}") from None
    if result.hasobject or not result.itemsize:
        raise ArgumentError(f"a device cannot hold {result}; use a dtype of numbers")
    return result


def writes_leave_no_trace(dtype: np.dtype[Any]) -> bool:
    """Say whether an element that the host wrote may well equal the poison that was there."""
    return dtype.base.itemsize < 4 or dtype.base.fields is not None


def host_bytes(array: Any, what: str, *, writable: bool) -> Bytes:
    """Return the bytes of the user's array, with no copy."""
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"{what} must be a NumPy array, not {type(array).__name__}")
    plain_dtype(array.dtype)
    if not array.flags.c_contiguous:
        raise ArgumentError(f"{what} must be contiguous in C order; use np.ascontiguousarray")
    if writable and not array.flags.writeable:
        raise ArgumentError(f"{what} is read-only; pass a writable array, such as array.copy()")
    return np.asarray(array).reshape(-1).view(np.uint8)


class Loan:
    """What a `Memory` and its byte ranges share, apart from their lifetime."""

    def __init__(
        self,
        handle: Handle,
        device: int,
        kind: str,
        nbytes: int,
        block: Allocation | None = None,
        array: Bytes | None = None,
    ) -> None:
        self.handle = handle
        self.device = device
        self.kind = kind
        """A `MemoryKind`, or "use_host"."""
        self.nbytes = nbytes
        self.block = block
        self.array = array
        self.site = caller_site()
        self.freed_at: Site | None = None
        self.maps = 0
        self.users: dict[CommandQueue, Event] = {}
        """The last command on it from each queue."""

    @property
    def place(self) -> Place:
        return None if self.kind == "host" else self.device

    def origin(self) -> str:
        return f"allocated at {self.site}   {self.site.text}"


class Explicit:
    """The explicit level's state in one context. Every method needs the lock."""

    def __init__(self, runtime: MemoryManager) -> None:
        self.runtime = runtime
        self.allocations: dict[Loan, None] = {}
        self.grants: set[tuple[int, int]] = set()
        """The first device's queues may touch the second's memory."""

    def admit(self, queue: CommandQueue, used: list[Loan], command: str) -> bool:
        """Report what is wrong with a command's memory. Return whether the command may run."""
        findings = self.runtime.commands.findings
        for allocation in used:
            if allocation.freed_at is not None:
                findings.report(_use_after_free(allocation, allocation.freed_at, command))
                return False
        for allocation in used:
            pair = (queue.device, allocation.device)
            denied = allocation.kind == "device" and pair[0] != pair[1] and pair not in self.grants
            # A finding that the user allows is intended, so its command runs.
            if denied and findings.report(self._peer_access(queue, allocation, command)):
                return False
        return True

    def _peer_access(self, queue: CommandQueue, allocation: Loan, command: str) -> Finding:
        here, there = queue.device, allocation.device
        devices = self.runtime.backend.devices
        enable = f"ctx.devices[{here}].enable_peer_access(ctx.devices[{there}])"
        others = 'allocate it with kind="shared", or use a managed Buffer'
        if there not in devices[here].peers:
            cause = "and the two devices have no link"
            fix = f"peer access cannot be enabled between them: copy through the host, {others}"
        elif (there, here) in self.grants:
            cause = f"but access is enabled only in the reverse direction, from {there} to {here}"
            fix = f"enable this direction too with {enable}, {others}"
        else:
            cause = "without permission"
            fix = f"enable access with {enable}, {others}"
        site = caller_site()
        return Finding(
            "peer-access",
            f"a command on device {here} touches memory of device {there}, {cause}",
            (
                f'{command} on queue "{queue.name}"   {site}   {site.text}',
                f"the queue is on device {here} ({devices[here].name})",
                f"the memory is on device {there} ({devices[there].name})",
                allocation.origin(),
            ),
            fix,
            site,
            other_site=allocation.site,
        )

    def free(self, allocation: Loan) -> None:
        commands, site = self.runtime.commands, caller_site()
        if (first := allocation.freed_at) is not None:
            details = (
                _freed("freed again", site),
                _freed("first freed", first),
                allocation.origin(),
            )
            summary = f"{allocation.nbytes} bytes are freed a second time"
            commands.findings.report(Finding("double-free", summary, details, site=site))
            return
        allocation.freed_at = site
        if not allocation.maps:  # else the array of an open map would dangle
            self._release(allocation)

    def unmapped(self, allocation: Loan, event: Event) -> None:
        allocation.maps -= 1
        allocation.users[event._queue] = event
        if allocation.freed_at is not None and not allocation.maps:
            self._release(allocation)

    def _release(self, allocation: Loan) -> None:
        commands = self.runtime.commands
        del self.allocations[allocation]
        if allocation.block is not None:
            pending = [
                event if queue.in_order else commands.marker(queue)
                for queue, event in allocation.users.items()
            ]
            self.runtime.allocator.release(allocation.block, pending)
        elif allocation.handle is not None:
            commands.backend.free(allocation.handle)
        allocation.users.clear()
        allocation.handle = allocation.block = allocation.array = None

    def abandon(self, allocation: Loan) -> None:
        """Release memory as the context closes, even under a map that was never left."""
        allocation.maps = 0
        if allocation.freed_at is None:
            self.leak(allocation)
        else:
            self._release(allocation)

    def leak(self, allocation: Loan) -> None:
        """Report memory that the user can no longer free, and free it."""
        if allocation.freed_at is None:
            summary = f"{allocation.nbytes} bytes of {allocation.kind} memory were never freed"
            finding = Finding("leak", summary, (allocation.origin(),), site=allocation.site)
            self.runtime.commands.findings.report(finding)
            self.free(allocation)


def _freed(what: str, site: Site) -> str:
    where = "at the end of the block at" if site.text.startswith("with ") else "at"
    return f"{what} {where} {site}   {site.text}"


def _use_after_free(allocation: Loan, freed: Site, command: str) -> Finding:
    site = caller_site()
    details = (
        f"{command} at {site}   {site.text}",
        _freed("freed", freed),
        allocation.origin(),
    )
    summary = "a command is enqueued on memory that was freed"
    return Finding("use-after-free", summary, details, site=site, other_site=freed)


class Memory:
    """A range of bytes of one allocation. Get one from `Device.alloc` or `Device.use_host`."""

    __slots__ = ("__weakref__", "_allocation", "_explicit", "_nbytes", "_offset", "_parent")

    def __init__(
        self,
        explicit: Explicit,
        allocation: Loan,
        offset: int,
        nbytes: int,
        parent: Memory | None = None,
    ) -> None:
        self._explicit = explicit
        self._allocation = allocation
        self._offset = offset
        self._nbytes = nbytes
        self._parent = parent

    def __del__(self) -> None:
        if self._parent is None and self._allocation.freed_at is None:
            self._explicit.runtime.commands.deferred.append((self._explicit.leak, self._allocation))

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def __getitem__(self, key: slice) -> Memory:
        """Return a range of bytes, which shares the allocation."""
        bounds = (key.start, key.stop) if isinstance(key, slice) and key.step in (None, 1) else ()
        if not bounds or not all(isinstance(n, int | np.integer | None) for n in bounds):
            raise ArgumentError(f"a Memory takes a range of bytes, as in mem[16:64], not {key!r}")
        start, stop, _ = key.indices(self._nbytes)
        if start > stop or any(n is not None and abs(n) > self._nbytes for n in bounds):
            raise ArgumentError(
                f"bytes {key.start}:{key.stop} are no range within these {self._nbytes} bytes"
            )
        offset, root = self._offset + start, self._parent or self
        return Memory(self._explicit, self._allocation, offset, stop - start, root)

    def __copy__(self) -> Memory:
        return self[:]

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Memory cannot be pickled or deep-copied; use queue.copy(dst, src)")

    def _window(self) -> Window:
        return Window.flat(self._allocation.handle, self._offset, self._nbytes)

    def free(self) -> None:
        """Release the allocation. Commands that are already enqueued on it still run."""
        if self._nbytes != self._allocation.nbytes:
            raise ArgumentError("this is a part of an allocation; free the Memory it was cut from")
        commands = self._explicit.runtime.commands
        with commands.lock:
            if not commands.closed:
                self._explicit.free(self._allocation)
        commands.findings.deliver()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._explicit.runtime.commands.findings.muted_by(error):
            self.free()

    def __repr__(self) -> str:
        allocation = self._allocation
        state = "" if allocation.freed_at is None else ", freed"
        return (
            f"<simgpu.Memory {self._nbytes} bytes, {allocation.kind},"
            f" device {allocation.device}{state}>"
        )
