"""The passes over an FFT's data that VkFFT does not make itself."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyopencl as cl

from simgpu_opencl.program import compile_quietly

_GROUP = 256
# Each kernel writes `count` elements of `to`. A row has `length` points, or its half of a spectrum.
_SOURCE = """
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define HALVED (length / 2 + 1)
#define PASS(name, To, From, Extra, value) \\
    __kernel void name(__global To *to, __global const From *from, Extra, ulong count) { \\
        ulong i = get_global_id(0); \\
        if (i < count) to[i] = value; \\
    }
pair mirrored(__global const pair *row, ulong k, ulong length) {
    return k < HALVED ? row[k] : row[length - k] * (pair)(1, -1);
}
PASS(scale, real, real, real factor, from[i] * factor)
PASS(widen, pair, real, ulong length, (pair)(from[i], 0))
PASS(narrow, real, pair, ulong length, from[i].x)
PASS(halve, pair, pair, ulong length, from[i / HALVED * length + i % HALVED])
PASS(mirror, pair, pair, ulong length, mirrored(from + i / length * HALVED, i % length, length))
"""


class Passes:
    """The kernels for one precision, built when the first is needed."""

    def __init__(self, context: cl.Context, double: bool) -> None:
        self._context = context
        self._real = "double" if double else "float"
        self._kernels: dict[str, cl.Kernel] = {}

    @functools.cached_property
    def _program(self) -> Any:
        options = [f"-Dreal={self._real}", f"-Dpair={self._real}2"]
        return compile_quietly(self._context, _SOURCE, options)

    def run(
        self,
        queue: cl.CommandQueue,
        name: str,
        to: cl.Buffer,
        origin: cl.Buffer,
        extra: np.generic,
        count: int,
    ) -> cl.Event:
        if name not in self._kernels:
            self._kernels[name] = cl.Kernel(self._program, name)
        kernel = self._kernels[name]
        for index, value in enumerate((to, origin, extra, np.uint64(count))):
            kernel.set_arg(index, value)
        group = min(_GROUP, queue.device.max_work_group_size)
        return cl.enqueue_nd_range_kernel(queue, kernel, (-(-count // group) * group,), (group,))
