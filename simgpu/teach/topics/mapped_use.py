"""a command uses memory that the host has mapped

A map lends the memory to the host until it is unmapped. On a discrete GPU the array is a copy,
made at the map and written back at the unmap: the device does not see the host's values yet, and
its own are overwritten later. Where host and device share memory the same program seems to work.

End the map before the device uses the memory.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    double, queue = ctx.elementwise("int *a", "a[i] *= 2"), ctx.device.queue
    with ctx.device.alloc(16) as memory:
        queue.fill(memory, np.int32(0))
        with queue.map(memory, "w", np.int32) as array:
            array[:] = [1, 2, 3, 4]
            double(memory)
        with queue.map(memory, "r", np.int32) as array:
            result = array.copy()
    return result


def fixed(ctx: simgpu.Context) -> object:
    double, queue = ctx.elementwise("int *a", "a[i] *= 2"), ctx.device.queue
    with ctx.device.alloc(16) as memory:
        queue.fill(memory, np.int32(0))
        with queue.map(memory, "w", np.int32) as array:
            array[:] = [1, 2, 3, 4]
        double(memory)
        with queue.map(memory, "r", np.int32) as array:
            result = array.copy()
    return result
