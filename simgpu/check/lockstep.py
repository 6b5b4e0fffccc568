"""Runs each command on the simulator, and then on the device."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from simgpu.backend.operands import Argument, Bytes, Image, NDRange, Range, Window
from simgpu.backend.profile import Profile
from simgpu.check.comparator import Comparator, around
from simgpu.check.compare import Tolerance, compare_transforms
from simgpu.check.device import RealDevice, on_twin
from simgpu.check.fft import CheckedTransform
from simgpu.check.program import CheckedKernel
from simgpu.check.reruns import PerturbedReruns
from simgpu.lanes.block import UNWRITTEN
from simgpu.lanes.launch import Launch
from simgpu.sim.execution import Executor, Operand, pointer_ranges
from simgpu.sim.host import Host
from simgpu.sim.hostarrays import Flags, HostSpan
from simgpu.sim.memory import Mapping
from simgpu.sim.ordering import Command
from simgpu.sim.program import SimKernel
from simgpu.sim.reports import Reports
from simgpu.sim.scheduler import Scheduler

_FILLER = 0xA5
"""What lies between the rows of the host arrays that the device is given."""


class Lockstep(Executor):
    """The device follows in the simulator's order, so even a racy program is compared."""

    def __init__(
        self,
        profile: Profile,
        scheduler: Scheduler,
        host: Host,
        reports: Reports,
        device: RealDevice,
    ) -> None:
        super().__init__(profile, scheduler, host, reports)
        self.comparator = Comparator(device)
        self._device = device
        self._real = device.backend

    def perform(
        self,
        work: Callable[[Command], None],
        windows: Sequence[Window],
        tolerance: Tolerance,
        command: Command,
    ) -> None:
        """Do the work of any command, which touches `windows`."""
        comparator = self.comparator
        comparator.tolerance, comparator.divergence = tolerance, None
        memories = [window.memory for window in windows if not window.on_host]
        try:
            with self._scheduler.unlocked():
                for memory in memories:
                    self._device.catch_up(command, memory)
            work(command)
        except BaseException:  # only the simulator's bytes are sure to be whole
            for memory in memories:
                memory.twin.mirrors = None
            raise
        if comparator.divergence is not None:
            self._reports.hold(comparator.divergence, command)

    @contextlib.contextmanager
    def _on_device(self, command: Command) -> Iterator[list[tuple[Window, Bytes]]]:
        """Let other threads enqueue meanwhile, and adopt the results that the block lists."""
        results: list[tuple[Window, Bytes]] = []
        with self._scheduler.unlocked():
            yield results
        for flat, theirs in results:
            self.comparator.adopt(flat, theirs, partial(self._sync_out, command))

    def copy(self, dst: Operand, src: Operand, compute: Any, command: Command) -> None:
        to, origin = dst.window, src.window
        sound = compute is None or not np.any(origin.memory.read(origin)[1] & UNWRITTEN)
        super().copy(dst, src, compute, command)
        if not sound:
            self.comparator.skip(to)
        elif compute is not None:
            self._transform(command, to, origin, compute)
        elif not to.on_host:
            with self._on_device(command) as results:
                # The user's array may have changed by now, but the simulator has what it held.
                source = _like(origin, to.memory.read(to)[0]) if origin.on_host else on_twin(origin)
                self._device.run(command, self._real.copy, on_twin(to), source)
                results.append(self.comparator.judge(command, to, "destination"))
        elif not origin.on_host:
            with self._on_device(command):
                self._download(command, to, origin)

    def _download(self, command: Command, to: Window, origin: Window) -> None:
        data = origin.memory.read(origin)[0]
        expected, target = _like(to, data), _like(to, ~data)
        self._device.run(command, self._real.copy, target, on_twin(origin))
        self.comparator.judge_array(command, origin, expected.memory, target.memory)

    def _transform(
        self, command: Command, to: Window, origin: Window, transform: CheckedTransform
    ) -> None:
        geometry, inverse = transform.geometry, transform.inverse
        shape, dtype = geometry.signal if inverse else geometry.spectrum
        ends = (Range(side.memory.twin.handle, side.offset, side.nbytes) for side in (to, origin))
        with self._on_device(command) as results:
            self._device.run(command, transform.twin.run, *ends, inverse, transform.norm)
            theirs = self._device.read(command, to)
            ours, other = (x.view(dtype).reshape(shape) for x in (to.memory.read(to)[0], theirs))
            verdict = compare_transforms(ours, other, geometry.axes, self.comparator.tolerance)
            self.comparator.record(command, "result", to.nbytes, verdict)
            results.append((to, theirs))
        if geometry.real and inverse:  # the device may have worked in its input
            origin.memory.twin.mirrors = None

    def fill(self, dst: Operand, pattern: bytes, command: Command) -> None:
        super().fill(dst, pattern, command)
        with self._on_device(command) as results:
            self._device.run(command, self._real.fill, on_twin(dst.window), pattern)
            results.append(self.comparator.judge(command, dst.window, "destination"))

    def map(
        self, src: Operand, span: HostSpan, array: Bytes, writes: bool, command: Command
    ) -> None:
        super().map(src, span, array, writes, command)
        window = src.window
        with self._on_device(command):
            theirs = self._device.mapped(command, window, "r", np.copy)
            self.comparator.judge_array(command, window, window.memory.read(window)[0], theirs)

    def unmap(self, window: Window, content: tuple[Bytes, Flags] | None, command: Command) -> None:
        super().unmap(window, content, command)
        if content is not None:
            with self._on_device(command) as results:
                self._device.mapped(command, window, "w", partial(np.copyto, src=content[0]))
                results.append(self.comparator.judge(command, window, "memory"))

    def launch(
        self,
        kernel: SimKernel,
        args: Sequence[Argument],
        maps: Sequence[tuple[Mapping, ...]],
        settings: Launch,
        command: Command,
    ) -> None:
        assert isinstance(kernel, CheckedKernel)
        # An argument that is passed twice is compared once, under its first name.
        writable: dict[int, Window] = {}
        for index, span in pointer_ranges(args).items():
            if span.mode != "r" and span.window not in writable.values():
                writable[index] = span.window
        perturbed = PerturbedReruns(kernel, {index: around(w) for index, w in writable.items()})
        super().launch(cast(SimKernel, perturbed), args, maps, settings, command)
        if perturbed.faulty:
            for window in writable.values():
                self.comparator.skip(window)
            return
        sizes = NDRange(settings.global_size, settings.local_size, settings.offset)
        with self._on_device(command) as results:
            twins = [_twin_argument(arg) for arg in args]
            self._device.run(command, self._real.launch, kernel.twin, twins, sizes)
            for index, window in writable.items():
                name, element = kernel.describe(index, args[index])
                reruns = partial(perturbed.reruns, index)
                results.append(self.comparator.judge(command, window, name, element, reruns))

    def _sync_in(self, command: Command, operand: Operand) -> None:
        """Where unified memory lets a stray host write through, the device gets it too."""
        memory = operand.window.memory
        stray = memory.lender is not None and memory.lender.changes(operand.window) is not None
        super()._sync_in(command, operand)
        if stray:
            memory.twin.mirrors = None
            self._device.catch_up(command, memory)


def _like(window: Window, data: Bytes) -> Window:
    """Return a window with the same strides on a new host array, holding `data`."""
    flat = around(window)
    array = np.full(flat.nbytes, _FILLER, np.uint8)
    result = Window(array, window.offset - flat.offset, window.shape, window.strides)
    result.view(array)[...] = data
    return result


def _twin_argument(arg: Argument) -> Argument:
    if isinstance(arg, Image):
        return arg._replace(pixels=cast(Range, _twin_argument(arg.pixels)))
    if isinstance(arg, Range):
        return arg._replace(memory=arg.memory.twin.handle, owned=arg.owned and on_twin(arg.owned))
    return arg
