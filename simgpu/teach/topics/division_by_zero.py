"""a kernel uses the result of an integer division by zero

On a device, an integer division by zero does not trap. It gives a value that the specification
leaves open, and that differs from one driver to the next. The simulator reports it when that
value is used; a quotient that is thrown away is harmless.

Decide what the answer is for a zero divisor, and say so.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void mean(__global int *sum, __global const int *count) {
        int i = get_global_id(0);
        sum[i] = sum[i] / count[i];
    }"""
    sums, counts = ctx.array([6, 0, 20], np.int32), ctx.array([2, 0, 4], np.int32)
    ctx.program(source).mean(sums, counts, global_size=3)
    return sums.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void mean(__global int *sum, __global const int *count) {
        int i = get_global_id(0);
        sum[i] = count[i] ? sum[i] / count[i] : 0;
    }"""
    sums, counts = ctx.array([6, 0, 20], np.int32), ctx.array([2, 0, 4], np.int32)
    ctx.program(source).mean(sums, counts, global_size=3)
    return sums.numpy()
