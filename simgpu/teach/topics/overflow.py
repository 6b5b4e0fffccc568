"""a signed integer overflows

An int holds about two thousand million. The product here passes that before the division brings it
back. C leaves signed overflow undefined: one compiler wraps, as the simulator does, and another
rearranges the formula as if it could not happen.

Hashes often overflow on purpose, so this check runs only with Context(checks="overflow") or
SIMGPU_CHECKS=overflow. It names the line that overflowed, if the result is used.

Widen an operand before the operation, not the result after it. To wrap, use an unsigned type.
"""

import numpy as np

import simgpu

CHECKS = "overflow"


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void percent(__global int *done, int total) {
        int i = get_global_id(0);
        done[i] = done[i] * 100 / total;
    }"""
    done = ctx.array([5_000_000, 25_000_000], np.int32)
    ctx.program(source).percent(done, 50_000_000, global_size=2)
    return done.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void percent(__global int *done, int total) {
        int i = get_global_id(0);
        done[i] = (long)done[i] * 100 / total;
    }"""
    done = ctx.array([5_000_000, 25_000_000], np.int32)
    ctx.program(source).percent(done, 50_000_000, global_size=2)
    return done.numpy()
