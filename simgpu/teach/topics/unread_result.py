"""a device's result never reaches the host's array

finish() says that the command is over, not that its result is in the host's array. The driver may
keep use_host memory on the device, and has to copy it back only for a map.

Nothing can intercept a read of a plain NumPy array. So this is reported when the memory is freed
with device writes that nothing ever asked for.

Map the memory to read it. The map waits, and brings the array up to date.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    queue, data = ctx.device.queue, np.zeros(4, np.int32)
    with ctx.device.use_host(data) as memory:
        queue.fill(memory, np.int32(7))
        queue.finish()
        result = data.copy()
    return result


def fixed(ctx: simgpu.Context) -> object:
    queue, data = ctx.device.queue, np.zeros(4, np.int32)
    with ctx.device.use_host(data) as memory:
        queue.fill(memory, np.int32(7))
        with queue.map(memory, "r", np.int32) as array:
            result = array.copy()
    return result
