"""Runs the stages of an FFT on views."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simgpu.backend.fft import Form, Geometry, Norm, Plan
from simgpu.backend.operands import Mode, Range
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.explicit.queue import Queue
from simgpu.core.handle import record_of
from simgpu.core.kernels.arguments import out
from simgpu.core.kernels.elementwise import Elementwise
from simgpu.core.layout import same_elements, share_bytes
from simgpu.core.managed import assign
from simgpu.core.managed.device_access import Request
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.plans import ReplayPlans
from simgpu.core.managed.storage import PATTERN
from simgpu.core.managed.view import View, new_view
from simgpu.core.stream.commands import Command, CommandQueue
from simgpu.errors import UnsupportedError
from simgpu.fft.plans import Plans
from simgpu.fft.stages import Stage

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


class _Kept:
    """What the FFTs of one context keep between calls, besides the backend's plans."""

    def __init__(self, manager: MemoryManager) -> None:
        self.plans = ReplayPlans(manager)
        self.converters: dict[np.dtype[Any], Elementwise] = {}


class Run:
    """One call. It consists of ordinary commands, all on one queue."""

    __slots__ = ("_inverse", "_manager", "_norm", "_queue")

    def __init__(
        self, manager: MemoryManager, queue: CommandQueue, inverse: bool, norm: Norm
    ) -> None:
        self._manager = manager
        self._queue = queue
        self._inverse = inverse
        self._norm = norm

    def through(self, stages: Sequence[Stage], data: View, result: View | None) -> View:
        """Return the outcome of the last stage, which is `result` if that is given."""
        manager, device = self._manager, self._queue.device
        manager.stream.check_open()
        if stages[0].result[1].char in "dD" and not manager.limits[device].fp64:
            raise UnsupportedError(
                f"an FFT of {data.dtype} is done in double precision, which device {device} lacks;"
                " use float32 or complex64"
            )
        for index, stage in enumerate(stages):
            last = index == len(stages) - 1
            target = result if last and result is not None else new_view(manager, *stage.result)
            if 0 not in target.layout.shape:
                self._stage(stage, target, data, spare=index > 0)
            data = target
        return data

    def _stage(self, stage: Stage, target: View, data: View, *, spare: bool) -> None:
        """A `spare` input is not the user's, and may be changed."""
        geometry = stage.geometry
        to_real = geometry is not None and geometry.real and self._inverse
        source = self._fitted(data, stage.source, private=to_real and not spare)
        if source.storage is target.storage and share_bytes(source.layout, target.layout):
            if source.dtype != target.dtype or not same_elements(source.layout, target.layout):
                source = self._fitted(source, stage.source, private=True)
            elif geometry is None:
                return
            else:
                geometry = geometry._replace(in_place=True)
        if geometry is None:
            values = Buffer(source)
            self._assign(Buffer(target), values if source.dtype == target.dtype else values.real)
            return
        if stage.order is not None:
            source, target = (v.derive(v.layout.transposed(stage.order)) for v in (source, target))
        if to_real:
            # NumPy ignores what would make the signal complex; other libraries do not.
            length, imaginary = geometry.shape[-1], Buffer(source).imag
            bins = imaginary[..., 0] if length % 2 else imaginary[..., :: length // 2]
            assign.fill(record_of(bins), bytes(bins.dtype.itemsize), self._queue)
        work = functools.partial(self._transform, geometry, target, source)
        self._manager.extension(Plans).run(self._queue.device, geometry, work)

    def _fitted(self, data: View, form: Form, *, private: bool) -> View:
        """Crop, pad and convert. Only a `private` result is sure to be a copy."""
        shape, dtype = form
        if data.layout.shape != shape:
            data = data.derive(data.layout.indexed(tuple(map(slice, shape))))
        if (data.layout.shape, data.dtype) == form and not private:
            return data
        widened = dtype.kind == "c" and data.dtype.kind != "c"
        padded = widened or data.layout.shape != shape
        fitted = new_view(self._manager, shape, dtype, PATTERN * padded)
        corner = Buffer(fitted)[tuple(map(slice, data.layout.shape))]
        self._assign(corner.real if widened else corner, Buffer(data))
        return fitted

    def _assign(self, target: Buffer, source: Buffer) -> None:
        if target.dtype == source.dtype:
            assign.copy(record_of(target), record_of(source), self._queue)
            return
        level, converters = self._manager.extension(ExplicitLevel), self._kept().converters
        if source.dtype not in converters:
            converters[source.dtype] = _converter(level, source.dtype)
        values = source.view(np.uint8) if source.dtype.kind == "b" else source
        converters[source.dtype](out(target), values, queue=Queue(level, self._queue))

    def _kept(self) -> _Kept:
        return self._manager.extension(_Kept)

    def _transform(self, geometry: Geometry, target: View, source: View, plan: Plan) -> Command:
        """Enqueue one transform, by the fast path where it can. This needs the lock."""
        stream, queue, plans = self._manager.stream, self._queue, self._kept().plans
        spoils = geometry.in_place or (geometry.real and self._inverse)
        modes: tuple[Mode, Mode] = ("rw" if geometry.in_place else "w", "rw" if spoils else "r")
        views = (target, source)

        def enqueue(queue: CommandQueue, after: Sequence[Command], ends: list[Range]) -> Command:
            handle = plan.run(
                stream.order(queue, after), ends[0], ends[1], self._inverse, self._norm
            )
            stream.counters.launches += 1
            operands = (("from", ends[1]), ("to", ends[0]))
            return stream.issued(handle, queue, after, "kernel", "FFT", operands=operands)

        if command := plans.replay(modes, views, queue, (), [None, None], enqueue):
            return command
        origin = source.use(modes[1])
        uses = (origin if geometry.in_place else target.use(modes[0]), origin)
        request = Request(uses, queue, enqueue, "an FFT")
        request = plans.learning(request, modes, views, dict(enumerate(modes)))
        return self._manager.access.prepare(request)()


def _converter(level: ExplicitLevel, dtype: np.dtype[Any]) -> Elementwise:
    """Build the kernel that turns integers into doubles, or halves into floats."""
    if dtype.kind == "f":
        return Elementwise(level, "float *to, const half *from", "to[i] = vload_half(i, from)", "")
    name = "u" * (dtype.kind != "i") + _INTEGERS[dtype.itemsize]
    enable = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
    return Elementwise(level, f"double *to, const {name} *from", "to[i] = from[i]", enable)
