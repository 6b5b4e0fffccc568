"""a kernel leaves part of a simgpu.out argument unwritten

simgpu.out() promises that the kernel writes every element, so the old values are not uploaded.
This kernel skips both ends. They hold whatever was in the device's memory, and that then counts
as the newest data and replaces the host's.

Write every element; or pass the buffer as it is, and pay for the upload that keeps the rest.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void interior(__global int *a) {
        int i = get_global_id(0);
        if (i > 0 && i < 3) a[i] = 0;
    }"""
    a = ctx.array([1, 2, 3, 4], np.int32)
    ctx.program(source).interior(simgpu.out(a), global_size=4)
    return a.numpy()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void interior(__global int *a) {
        int i = get_global_id(0);
        if (i > 0 && i < 3) a[i] = 0;
    }"""
    a = ctx.array([1, 2, 3, 4], np.int32)
    ctx.program(source).interior(a, global_size=4)
    return a.numpy()
