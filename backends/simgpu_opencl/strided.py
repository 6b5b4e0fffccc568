"""Copies and fills with any strides, as kernels on the device."""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Sequence

import pyopencl as cl

from simgpu.backend.operands import Window
from simgpu_opencl.private import compile_quietly

_UNITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}
_GROUP = 256


def _source(unit: str, index: str, rank: int) -> str:
    params = "".join(f", {index} n{a}, long to{a}, long from{a}" for a in range(rank))
    steps = "".join(
        f"    d += (long)(i % n{a}) * to{a}; s += (long)(i % n{a}) * from{a}; i /= n{a};\n"
        for a in range(rank - 1, 0, -1)
    )
    return (
        f"__kernel void move(__global {unit} *dst, __global const {unit} *src,"
        f" long d, long s, ulong count{params}) {{\n"
        "    if (get_global_id(0) >= count) return;\n"
        f"    {index} i = get_global_id(0);\n"
        f"{steps}"
        "    dst[d + (long)i * to0] = src[s + (long)i * from0];\n"
        "}\n"
    )


_MERGE = """
__kernel void merge(__global uchar *home, ulong offset, __global const uchar *now,
                    __global const uchar *before, ulong count) {
    size_t i = get_global_id(0);
    if (i < count && now[i] != before[i]) home[offset + i] = now[i];
}
"""


def launch_flat(
    queue: cl.CommandQueue, kernel: cl.Kernel, count: int, after: Sequence[cl.Event] | None
) -> cl.Event:
    # One group size for all, since some drivers compile anew for each.
    device = queue.device
    limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    group = min(_GROUP, limit, device.max_work_item_sizes[0])
    size = -(-count // group) * group
    return cl.enqueue_nd_range_kernel(queue, kernel, (size,), (group,), None, after)


class StridedCopies:
    """Moves the widest units that the offsets and strides allow, one for each work-item."""

    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._kernels: dict[tuple[int, bool, int], cl.Kernel] = {}

    def copy(
        self, queue: cl.CommandQueue, dst: Window, src: Window, after: Sequence[cl.Event] | None
    ) -> cl.Event:
        numbers = (dst.offset, src.offset, dst.shape[-1], *dst.strides[:-1], *src.strides[:-1])
        bits = functools.reduce(operator.or_, map(abs, numbers), 16)
        unit = bits & -bits
        axes = [
            (extent, to // unit, origin // unit)
            for extent, to, origin in zip(dst.shape[:-1], dst.strides, src.strides, strict=False)
        ]
        if dst.shape[-1] > unit or not axes:
            axes.append((dst.shape[-1] // unit, 1, 1))
        # Neighbouring work-items write neighbouring units.
        axes.sort(key=lambda axis: -abs(axis[1]))
        count = math.prod(extent for extent, _, _ in axes)
        wide = count >= 1 << 32
        kernel = self._kernel(unit, wide, len(axes))
        values = [("q", dst.offset // unit), ("q", src.offset // unit), ("Q", count)]
        for extent, to, origin in axes:
            values += [("Q" if wide else "I", extent), ("q", to), ("q", origin)]
        kernel.set_arg(0, dst.memory.buffer)
        kernel.set_arg(1, src.memory.buffer)
        for position, (code, value) in enumerate(values, 2):
            kernel.set_arg(position, struct.pack(f"={code}", value))
        return launch_flat(queue, kernel, count, after)

    def merge(
        self,
        queue: cl.CommandQueue,
        home: Window,
        now: cl.Buffer,
        before: cl.Buffer,
        after: Sequence[cl.Event] | None,
    ) -> cl.Event:
        """Write back the bytes that changed, and no others: another queue may be writing those."""
        offset, count = (struct.pack("=Q", number) for number in (home.offset, home.nbytes))
        for position, value in enumerate((home.memory.buffer, offset, now, before, count)):
            self._merger.set_arg(position, value)
        return launch_flat(queue, self._merger, home.nbytes, after)

    @functools.cached_property
    def _merger(self) -> cl.Kernel:
        return cl.Kernel(compile_quietly(self._context, _MERGE, []), "merge")

    def _kernel(self, unit: int, wide: bool, rank: int) -> cl.Kernel:
        key = (unit, wide, rank)
        if key not in self._kernels:
            source = _source(_UNITS[unit], "ulong" if wide else "uint", rank)
            self._kernels[key] = cl.Kernel(compile_quietly(self._context, source, []), "move")
        return self._kernels[key]
