"""arithmetic makes a NaN, and it spreads into the results

0/0, inf - inf and the root of a negative number are NaN, and so is all that is computed from one.
No device traps. By the time that you see the NaN, it may have passed through many kernels.

Some programs use NaN on purpose, so this check runs only with Context(checks="nan") or
SIMGPU_CHECKS=nan. It names the line that made the NaN, if that reaches global memory.

Decide what the result should be where the formula has none: here, for a vector of length 0.
"""

import numpy as np

import simgpu

CHECKS = "nan"


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void direction(__global float *x, __global const float *y) {
        int i = get_global_id(0);
        float size = hypot(x[i], y[i]);
        x[i] = x[i] / size;
    }"""
    x, y = ctx.array([3, 0], np.float32), ctx.array([4, 0], np.float32)
    ctx.program(source).direction(x, y, global_size=2)
    return x.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void direction(__global float *x, __global const float *y) {
        int i = get_global_id(0);
        float size = hypot(x[i], y[i]);
        x[i] = size > 0 ? x[i] / size : 0;
    }"""
    x, y = ctx.array([3, 0], np.float32), ctx.array([4, 0], np.float32)
    ctx.program(source).direction(x, y, global_size=2)
    return x.numpy()
