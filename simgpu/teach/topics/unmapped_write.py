"""the host writes lent memory behind the driver's back

use_host lends an array to the driver, which may keep a copy of it on the device. A plain
assignment tells the driver nothing, so the device goes on with the old values. The same holds for
an array given to ctx.wrap() and written outside host().

Write inside a map. Its end is what tells the driver that the host's bytes are newer.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    queue, data, result = ctx.device.queue, np.zeros(4, np.int32), np.zeros(4, np.int32)
    with ctx.device.use_host(data) as memory:
        data[:] = 7
        queue.copy(result, memory).wait()
    return result


def fixed(ctx: simgpu.Context) -> object:
    queue, data, result = ctx.device.queue, np.zeros(4, np.int32), np.zeros(4, np.int32)
    with ctx.device.use_host(data) as memory:
        with queue.map(memory, "w", np.int32) as array:
            array[:] = 7
        queue.copy(result, memory).wait()
    return result
