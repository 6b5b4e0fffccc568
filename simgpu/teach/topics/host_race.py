"""the host changes an array that a copy has yet to read

A copy returns at once and takes no snapshot. Until a wait covers it, the array belongs to the
copy, which reads it at a moment of the driver's choosing. This loop refills the array for the
second batch while the first may not have left.

Wait for the copy before reusing its array. To overlap the two, alternate between two arrays.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    queue, batch, result = ctx.device.queue, np.zeros(2, np.int32), np.zeros(4, np.int32)
    with ctx.device.alloc(16) as memory:
        for n in range(2):
            batch[:] = n + 1
            queue.copy(memory[8 * n : 8 * n + 8], batch)
        queue.copy(result, memory).wait()
    return result


def fixed(ctx: simgpu.Context) -> object:
    queue, batch, result = ctx.device.queue, np.zeros(2, np.int32), np.zeros(4, np.int32)
    with ctx.device.alloc(16) as memory:
        for n in range(2):
            batch[:] = n + 1
            queue.copy(memory[8 * n : 8 * n + 8], batch).wait()
        queue.copy(result, memory).wait()
    return result
