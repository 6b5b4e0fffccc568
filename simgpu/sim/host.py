"""Host memory as pending copies see it: watched for changes, and written only once waited for."""

from __future__ import annotations

import zlib
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from simgpu.backend.operands import Bytes
from simgpu.errors import caller_site
from simgpu.interrupts import uninterrupted
from simgpu.sim.extents import Extent, ExtentIndex
from simgpu.sim.hostarrays import Flags, HostArrays, HostSpan, transfer
from simgpu.sim.ordering import Clock, Command, SimQueue
from simgpu.sim.reports import Reports, Role

_MAX_KEPT, _MAX_KEPT_BYTES = 32, 8 << 20
_MAX_UNWAITED = 4096
"""Past this many copies that no wait covers, the oldest are taken as waited for."""


@dataclass(slots=True)
class _Watch:
    """An array that belongs to a command until a wait covers it."""

    command: Command
    span: HostSpan
    role: Role
    checksum: int | None
    kept: object = None
    """The array itself, so that a change shows even if the user then drops it."""


class _Landing(NamedTuple):
    """What a download has fetched, held back so that a missing wait fails every time."""

    command: Command
    span: HostSpan
    target: Bytes
    data: Bytes
    flags: Flags
    source: object


def _checksum(span: HostSpan) -> int | None:
    view = span.view()
    if view is None:  # to drop a NumPy array is harmless, but to free foreign memory is not
        return -1 if span.array.is_foreign else None
    return zlib.crc32(np.ascontiguousarray(view).data)


def _key(command: Command, span: HostSpan) -> Hashable:
    return command.chain, span.address, span.shape, span.strides


T = TypeVar("T", _Watch, _Landing)


class _Unwaited(Generic[T]):
    """Items of commands that no wait has covered, found by their bytes or by a wait's clock."""

    def __init__(self) -> None:
        self._index: ExtentIndex[T] = ExtentIndex()
        self._of_queue: dict[SimQueue, OrderedDict[Hashable, None]] = {}

    def get(self, command: Command, span: HostSpan) -> T | None:
        """Return the latest item of the command's chain for these very bytes."""
        return self._index.get(_key(command, span))

    def add(self, item: T) -> None:
        key = _key(item.command, item.span)
        order = self._of_queue.setdefault(item.command.queue, OrderedDict())
        order[key] = None
        order.move_to_end(key)
        self._index.add(key, item.span.extent, item)

    def remove(self, item: T) -> None:
        key, queue = _key(item.command, item.span), item.command.queue
        self._index.pop(key)
        if queue in self._of_queue:
            self._of_queue[queue].pop(key, None)
            if not self._of_queue[queue]:
                del self._of_queue[queue]

    def foreign(self) -> list[T]:
        return [item for _, item in self._index if item.span.array.is_foreign]

    def excess(self) -> T | None:
        return next(iter(self._index))[1] if len(self._index) > _MAX_UNWAITED else None

    def sharing(self, extent: Extent) -> list[T]:
        return [item for _, item in self._index.near(extent) if extent.shared(item.span.extent)]

    def covered(self, clock: Clock) -> list[T]:
        items = []
        for queue in clock.queues() if self._of_queue else ():
            for item in filter(None, map(self._index.get, self._of_queue.get(queue, ()))):
                if item.command.is_in(clock):
                    items.append(item)
                elif queue.in_order:
                    break
        return items


