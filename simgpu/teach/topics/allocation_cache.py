"""a cache hands out memory that a queue is still using

Allocating on a device is slow, so libraries keep freed blocks and hand them out again. But the
host gives a block back as soon as its last command is enqueued, long before that has run. On one
in-order queue this is safe, since the next owner's commands come later. On a second queue,
nothing holds them back:
whether the first owner reads its own 1s or the second's 2s is luck.

The pool behind Buffer keeps each block's pending events, and makes the next owner's first command
wait for them. The block is reused, and the host waits for nothing.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    main = ctx.device.queue
    other = ctx.device.new_queue()
    with ctx.device.alloc(16) as block:
        cache, result = [block], np.zeros(4, np.int32)  # a toy cache of free blocks
        first = cache.pop()
        main.fill(first, np.int32(1))
        main.copy(result, first)
        cache.append(first)  # "freed", with two commands pending
        second = cache.pop()
        other.fill(second, np.int32(2))
        ctx.finish()
    return result


def fixed(ctx: simgpu.Context) -> object:
    main = ctx.device.queue
    other = ctx.device.new_queue()
    first = ctx.empty(4, np.int32)
    first.fill(1, queue=main)
    result = first.copy(queue=main)
    del first
    second = ctx.empty(4, np.int32)
    second.fill(2, queue=other)
    return f"{result.numpy()}, with {ctx.stats.pool_hits} block reused"
