"""Repeats a command of the simulator on the real device."""

from __future__ import annotations

from collections.abc import Container
from functools import partial
from typing import cast

import numpy as np

from simgpu.backend.operands import Argument, Bytes, Handle, Image, NDRange, Range, Window
from simgpu.check.comparator import Comparator, Judgement, around
from simgpu.check.compare import Tolerance, compare_transforms
from simgpu.check.device import RealDevice
from simgpu.check.program import CheckedKernel
from simgpu.check.reruns import PerturbedReruns
from simgpu.sim.operations import (
    Copy,
    Fill,
    KernelRun,
    Map,
    Operation,
    RunKernel,
    RunTransform,
    Unmap,
    operands_of,
    pointer_ranges,
)
from simgpu.sim.ordering import Command

_FILLER = 0xA5
"""What lies between the rows of the host arrays that the device is given."""


class Lockstep:
    """The follower of one command. The device keeps the simulator's order, even in a racy program.

    A twin counts as in step only once all is done, so an interruption merely costs an upload.
    """

    def __init__(
        self,
        operation: Operation,
        twin: Handle,
        device: RealDevice,
        comparator: Comparator,
        tolerance: Tolerance,
    ) -> None:
        """`twin` is the `CheckedKernel` of a launch, or the device's plan of an FFT."""
        self._operation = operation
        self._twin = twin
        self._device = device
        self._real = device.backend
        self._judge = partial(Judgement, comparator, tolerance)
        operands = operands_of(operation)
        if isinstance(operation, RunKernel):
            operands = [
                x for at, x in operation.operands.items() if at not in _variables(operation)
            ]
        self._memories = [each.window.memory for each in operands if not each.span]
        self._reruns: PerturbedReruns | None = None

    def before(self, command: Command) -> None:
        for memory in self._memories:
            self._device.catch_up(command, memory)
        if isinstance(self._operation, RunKernel):
            writable = {index: around(w) for index, w in _writable(self._operation, ()).items()}
            self._reruns = PerturbedReruns(self._operation.kernel, writable)

    def after(self, command: Command, run: KernelRun | None, sound: bool) -> None:
        operation, judgement = self._operation, self._judge(command)
        match operation:
            case RunKernel() if not sound:
                for window in _writable(operation, _variables(operation)).values():
                    judgement.skip(window)
            case RunTransform() if not sound:
                judgement.skip(operation.dst.window)
            case RunKernel():
                assert run is not None
                self._launch(judgement, operation, run)
            case RunTransform():
                self._transform(judgement, operation)
            case Copy(dst, src):
                self._copy(judgement, dst.window, src.window)
            case Fill(dst, pattern):
                self._device.run(
                    command, self._real.fill, self._device.on_twin(dst.window), pattern
                )
                judgement.compare(dst.window, "destination")
            case Map(src):
                theirs = self._device.mapped(command, src.window, "r", np.copy)
                judgement.compare_array(src.window, _bytes_of(src.window), theirs)
            case Unmap(dst, content) if content is not None:
                self._device.mapped(command, dst.window, "w", partial(np.copyto, src=content[0]))
                judgement.compare(dst.window, "memory")
        apart = judgement.conclude()
        for memory in self._memories:
            self._device.twin(memory).mirrors = None if memory in apart else memory.version

    def _copy(self, judgement: Judgement, to: Window, origin: Window) -> None:
        run, on_twin = partial(self._device.run, judgement.command), self._device.on_twin
        if not to.on_host:
            # The user's array may have changed by now, but the simulator has what it held.
            source = _like(origin, _bytes_of(to)) if origin.on_host else on_twin(origin)
            run(self._real.copy, on_twin(to), source)
            judgement.compare(to, "destination")
        elif not origin.on_host:
            expected, target = _like(to, _bytes_of(origin)), _like(to, ~_bytes_of(origin))
            run(self._real.copy, target, on_twin(origin))
            judgement.compare_array(origin, expected.memory, target.memory)

    def _transform(self, judgement: Judgement, operation: RunTransform) -> None:
        to, origin, transform = operation.dst.window, operation.src.window, operation.transform
        geometry, inverse, command = transform.geometry, transform.inverse, judgement.command
        if geometry.real and inverse:  # the device may work in its input
            self._device.twin(origin.memory).mirrors = None
            judgement.apart.add(origin.memory)
        ends = (Range(self._device.twin(w.memory).handle, w.offset, w.nbytes) for w in (to, origin))
        self._device.run(command, self._twin.run, *ends, inverse, transform.norm)
        theirs = self._device.read(command, to)
        shape, dtype = geometry.signal if inverse else geometry.spectrum
        ours, other = (data.view(dtype).reshape(shape) for data in (_bytes_of(to), theirs))
        verdict = compare_transforms(ours, other, geometry.axes, judgement.tolerance)
        judgement.record("result", to.nbytes, verdict)
        judgement.results.append((to, theirs))

    def _launch(self, judgement: Judgement, operation: RunKernel, run: KernelRun) -> None:
        kernel, args, request = cast(CheckedKernel, self._twin), operation.args, run.request
        sizes = NDRange(request.global_size, request.local_size, request.offset)
        passed = (arg for at, arg in enumerate(args) if at not in _variables(operation))
        twins = [self._twin_argument(arg) for arg in passed]
        self._device.run(judgement.command, self._real.launch, kernel.real, twins, sizes)
        assert self._reruns is not None
        for index, window in _writable(operation, _variables(operation)).items():
            name, element = kernel.describe(index, args[index])
            judgement.compare(window, name, element, partial(self._reruns.results, request, index))

    def _twin_argument(self, arg: Argument) -> Argument:
        if isinstance(arg, Image):
            return arg._replace(pixels=cast(Range, self._twin_argument(arg.pixels)))
        if isinstance(arg, Range):
            owned = arg.owned and self._device.on_twin(arg.owned)
            return arg._replace(memory=self._device.twin(arg.memory).handle, owned=owned)
        return arg


def _variables(operation: RunKernel) -> range:
    """Return the positions of the program's variables, of which the device keeps its own."""
    function = operation.kernel.function
    return range(len(function.params), len(function.params) + len(function.globals))


def _writable(operation: RunKernel, left_out: Container[int]) -> dict[int, Window]:
    """An argument that is passed twice is compared once, under its first name."""
    writable: dict[int, Window] = {}
    for index, span in pointer_ranges(operation.args).items():
        if span.mode != "r" and index not in left_out and span.window not in writable.values():
            writable[index] = span.window
    return writable


def _bytes_of(window: Window) -> Bytes:
    data: Bytes = window.memory.read(window)[0]
    return data


def _like(window: Window, data: Bytes) -> Window:
    """Return a window with the same strides on a new host array, holding `data`."""
    flat = around(window)
    array = np.full(flat.nbytes, _FILLER, np.uint8)
    result = Window(array, window.offset - flat.offset, window.shape, window.strides)
    result.view(array)[...] = data
    return result
