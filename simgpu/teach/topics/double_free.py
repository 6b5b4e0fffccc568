"""memory is freed twice

Two parts of this program each think that they own the memory: the call to free(), and the `with`
block. Between the two frees a driver may have given the same address to another allocation, which
the second free then takes away.

Give each allocation one owner. A `with` block is the safest, as it frees on an exception too.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> None:
    with ctx.device.alloc(1024) as memory:
        ctx.device.queue.fill(memory, np.float32(0))
        memory.free()


def fixed(ctx: simgpu.Context) -> None:
    with ctx.device.alloc(1024) as memory:
        ctx.device.queue.fill(memory, np.float32(0))
