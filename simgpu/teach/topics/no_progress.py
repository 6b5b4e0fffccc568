"""a kernel waits for something that may never happen

Work-item 0 spins until work-item 1 raises a flag. But a GPU is no set of independent threads:
work-items that run in lockstep take the two sides of a branch one after the other, and a
work-group need not start until another has ended. The kernel hangs until the driver resets the
device.

The simulator stops a loop that changes nothing, or that runs on with no counter near a bound.
What a stopped kernel wrote is incomplete, so reading it is an error.

Never spin. Within a work-group wait at a barrier; between groups, end the kernel and launch the
next.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void hand_over(__global int *flag, __global int *out) {
        int i = get_local_id(0);
        if (i == 0) while (atomic_or(flag, 0) == 0) {}
        if (i == 1) atomic_xchg(flag, 42);
        out[i] = atomic_or(flag, 0);
    }"""
    flag, out = ctx.zeros(1, np.int32), ctx.zeros(2, np.int32)
    ctx.program(source).hand_over(flag, out, global_size=2, local_size=2)
    try:
        return out.numpy()
    except simgpu.BackendError:
        return "nothing: the result cannot be read"


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void hand_over(__global int *flag, __global int *out) {
        int i = get_local_id(0);
        if (i == 1) atomic_xchg(flag, 42);
        barrier(CLK_GLOBAL_MEM_FENCE);
        out[i] = atomic_or(flag, 0);
    }"""
    flag, out = ctx.zeros(1, np.int32), ctx.zeros(2, np.int32)
    ctx.program(source).hand_over(flag, out, global_size=2, local_size=2)
    return out.numpy()
