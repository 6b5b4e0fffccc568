"""only part of a work-group reaches a barrier

A barrier waits for every work-item of the group. The usual guard against surplus work-items
returns before it, so those never arrive. Some GPUs count a work-item that has returned as
arrived; others hang, or let the rest through too early.

Guard the accesses, not the barrier: every work-item must pass through it.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void reverse(__global int *a, int n) {
        __local int tile[8];
        int i = get_local_id(0);
        if (i >= n) return;
        tile[i] = a[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        a[i] = tile[n - 1 - i];
    }"""
    a = ctx.array([1, 2, 3, 4, 5], np.int32)
    ctx.program(source).reverse(a, a.size, global_size=8, local_size=8)
    return a.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void reverse(__global int *a, int n) {
        __local int tile[8];
        int i = get_local_id(0);
        if (i < n) tile[i] = a[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (i < n) a[i] = tile[n - 1 - i];
    }"""
    a = ctx.array([1, 2, 3, 4, 5], np.int32)
    ctx.program(source).reverse(a, a.size, global_size=8, local_size=8)
    return a.numpy()
