"""a kernel reaches past the end of its argument

The global size must be a multiple of the group size, so 6 elements in groups of 4 take 8
work-items. The last two write past the end. A GPU checks nothing: they land in padding, or in the
next array, and the damage shows somewhere else.

The simulator checks each access against the view that was passed, not just its allocation, and
skips the bad ones.

Pass the length, and let the surplus work-items do nothing.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void number(__global int *out, int n) {
        int i = get_global_id(0);
        out[i] = i;
    }"""
    out = ctx.zeros(6, np.int32)
    ctx.program(source).number(out, out.size, global_size=8, local_size=4)
    return out.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void number(__global int *out, int n) {
        int i = get_global_id(0);
        if (i < n) out[i] = i;
    }"""
    out = ctx.zeros(6, np.int32)
    ctx.program(source).number(out, out.size, global_size=8, local_size=4)
    return out.numpy()
