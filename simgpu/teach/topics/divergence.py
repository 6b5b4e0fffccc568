"""the simulator and a real device give different results

The `check` backend runs each command on the simulator and on a real device, and compares what
they wrote. Beyond rounding, they differ where the kernel leans on something that OpenCL C leaves
open, or where one of the two has a bug.

This kernel tests for overflow by letting it happen. The simulator wraps around, so it says 1 for
the largest int. But signed overflow is undefined: an optimising compiler may assume that `x + 1 <
x` never holds, and say 0. Whether yours does is its own choice, which is the point.

Ask the question without the overflow. For floats that differ by more than rounding usually does,
but acceptably, use `with ctx.tolerance(rtol=...)`.
"""

import numpy as np

import simgpu

BACKEND = "check"


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void would_overflow(__global int *a) {
        int x = a[get_global_id(0)];
        a[get_global_id(0)] = x + 1 < x;
    }"""
    a = ctx.array([5, 2**31 - 1], np.int32)
    ctx.program(source).would_overflow(a, global_size=2)
    return a.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void would_overflow(__global int *a) {
        int x = a[get_global_id(0)];
        a[get_global_id(0)] = x == INT_MAX;
    }"""
    a = ctx.array([5, 2**31 - 1], np.int32)
    ctx.program(source).would_overflow(a, global_size=2)
    return a.numpy()
