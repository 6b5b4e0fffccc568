"""Runs the stages of an FFT on managed buffers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simgpu.backend.fft import Form, Geometry, Norm, Plan
from simgpu.backend.operands import Mode, Range
from simgpu.core.buffer import Buffer, new_buffer
from simgpu.core.explicit.memory import Explicit
from simgpu.core.explicit.queue import Queue
from simgpu.core.kernels import arguments
from simgpu.core.kernels.elementwise import Elementwise
from simgpu.core.layout import same_elements, share_bytes
from simgpu.core.managed import assign, device_access, hot
from simgpu.core.managed.device_access import Use
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import PATTERN
from simgpu.core.stream.commands import CommandQueue, Event
from simgpu.errors import UnsupportedError
from simgpu.fft.plans import Plans
from simgpu.fft.stages import Stage

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


class Run:
    """One call. It consists of ordinary commands, all on one queue."""

    __slots__ = ("_inverse", "_norm", "_queue", "_runtime")

    def __init__(
        self, runtime: MemoryManager, queue: CommandQueue, inverse: bool, norm: Norm
    ) -> None:
        self._runtime = runtime
        self._queue = queue
        self._inverse = inverse
        self._norm = norm

    def through(self, stages: Sequence[Stage], data: Buffer, out: Buffer | None) -> Buffer:
        """Return the result of the last stage, which is `out` if that is given."""
        runtime, device = self._runtime, self._queue.device
        runtime.commands.check_open()
        if stages[0].result[1].char in "dD" and not runtime.limits[device].fp64:
            raise UnsupportedError(
                f"an FFT of {data.dtype} is done in double precision, which device {device} lacks;"
                " use float32 or complex64"
            )
        for index, stage in enumerate(stages):
            last = index == len(stages) - 1
            target = out if last and out is not None else new_buffer(runtime, *stage.result)
            if target._whole or target.nbytes:
                self._stage(stage, target, data, spare=index > 0)
            data = target
        return data

    def _stage(self, stage: Stage, target: Buffer, data: Buffer, *, spare: bool) -> None:
        """A `spare` input is not the user's, and may be changed."""
        geometry = stage.geometry
        to_real = geometry is not None and geometry.real and self._inverse
        source = self._fitted(data, stage.source, private=to_real and not spare)
        if source._storage is target._storage and share_bytes(source._layout, target._layout):
            if source.dtype != target.dtype or not same_elements(source._layout, target._layout):
                source = self._fitted(source, stage.source, private=True)
            elif geometry is None:
                return
            else:
                geometry = geometry._replace(in_place=True)
        if geometry is None:
            self._assign(target, source if source.dtype == target.dtype else source.real)
            return
        if stage.order is not None:
            source, target = source.transpose(stage.order), target.transpose(stage.order)
        if to_real:
            # NumPy ignores what would make the signal complex; other libraries do not.
            length = geometry.shape[-1]
            bins = source.imag[..., 0] if length % 2 else source.imag[..., :: length // 2]
            assign.fill(bins._storage, bins._layout, bytes(bins.dtype.itemsize), self._queue)
        self._transform(geometry, target, source)

    def _fitted(self, data: Buffer, form: Form, *, private: bool) -> Buffer:
        """Crop, pad and convert. Only a `private` result is sure to be a copy."""
        shape, dtype = form
        if data._layout.shape != shape:
            data = data[tuple(map(slice, shape))]
        if (data._layout.shape, data._dtype) == form and not private:
            return data
        widened = dtype.kind == "c" and data.dtype.kind != "c"
        padded = widened or data.shape != shape
        fitted = new_buffer(self._runtime, shape, dtype, PATTERN * padded)
        fitted._storage.pattern = bytes(dtype.itemsize)
        corner = fitted[tuple(map(slice, data.shape))]
        self._assign(corner.real if widened else corner, data)
        return fitted

    def _assign(self, target: Buffer, source: Buffer) -> None:
        runtime = self._runtime
        if target.dtype == source.dtype:
            ends = (target._storage, target._layout, source._storage, source._layout)
            assign.copy(*ends, self._queue)
            return
        key = (Run, source.dtype)
        if key not in runtime.extensions:
            runtime.extensions[key] = _converter(Explicit(runtime), source.dtype)
        convert = runtime.extensions[key]
        values = source.view(np.uint8) if source.dtype.kind == "b" else source
        convert(arguments.out(target), values, queue=Queue(convert._explicit, self._queue))

    def _transform(self, geometry: Geometry, target: Buffer, source: Buffer) -> None:
        runtime, queue = self._runtime, self._queue
        spoils = geometry.in_place or (geometry.real and self._inverse)
        reads: Mode = "rw" if spoils else "r"
        writes: Mode = "rw" if geometry.in_place else "w"

        def work(plan: Plan) -> Event:
            whole = [(0, target._storage, writes), (1, source._storage, reads)]
            ranges: list[Any] = [None, None]
            if source._whole and target._whole and hot.place(runtime, whole, queue, ranges):
                event = self._enqueue(plan, ranges, [])
                hot.note(whole, event)
                return event
            origin = Use(source._storage, source._layout, reads)
            to = origin if geometry.in_place else Use(target._storage, target._layout, writes)
            enqueue = functools.partial(self._enqueue, plan)
            return device_access.prepare(runtime, (to, origin), queue, enqueue, "an FFT")()

        Plans.of(runtime).run(queue.device, geometry, work)

    def _enqueue(self, plan: Plan, ranges: list[Range], after: list[Event]) -> Event:
        commands, queue = self._runtime.commands, self._queue
        order = commands.order(queue, after, timed=False)  # the user gets no event
        handle = plan.run(order, ranges[0], ranges[1], self._inverse, self._norm)
        commands.counters.launches += 1
        return commands.issued(handle, queue, after, "kernel", "FFT")


def _converter(explicit: Explicit, dtype: np.dtype[Any]) -> Elementwise:
    """Build the kernel that turns integers into doubles, or halves into floats."""
    if dtype.kind == "f":
        return Elementwise(
            explicit, "float *to, const half *from", "to[i] = vload_half(i, from)", ""
        )
    name = "u" * (dtype.kind != "i") + _INTEGERS[dtype.itemsize]
    enable = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable"
    return Elementwise(explicit, f"double *to, const {name} *from", "to[i] = from[i]", enable)