class Host:
    """Every method needs the scheduler's lock."""

    def __init__(self, reports: Reports) -> None:
        self.arrays = HostArrays()
        self._reports = reports
        self._watches: _Unwaited[_Watch] = _Unwaited()
        self._keeping: deque[_Watch] = deque()
        self._landings: _Unwaited[_Landing] = _Unwaited()
        self._has_forsaken = False

    def forsake_foreign(self) -> None:
        self._has_forsaken = True
        for watch in self._watches.foreign():
            self._watches.remove(watch)
            if watch.role == "write":
                self._reports.never_waited_for(watch.command)
        for landing in self._landings.foreign():
            self._landings.remove(landing)

    def _is_forsaken(self, span: HostSpan) -> bool:
        return self._has_forsaken and span.array.is_foreign

    def watch(self, command: Command, span: HostSpan, role: Role) -> None:
        if self._is_forsaken(span):
            return
        checksum = _checksum(span)
        earlier = self._watches.get(command, span)
        if earlier is not None and (earlier.span.array is span.array or span.array.is_foreign):
            self._compare(earlier, checksum)
        watch = _Watch(command, span, role, checksum)
        self._watches.add(watch)
        if span.array.stop - span.array.start <= _MAX_KEPT_BYTES:
            watch.kept = span.array.owner()
            self._keeping.append(watch)
            if len(self._keeping) > _MAX_KEPT:
                self._keeping.popleft().kept = None
        if (oldest := self._watches.excess()) is not None:
            self._release(oldest)

    def _compare(self, watch: _Watch, checksum: int | None) -> None:
        if None not in (checksum, watch.checksum) and checksum != watch.checksum:
            self._reports.host_race(watch.command, watch.role, caller_site())
            watch.checksum = checksum

    def _release(self, watch: _Watch) -> None:
        self._compare(watch, _checksum(watch.span))
        self._watches.remove(watch)
        watch.kept = None

    def check(self, command: Command, span: HostSpan, *, for_good: bool) -> None:
        """Check a command's array as the command runs, since it may be gone by the wait."""
        watch = self._watches.get(command, span)
        if watch is not None and for_good and watch.command is command:
            self._release(watch)
        elif watch is not None:
            self._compare(watch, _checksum(watch.span))

    def read(self, span: HostSpan) -> tuple[Bytes, Flags]:
        self._land_within(span.extent)
        view = None if self._is_forsaken(span) else span.view()
        if view is None:  # only foreign memory can be gone, and its watch reports that
            return np.zeros(span.shape, np.uint8), 0
        return view, span.get_flags(view)

    def write(
        self, command: Command, span: HostSpan, data: Bytes, flags: Flags, source: object, now: bool
    ) -> None:
        self._land_within(span.extent)
        target = None if self._is_forsaken(span) else span.view()
        if target is None:
            return
        if now:
            self._land(_Landing(command, span, target, data, flags, source))
            return
        kept = flags if isinstance(flags, int) else flags.copy()
        self._landings.add(_Landing(command, span, target, data.copy(), kept, source))
        if (oldest := self._landings.excess()) is not None:
            self._land_within(oldest.span.extent)

    def _land_within(self, extent: Extent) -> None:
        for landing in self._landings.sharing(extent):
            self._land(landing)

    def _land(self, landing: _Landing) -> None:
        watches = self._watches.sharing(landing.span.extent)
        for watch in watches:
            self._compare(watch, _checksum(watch.span))
        uninterrupted(self._store, landing, watches)

    def _store(self, landing: _Landing, watches: list[_Watch]) -> None:
        """Change the array, and all that would else take the change for one by the host."""
        _, span, target, data, flags, source = landing
        for watch in watches:
            watch.checksum = None
        if not span.array.is_foreign or span.view() is not None:
            transfer(target, data)
        for guard in span.array.guards:
            guard.landed(span, data, source)
        span.set_flags(flags, data)
        for watch in watches:
            watch.checksum = _checksum(watch.span)
        if self._landings.get(landing.command, span) is landing:
            self._landings.remove(landing)

    def settle(self, clock: Clock) -> None:
        """Hand back the arrays of the commands that a wait covers."""
        for watch in self._watches.covered(clock):
            self._release(watch)
        self._keeping = deque(watch for watch in self._keeping if not watch.command.is_in(clock))
        for landing in self._landings.covered(clock):
            self._land(landing)
