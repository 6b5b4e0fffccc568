"""What each command does to memory when its turn comes."""

from __future__ import annotations

import dataclasses
import sys
from functools import partial

import numpy as np
from numpy.typing import NDArray

from simgpu.backend import operands
from simgpu.backend.operands import Bytes, Range
from simgpu.errors import Finding
from simgpu.lanes import launch
from simgpu.sim.access import Access
from simgpu.sim.extents import Extent
from simgpu.sim.hostarrays import Flags
from simgpu.sim.inspection.inspector import Inspector
from simgpu.sim.launches import Launches
from simgpu.sim.losses import Losses, Lost
from simgpu.sim.notes import Notes
from simgpu.sim.operations import (
    Copy,
    Fill,
    Follower,
    KernelRun,
    Map,
    Operand,
    Operation,
    RunKernel,
    RunTransform,
    Unmap,
    operands_of,
    pointer_ranges,
)
from simgpu.sim.ordering import Command
from simgpu.sim.progress import ProgressLine
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler


class Executor:
    """Does the work of one command at a time, under the device's lock.

    An exception leaves the command pending, and its `work` is then called again. So every step here
    is safe to repeat, or first replaces that `work` by what has to happen instead.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        access: Access,
        losses: Losses,
        notes: Notes,
        reports: Reports,
        launches: Launches,
        inspector: Inspector,
    ) -> None:
        self._scheduler = scheduler
        self._lock = scheduler.lock
        self._access = access
        self._losses = losses
        self._notes = notes
        self._reports = reports
        self._launches = launches
        self._inspector = inspector
        self._progress = ProgressLine()

    def perform(self, operation: Operation, follower: Follower | None, command: Command) -> None:
        if command.number <= self._launches.cancelled_through and isinstance(operation, RunKernel):
            cause = f"{command.label}, launched at {command.site}, was cancelled"
            self._give_up(operation, cause, command)
            return
        with self._lock:
            self._sync_in(operation, command)
        if follower is not None:
            command.work = partial(self.perform, operation, None)
            follower.before(command)
        run, sound = None, True
        if isinstance(operation, RunKernel):
            run = self._launch(operation, command)
            sound = not (run.outcome.findings or command.incomplete)
        elif isinstance(operation, RunTransform):
            sound = self._transform(operation, command)
        else:
            with self._lock:
                self._move(operation, command)
                if self._inspector.records:
                    self._inspector.performed(operation, command)
        command.work = None
        if follower is not None:
            follower.after(command, run, sound)
            with self._lock:
                for operand in _outputs(operation):
                    self._access.sync_out(command, operand.window)

    def _sync_in(self, operation: Operation, command: Command) -> None:
        if isinstance(operation, Copy) and operation.src.span and not operation.dst.span:
            lender = operation.dst.window.memory.lender
            # Uploading a use_host array into its own memory is one way to bring that up to date.
            if lender and np.may_share_memory(lender.array, operation.src.window.memory):
                lender.accept(operation.dst.window)
        for operand in () if isinstance(operation, Unmap) else operands_of(operation):
            if operand.span is None:
                self._access.sync_in(command, operand)
                if operand.window.holder is not None:
                    others = operands_of(operation)
                    self._access.check_aliases(command, operand, others, _outputs(operation))

    def _move(self, operation: Copy | Fill | Map | Unmap, command: Command) -> None:
        access, losses = self._access, self._losses
        match operation:
            case Copy(dst, src):
                data, flags = access.read(command, src)
                lost = losses.within(src)
                losses.carry(dst, lost)
                self._notes.carry(dst, src)
                access.write(command, dst, data, flags, src.span or src.window.memory.touches)
                # The core's own arrays are checked only as the user reads them.
                if dst.span and not (dst.window.pinned or dst.span.array.wrapped):
                    self._reach_user(src, command)
            case Fill(dst, pattern):
                shape = dst.window.shape
                run = (
                    pattern[:1] if len(set(pattern)) == 1 else pattern * (shape[-1] // len(pattern))
                )
                row = np.frombuffer(run, np.uint8)
                losses.carry(dst, None)
                access.write(command, dst, np.broadcast_to(row, shape), 0, None)
            case Map(src, span, _, mode, delivered):
                access.touch(command, src, None, mode != "r", by_host=True)
                access.to_host(command, span, src.window)
                if mode != "w":
                    self._reach_user(src, command)
                if mode == "r":
                    delivered[:] = access.checksums_to_keep(src.window)
            case Unmap(dst, content):
                access.touch(command, dst, None, content is not None, by_host=True)
                if content is not None:
                    dst.window.memory.write(dst.window, *content)

    def _reach_user(self, src: Operand, command: Command) -> None:
        if lost := self._losses.within(src):
            self._losses.refuse(command, lost)
        self._notes.reach_user(src, command.site)

    def _transform(self, operation: RunTransform, command: Command) -> bool:
        """Say whether the transform is sound."""
        dst, src, transform = operation
        with self._lock:
            data, flags = self._access.read(command, src)
            if lost := self._losses.within(src):
                self._access.touch(command, dst, None, True)
                self._losses.spoil(dst, lost.cause)
                self._losses.refuse(command, lost)
                return False
        findings: list[Finding] = []
        result = transform(data, flags, findings.append)
        # The result may go where the input is, so it must not be worked out a second time.
        command.work = partial(self._store_result, dst, result, findings)
        command.work(command)
        return not findings

    def _store_result(
        self, dst: Operand, result: tuple[Bytes, Flags], findings: list[Finding], command: Command
    ) -> None:
        with self._lock:
            self._losses.carry(dst, None)
            self._access.write(command, dst, *result, None)
            if self._inspector.records:
                self._inspector.transformed(dst, command)
            for finding in findings:
                self._reports.in_kernel(finding, command)

    # Kernels

    def _launch(self, operation: RunKernel, command: Command) -> KernelRun:
        kernel, args, used, settings = operation
        ranges = pointer_ranges(args)
        with self._lock:
            inputs = (index for index in ranges if self._losses and ranges[index].mode != "w")
            lost = {index: found for index in inputs if (found := self._losses.within(used[index]))}
            special = any(each.maps or each.window.memory.lender for each in used.values())
            request = dataclasses.replace(
                settings,
                args=tuple([_lanes_argument(arg) for arg in args]),
                seed=self._scheduler.random.getrandbits(32),
                footprints=bool(special or self._losses) or not self._scheduler.is_alone(command),
                on_progress=self._progress.show,
            )
        if self._inspector.on:
            self._inspector.launching(operation, request, command, _written(operation).values())
        for operand in _outputs(operation):
            operand.window.memory.changed()
        cause = f"{command.label}, launched at {command.site}, was interrupted"
        command.work = partial(self._give_up, operation, cause)
        try:
            outcome = kernel.compiled.run(request)
            if self._inspector.on:
                self._inspector.launched(kernel, request, outcome, command)
        finally:
            self._progress.clear()
        command.work = conclude = partial(self._conclude, operation, outcome, lost)
        conclude(command)
        self._launches.ran(kernel.signature.name)
        return KernelRun(request, outcome)

    def _give_up(self, operation: RunKernel, cause: str, command: Command) -> None:
        """Half a result must not pass for a whole one."""
        with self._lock:
            command.incomplete = cause
            for operand in _outputs(operation):
                self._losses.spoil(operand, cause)
                self._access.sync_out(command, operand.window)

    def _conclude(
        self, operation: RunKernel, outcome: launch.Outcome, lost: dict[int, Lost], command: Command
    ) -> None:
        if outcome.printed:
            printed, outcome.printed = outcome.printed, ""
            sys.stdout.write(printed)
        ranges, used = pointer_ranges(operation.args), operation.operands
        with self._lock:
            if self._losses and self._used_lost_data(operation, outcome, lost, command):
                return
            for finding in outcome.findings:
                self._reports.in_kernel(finding, command)
            for note in outcome.notes:
                self._notes.add(note, ranges[note.argument], command)
            for writes in (True, False):  # a race is told as a write if it is one
                for index, footprint in outcome.footprints.items():
                    span, touched = ranges[index], footprint.written if writes else footprint.read
                    if isinstance(touched, np.ndarray):
                        extent = Extent.of_mask(touched, span.offset)
                    else:
                        extent = Extent.of_window(span.window) if touched else None
                    if extent is not None:
                        self._access.touch(command, used[index], extent, writes)
                        if writes:
                            self._access.sync_out(command, span.window)
            if outcome.stopped:
                cause = f"{command.label}, launched at {command.site}, was stopped"
                self._give_up(operation, f"{cause}: {outcome.stopped}", command)

    def _used_lost_data(
        self, operation: RunKernel, outcome: launch.Outcome, lost: dict[int, Lost], command: Command
    ) -> bool:
        """Follow lost bytes through a kernel. Say whether it computed with any, and so failed."""
        ranges, footprints = pointer_ranges(operation.args), outcome.footprints
        read = [
            found
            for index, found in lost.items()
            if index in footprints
            and np.any(found.mask * _in_window(footprints[index].read, ranges[index]))
        ]
        if read and any(finding.kind == "uninitialized-read" for finding in outcome.findings):
            self._give_up(operation, read[0].cause, command)
            self._losses.refuse(command, read[0])
            return True
        # It may have copied lost bytes, in which case they are still never-written.
        copied = Lost(np.ones((), np.uint8), read[0].cause) if read else None
        for index, footprint in footprints.items():
            if np.any(footprint.written):
                where = _in_window(footprint.written, ranges[index])
                self._losses.carry(operation.operands[index], copied, where)
        return False


def _written(operation: RunKernel) -> dict[int, Range]:
    """Return the arguments that a launch may write, by position."""
    may_write = operation.kernel.compiled.may_write
    return {
        index: span
        for index, span in pointer_ranges(operation.args).items()
        if span.mode == "w" or (span.mode != "r" and may_write(index))
    }


def _outputs(operation: Operation) -> list[Operand]:
    """Return the windows of allocations that an operation may write."""
    if isinstance(operation, RunKernel):
        return [operation.operands[index] for index in _written(operation)]
    return [] if isinstance(operation, Map) or operation.dst.span else [operation.dst]


def _in_window(touched: bool | NDArray[np.bool_], span: Range) -> Bytes:
    """Turn a footprint into a mask over the window of its range."""
    if not isinstance(touched, np.ndarray):
        return np.array(touched, np.uint8)
    return span.window._replace(offset=span.window.offset - span.offset).view(
        touched.view(np.uint8)
    )


def _pointer(span: Range) -> launch.Pointer:
    owned = None
    if span.owned is not None:
        owned = np.zeros(span.nbytes, np.bool_)
        _in_window(owned, span)[...] = 1
    allocation, offset = span.memory.allocation, span.memory.skew + span.offset
    return launch.Pointer(
        allocation,
        offset,
        span.nbytes,
        span.mode == "r",
        span.mode == "w",
        owned,
        span.extras.readable,
        span.extras.address,
        span.extras.start,
    )


def _lanes_argument(arg: operands.Argument) -> launch.Argument:
    if isinstance(arg, operands.Image):
        return launch.Image(_pointer(arg.pixels), arg.format)
    return _pointer(arg) if isinstance(arg, Range) else arg
