"""A command's reads and writes of allocations and host arrays, with the checks around them."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from simgpu.backend.operands import Bytes, Window
from simgpu.backend.profile import Profile
from simgpu.sim.extents import Extent
from simgpu.sim.host import Host
from simgpu.sim.hostarrays import Flags, HostSpan
from simgpu.sim.memory import SimMemory
from simgpu.sim.operations import Operand
from simgpu.sim.ordering import Command
from simgpu.sim.races import Touch, Touches
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler


class Access:
    """Every method runs for the command whose turn it is, and needs the scheduler's lock."""

    def __init__(
        self, profile: Profile, scheduler: Scheduler, host: Host, reports: Reports
    ) -> None:
        self._unified = [device.limits.unified_memory for device in profile.devices]
        self._scheduler = scheduler
        self._host = host
        self._reports = reports

    def read(self, command: Command, operand: Operand) -> tuple[Bytes, Flags]:
        if operand.span is not None:
            self._touch_host(command, operand.span, False)
            return self._host.read(operand.span)
        self.touch(command, operand, None, False)
        memory: SimMemory = operand.window.memory
        return memory.read(operand.window)

    def write(
        self, command: Command, operand: Operand, data: Bytes, flags: Flags, source: object
    ) -> None:
        if operand.span is not None:
            self._touch_host(command, operand.span, True)
            self._host.write(
                command, operand.span, data, flags, source, self._scheduler.is_covered(command)
            )
            return
        self.touch(command, operand, None, True)
        operand.window.memory.write(operand.window, data, flags)
        self.sync_out(command, operand.window)

    def sync_in(self, command: Command, operand: Operand) -> None:
        """Look for host writes to a use_host array, which only unified memory lets through."""
        window = operand.window
        memory: SimMemory = window.memory
        lender = memory.lender
        if lender is None or any(
            m.mode != "r" for m in (*operand.maps, *memory.maps) if m.command.done
        ):
            return
        changed = lender.changes(window)
        if changed is not None:
            self._reports.unmapped_write(command, changed, memory, lender.start)
            if self._unified[memory.device]:
                now = window.view(lender.array)
                memory.changed()
                np.copyto(memory.read(window)[0], now, where=now != window.view(lender.seen))
            lender.accept(window)

    def sync_out(self, command: Command, window: Window) -> None:
        """Let a write to use_host memory show in its array, where memory is unified."""
        memory: SimMemory = window.memory
        if memory.lender is not None and self._unified[memory.device]:
            span = self._host.arrays.span(window._replace(memory=memory.lender.array))
            self.to_host(command, span, window)

    def to_host(self, command: Command, span: HostSpan, window: Window) -> None:
        memory: SimMemory = window.memory
        self._host.write(
            command, span, *memory.read(window), memory.touches, self._scheduler.is_covered(command)
        )

    def _touch_host(self, command: Command, span: HostSpan, writes: bool) -> None:
        self._host.check(command, span, for_good=self._scheduler.is_covered(command))
        if not self._scheduler.is_alone(command):
            touch = Touch(command, span.extent, writes)
            self._find_races(span.array.touches, touch, None, span.array.start)

    def touch(
        self,
        command: Command,
        operand: Operand,
        extent: Extent | None,
        writes: bool,
        *,
        by_host: bool = False,
    ) -> None:
        """Check an access to an allocation; with no `extent`, it is to the whole window."""
        memory: SimMemory = operand.window.memory
        alone = self._scheduler.is_alone(command)
        if alone and not operand.maps and memory.lender is None:
            return
        touch = Touch(command, extent or Extent.of_window(operand.window), writes)
        if memory.lender is not None:
            if writes and not by_host:
                kept = [old for old in memory.unread if not touch.extent.covers(old.extent)]
                memory.unread = [*kept[-63:], touch]
            else:
                memory.unread = [
                    old
                    for old in memory.unread
                    if old.command is command or not touch.extent.shared(old.extent)
                ]
        for mapping in operand.maps:
            # Maps of different parts may be open together; nothing else may join a map.
            apart = by_host and not touch.extent.shared(Extent.of_window(mapping.window))
            if (writes or mapping.mode != "r") and not apart:
                self._reports.mapped_use(command, writes, mapping.command, mapping.mode)
                return
        if not alone:
            self._find_races(memory.touches, touch, memory, 0)
        if not alone and memory.parts is not None:
            whole = Touch(command, memory.held_by(operand.window), writes)
            for race in memory.parts.add(whole, self._scheduler.oldest_pending or command.number):
                if race.other.extent != whole.extent:
                    self._reports.sub_buffer_race(whole, race, memory.site)

    def check_aliases(
        self,
        command: Command,
        part: Operand,
        operands: Sequence[Operand],
        outputs: Sequence[Operand],
    ) -> None:
        """Report a command that uses a sub-buffer beside an object which overlaps it."""
        memory: SimMemory = part.window.memory
        held = memory.held_by(part.window)
        for other in operands:
            if other.window.memory is memory and memory.held_by(other.window) != held:
                written = any(each is part or each is other for each in outputs)
                if written and held.shared(memory.held_by(other.window)):
                    self._reports.sub_buffer_alias(command, memory.site)

    @staticmethod
    def checksums_to_keep(window: Window) -> list[int]:
        """Return the checksum that a map for reading must still have at its unmap, if it must.

        Programs map pinned memory that nothing wrote, only to have pinned memory of their own.
        """
        memory: SimMemory = window.memory
        data, flags = memory.read(window)
        if memory.lender is not None or (memory.kind == "host" and np.all(flags)):
            return []
        return [zlib.crc32(data.data)]

    def _find_races(
        self, touches: Touches, touch: Touch, memory: SimMemory | None, origin: int
    ) -> None:
        oldest = self._scheduler.oldest_pending or touch.command.number
        for race in touches.add(touch, oldest):
            self._reports.queue_race(touch, race, memory.site if memory else None, origin)
