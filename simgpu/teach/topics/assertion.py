"""a condition that the kernel's author stated is false

The simulator finds an index that leaves its buffer. It cannot know that a column must stay inside
its row, since the next row is memory that the kernel may write. Here the first row's last pixel
lands in the second row, and nothing else would notice.

`SIMGPU_ASSERT(condition)` states what only you know. On the simulator a work-item that breaks it is
a finding. On a real device `ctx.program` defines it away, so it costs nothing there.

Keep the assertion, and mend what broke it: here, a shift that must wrap around.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    source = """
    __kernel void shift(__global int *image, __global const int *columns, int width) {
        int column = columns[get_global_id(0)] + 1;
        SIMGPU_ASSERT(column < width);
        image[column] = 1;
    }"""
    image, columns = ctx.zeros(8, np.int32), ctx.array([0, 1, 3], np.int32)
    ctx.program(source).shift(image, columns, 4, global_size=3)
    return image.numpy().reshape(2, 4).tolist()


def fixed(ctx: simgpu.Context) -> object:
    source = """
    __kernel void shift(__global int *image, __global const int *columns, int width) {
        int column = (columns[get_global_id(0)] + 1) % width;
        SIMGPU_ASSERT(column < width);
        image[column] = 1;
    }"""
    image, columns = ctx.zeros(8, np.int32), ctx.array([0, 1, 3], np.int32)
    ctx.program(source).shift(image, columns, 4, global_size=3)
    return image.numpy().reshape(2, 4).tolist()
