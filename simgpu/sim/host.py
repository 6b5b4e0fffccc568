"""Host memory as pending copies see it: watched for changes, and written only once waited for."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simgpu.backend.operands import Bytes
from simgpu.errors import caller_site
from simgpu.sim.extents import Extent, ExtentIndex
from simgpu.sim.hostarrays import Flags, HostArrays, HostSpan, transfer
from simgpu.sim.ordering import Command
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
    return None if view is None else zlib.crc32(np.ascontiguousarray(view).data)


def _key(command: Command, span: HostSpan) -> Hashable:
    return command.chain, span.address, span.shape, span.strides


class Host:
    """Every method needs the scheduler's lock."""

    def __init__(self, reports: Reports) -> None:
        self.arrays = HostArrays()
        self._reports = reports
        self._watches: ExtentIndex[_Watch] = ExtentIndex()
        self._keeping: deque[_Watch] = deque()
        self._landings: ExtentIndex[_Landing] = ExtentIndex()

    def watch(self, command: Command, span: HostSpan, role: Role) -> None:
        key = _key(command, span)
        checksum = _checksum(span)
        earlier = self._watches.pop(key)
        if earlier is not None and earlier.span.array is span.array:
            self._compare(earlier, checksum)
        watch = _Watch(command, span, role, checksum)
        self._watches.add(key, span.extent, watch)
        if span.array.stop - span.array.start <= _MAX_KEPT_BYTES:
            watch.kept = span.array.owner()
            self._keeping.append(watch)
            if len(self._keeping) > _MAX_KEPT:
                self._keeping.popleft().kept = None
        if len(self._watches) > _MAX_UNWAITED:
            key, oldest = next(iter(self._watches))
            self._compare(oldest, _checksum(oldest.span))
            self._watches.pop(key)

    def _compare(self, watch: _Watch, checksum: int | None) -> None:
        if checksum is not None and checksum != watch.checksum:
            self._reports.host_race(watch.command, watch.role, caller_site())
            watch.checksum = checksum

    def check(self, command: Command, span: HostSpan, *, for_good: bool) -> None:
        """Check a command's array as the command runs, since it may be gone by the wait."""
        key = _key(command, span)
        watch = self._watches.pop(key)
        if watch is not None:
            self._compare(watch, _checksum(watch.span))
            if not (for_good and watch.command is command):
                self._watches.add(key, span.extent, watch)

    def read(self, span: HostSpan) -> tuple[Bytes, Flags]:
        self._land_within(span.extent)
        view = span.view()
        assert view is not None
        return view, span.get_flags(view)

    def write(
        self, command: Command, span: HostSpan, data: Bytes, flags: Flags, source: object, now: bool
    ) -> None:
        self._land_within(span.extent)
        target = span.view()
        assert target is not None
        if now:
            self._land(_Landing(command, span, target, data, flags, source))
            return
        kept = flags if isinstance(flags, int) else flags.copy()
        landing = _Landing(command, span, target, data.copy(), kept, source)
        self._landings.add(_key(command, span), span.extent, landing)
        if len(self._landings) > _MAX_UNWAITED:
            self._land_within(next(iter(self._landings))[1].span.extent)

    def _land_within(self, extent: Extent) -> None:
        for key, landing in self._landings.near(extent):
            if extent.shared(landing.span.extent):
                self._landings.pop(key)
                self._land(landing)

    def _land(self, landing: _Landing) -> None:
        _, span, target, data, flags, source = landing
        watches = [
            w for _, w in self._watches.near(span.extent) if span.extent.shared(w.span.extent)
        ]
        for watch in watches:
            self._compare(watch, _checksum(watch.span))
        transfer(target, data)
        for watch in watches:
            watch.checksum = _checksum(watch.span)
        span.set_flags(flags, data)
        for guard in span.array.guards:
            guard.landed(span, data, source)

    def settle(self) -> None:
        """Hand back the arrays of the commands that a wait has just covered."""
        for key, watch in list(self._watches):
            if watch.command.known:
                self._watches.pop(key)
                self._compare(watch, _checksum(watch.span))
        self._keeping = deque(watch for watch in self._keeping if not watch.command.known)
        for key, landing in list(self._landings):
            if landing.command.known:
                self._landings.pop(key)
                self._land(landing)
