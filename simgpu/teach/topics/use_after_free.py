"""a command is enqueued on memory that was freed

Leaving the `with` block frees the allocation, and with it every range cut from it. A driver hands
those bytes to the next allocation, so the copy would read somebody else's data, or crash. The
simulator skips the command.

Enqueue every command before the free. There is no need to wait first: memory that is freed under
pending commands lives until they are over.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    queue, result = ctx.device.queue, np.zeros(2, np.int32)
    with ctx.device.alloc(16) as memory:
        queue.fill(memory, np.int32(7))
        half = memory[8:]
    queue.copy(result, half)
    queue.finish()
    return result


def fixed(ctx: simgpu.Context) -> object:
    queue, result = ctx.device.queue, np.zeros(2, np.int32)
    with ctx.device.alloc(16) as memory:
        queue.fill(memory, np.int32(7))
        half = memory[8:]
        queue.copy(result, half)
    queue.finish()
    return result
