"""a kernel writes an argument that was promised to be only read

simgpu.read(), like `const` in a kernel, promises that the device's copy will not change. So the
host's copy stays current, and is not fetched again. If the kernel writes all the same, host and
device disagree from then on, and nothing will ever reconcile them.

Keep the promise only for arguments that the kernel really leaves alone.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void clip(__global int *a) {
        a[get_global_id(0)] = max(a[get_global_id(0)], 0);
    }"""
    a = ctx.array([-1, 2, -3, 4], np.int32)
    ctx.program(source).clip(simgpu.read(a), global_size=4)
    return a.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void clip(__global int *a) {
        a[get_global_id(0)] = max(a[get_global_id(0)], 0);
    }"""
    a = ctx.array([-1, 2, -3, 4], np.int32)
    ctx.program(source).clip(a, global_size=4)
    return a.numpy()
