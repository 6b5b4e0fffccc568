"""a kernel computes with memory that was never written

New device memory holds whatever was there before. A fresh process often gets zeros, so this sum
is right in a first test and wrong once memory is reused. The simulator fills new memory with a
loud pattern, and reports a never-written value when it decides something or is stored after
arithmetic.

Start from zeros(). It moves nothing over the bus: the device fills the memory at first use.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void accumulate(__global int *total, __global const int *values) {
        total[get_global_id(0)] += values[get_global_id(0)];
    }"""
    total = ctx.empty(4, np.int32)
    ctx.program(source).accumulate(total, ctx.array([1, 2, 3, 4], np.int32), global_size=4)
    return total.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void accumulate(__global int *total, __global const int *values) {
        total[get_global_id(0)] += values[get_global_id(0)];
    }"""
    total = ctx.zeros(4, np.int32)
    ctx.program(source).accumulate(total, ctx.array([1, 2, 3, 4], np.int32), global_size=4)
    return total.numpy()
