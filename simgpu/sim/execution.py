"""What each command does to memory when its turn comes, with the checks around that."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from simgpu.backend import operands
from simgpu.backend.operands import Bytes, Range, Window
from simgpu.backend.profile import Profile
from simgpu.errors import Finding
from simgpu.lanes import launch
from simgpu.lanes.block import UNWRITTEN, Block
from simgpu.sim.extents import Extent
from simgpu.sim.host import Host
from simgpu.sim.hostarrays import Flags, HostSpan
from simgpu.sim.memory import Mapping, SimMemory
from simgpu.sim.ordering import Command
from simgpu.sim.program import SimKernel
from simgpu.sim.races import Touch, Touches
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler

Compute = Callable[[Bytes, Flags, Callable[[Finding], None]], tuple[Bytes, Flags]]
"""A kernel written in Python: from its input, and a way to report, to its output."""


class Operand(NamedTuple):
    """A window of a command, as things stood when the command was enqueued."""

    window: Window
    span: HostSpan | None = None
    maps: tuple[Mapping, ...] = ()


class Executor:
    """Every method runs under the scheduler's lock, as the work of one command."""

    def __init__(
        self, profile: Profile, scheduler: Scheduler, host: Host, reports: Reports
    ) -> None:
        self._unified = [device.limits.unified_memory for device in profile.devices]
        self._scheduler = scheduler
        self._host = host
        self._reports = reports

    def copy(
        self,
        dst: Operand,
        src: Operand,
        compute: Compute | None,
        command: Command,
    ) -> None:
        lender = dst.window.memory.lender if src.span and not dst.span else None
        # Uploading a use_host array into its own memory is one way to bring that up to date.
        if lender is not None and np.may_share_memory(lender.array, src.window.memory):
            lender.accept(dst.window)
        data, flags = self._read(command, src)
        if compute is not None:
            data, flags = compute(data, flags, partial(self._reports.in_kernel, command=command))
        self._write(command, dst, data, flags, src.span or src.window.memory.touches)

    def fill(self, dst: Operand, pattern: bytes, command: Command) -> None:
        shape = dst.window.shape
        if len(set(pattern)) == 1:
            row = np.frombuffer(pattern[:1], np.uint8)
        else:
            row = np.frombuffer(pattern * (shape[-1] // len(pattern)), np.uint8)
        self._write(command, dst, np.broadcast_to(row, shape), 0, None)

    def map(
        self, src: Operand, span: HostSpan, array: Bytes, writes: bool, command: Command
    ) -> None:
        """`array` is only there to keep the memory of `span` alive."""
        self._sync_in(command, src)
        self._touch(command, src, Extent.of_window(src.window), writes, by_host=True)
        self._to_host(command, span, src.window)

    def unmap(self, window: Window, content: tuple[Bytes, Flags] | None, command: Command) -> None:
        extent = Extent.of_window(window)
        self._touch(command, Operand(window), extent, content is not None, by_host=True)
        if content is not None:
            window.memory.write(window, *content)

    def launch(
        self,
        kernel: SimKernel,
        args: Sequence[operands.Argument],
        maps: Sequence[tuple[Mapping, ...]],
        settings: launch.Launch,
        command: Command,
    ) -> None:
        ranges = pointer_ranges(args)
        used = {
            index: Operand(span.window, None, open_maps)
            for (index, span), open_maps in zip(ranges.items(), maps, strict=True)
        }
        for operand in used.values():
            self._sync_in(command, operand)
        special = any(operand.maps or operand.window.memory.lender for operand in used.values())
        request = launch.Launch(
            tuple([_lanes_argument(arg) for arg in args]),
            settings.global_size,
            settings.local_size,
            settings.offset,
            self._scheduler.random.getrandbits(32),
            settings.step_limit,
            special or not self._scheduler.is_alone(command),
            settings.track_unspecified,
        )
        try:
            with self._scheduler.unlocked():
                outcome = kernel.compiled.run(request)
        except BaseException:
            # Stopped halfway, by Ctrl-C say. Half a result must not pass for a whole one.
            for span in ranges.values():
                if span.mode != "r":
                    poison = Block.fresh(span.window.nbytes).data.reshape(span.window.shape)
                    span.memory.write(span.window, poison, UNWRITTEN)
            raise
        if outcome.printed:
            sys.stdout.write(outcome.printed)
        for finding in outcome.findings:
            self._reports.in_kernel(finding, command)
        for writes in (True, False):  # a race is told as a write if it is one
            for index, footprint in outcome.footprints.items():
                span, touched = ranges[index], footprint.written if writes else footprint.read
                if isinstance(touched, np.ndarray):
                    extent = Extent.of_mask(touched, span.offset)
                else:
                    extent = Extent.of_window(span.window) if touched else None
                if extent is not None:
                    self._touch(command, used[index], extent, writes)
                    if writes:
                        self._sync_out(command, span.window)

    def _covered(self, command: Command) -> bool:
        return command.is_in(self._scheduler.covered)

    def _read(self, command: Command, operand: Operand) -> tuple[Bytes, Flags]:
        if operand.span is not None:
            self._touch_host(command, operand.span, False)
            return self._host.read(operand.span)
        self._sync_in(command, operand)
        self._touch(command, operand, None, False)
        memory: SimMemory = operand.window.memory
        return memory.read(operand.window)

    def _write(
        self, command: Command, operand: Operand, data: Bytes, flags: Flags, source: object
    ) -> None:
        if operand.span is not None:
            self._touch_host(command, operand.span, True)
            self._host.write(command, operand.span, data, flags, source, self._covered(command))
            return
        self._sync_in(command, operand)
        self._touch(command, operand, None, True)
        operand.window.memory.write(operand.window, data, flags)
        self._sync_out(command, operand.window)

    def _sync_in(self, command: Command, operand: Operand) -> None:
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
            self._reports.unmapped_write(command, changed, memory.site)
            if self._unified[memory.device]:
                now = window.view(lender.array)
                np.copyto(
                    window.view(memory.block.data), now, where=now != window.view(lender.seen)
                )
            lender.accept(window)

    def _sync_out(self, command: Command, window: Window) -> None:
        memory: SimMemory = window.memory
        if memory.lender is not None and self._unified[memory.device]:
            span = self._host.arrays.span(window._replace(memory=memory.lender.array))
            self._to_host(command, span, window)

    def _to_host(self, command: Command, span: HostSpan, window: Window) -> None:
        memory: SimMemory = window.memory
        self._host.write(
            command, span, *memory.read(window), memory.touches, self._covered(command)
        )

    def _touch_host(self, command: Command, span: HostSpan, writes: bool) -> None:
        self._host.check(command, span, for_good=self._covered(command))
        if not self._scheduler.is_alone(command):
            touch = Touch(command, span.extent, writes)
            self._find_races(span.array.touches, touch, None, span.array.start)

    def _touch(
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

    def _find_races(
        self, touches: Touches, touch: Touch, memory: SimMemory | None, origin: int
    ) -> None:
        oldest = self._scheduler.oldest_pending or touch.command.number
        for race in touches.add(touch, oldest):
            self._reports.queue_race(touch, race, memory.site if memory else None, origin)


def pointer_ranges(args: Sequence[operands.Argument]) -> dict[int, Range]:
    """Return the memory of a launch, by argument position."""
    return {
        index: arg.pixels if isinstance(arg, operands.Image) else arg
        for index, arg in enumerate(args)
        if isinstance(arg, Range | operands.Image)
    }


def _pointer(span: Range) -> launch.Pointer:
    owned = None
    if span.owned is not None:
        owned = np.zeros(span.nbytes, np.bool_)
        window = span.owned._replace(offset=span.owned.offset - span.offset)
        window.view(owned.view(np.uint8))[...] = 1
    block = span.memory.block
    return launch.Pointer(
        block, span.offset, span.nbytes, span.mode == "r", span.mode == "w", owned
    )


def _lanes_argument(arg: operands.Argument) -> launch.Argument:
    if isinstance(arg, operands.Image):
        return launch.Image(_pointer(arg.pixels), arg.format)
    return _pointer(arg) if isinstance(arg, Range) else arg
