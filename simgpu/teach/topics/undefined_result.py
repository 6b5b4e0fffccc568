"""a kernel uses a value that the specification leaves to the device

A `uchar` cannot hold 300 or -15, and OpenCL does not say what becomes of them. One device wraps
around, another saturates, and a third does each on one side. The kernel passes its tests on the
machine that it was written on, and paints other pixels on the next.

The same goes for `mul24` past 24 bits, `clamp` with its bounds reversed, a sampler that does not
fit its coordinates, and more. The simulator follows such a value, and warns when it decides a
branch or an address, or is stored to global memory.

Say which result you mean. Here that is a conversion that saturates.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void brighten(__global uchar *pixels, __global const float *light) {
        int i = get_global_id(0);
        pixels[i] = light[i] * 1.5f;
    }"""
    pixels, light = ctx.empty(3, np.uint8), ctx.array([100, 200, -10], np.float32)
    ctx.program(source).brighten(pixels, light, global_size=3)
    return pixels.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void brighten(__global uchar *pixels, __global const float *light) {
        int i = get_global_id(0);
        pixels[i] = convert_uchar_sat(light[i] * 1.5f);
    }"""
    pixels, light = ctx.empty(3, np.uint8), ctx.array([100, 200, -10], np.float32)
    ctx.program(source).brighten(pixels, light, global_size=3)
    return pixels.numpy()
