"""work-items share a value with no barrier between them

Each work-item reads a slot that another one writes, and nothing makes it wait for that write. A
GPU runs a few dozen work-items in lockstep, so a small group gets the right answer, as it does
here. A larger group, or another device, does not.

Put a barrier between the writes and the reads. A barrier holds for one work-group only: between
groups, use atomics or a second launch.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void reverse(__global int *a) {
        __local int tile[4];
        int i = get_local_id(0);
        tile[i] = a[i];
        a[i] = tile[3 - i];
    }"""
    a = ctx.array([1, 2, 3, 4], np.int32)
    ctx.program(source).reverse(a, global_size=4, local_size=4)
    return a.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void reverse(__global int *a) {
        __local int tile[4];
        int i = get_local_id(0);
        tile[i] = a[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        a[i] = tile[3 - i];
    }"""
    a = ctx.array([1, 2, 3, 4], np.int32)
    ctx.program(source).reverse(a, global_size=4, local_size=4)
    return a.numpy()
