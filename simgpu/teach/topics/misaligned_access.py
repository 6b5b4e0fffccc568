"""a pointer is not aligned to its type

A float4 must lie at a multiple of 16 bytes, and the compiler relies on that to load it in one
instruction. The cast promises an alignment that `a + 1` does not have. A CPU may forgive it; a
GPU faults, or rounds the address down and reads other values.

vload4 and vstore4 need only the alignment of one float.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void window(__global float4 *out, __global const float *a) {
        *out = *(__global const float4 *)(a + 1);
    }"""
    out = ctx.zeros(4, np.float32)
    ctx.program(source).window(out, ctx.array(range(8), np.float32), global_size=1)
    return out.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void window(__global float4 *out, __global const float *a) {
        *out = vload4(0, a + 1);
    }"""
    out = ctx.zeros(4, np.float32)
    ctx.program(source).window(out, ctx.array(range(8), np.float32), global_size=1)
    return out.numpy()
