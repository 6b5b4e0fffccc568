"""two queues touch the same bytes, and nothing orders them

A queue orders its own commands and no others. The line that starts the upload comes first in the
program, but it only enqueues: the kernel on the other queue may run before it, or at the same
time.

On hardware a small upload usually wins, so the bug shows only with large data or a busy bus. The
simulator follows what is ordered rather than what ran first, so it reports the race under every
seed, even where the values come out right.

Every command returns an event. Pass it as after= to the command that needs the result; the host
does not have to wait.
"""

import numpy as np

import simgpu

SOURCE = "__kernel void twice(__global int *a) { a[get_global_id(0)] *= 2; }"


def wrong(ctx: simgpu.Context) -> object:
    twice = ctx.program(SOURCE).twice
    upload = ctx.device.new_queue()
    result = np.zeros(4, np.int32)
    with ctx.device.alloc(16) as memory:
        upload.copy(memory, np.array([1, 2, 3, 4], np.int32))
        twice(memory, global_size=4)
        ctx.finish()
        ctx.device.queue.copy(result, memory).wait()
    return result


def fixed(ctx: simgpu.Context) -> object:
    twice = ctx.program(SOURCE).twice
    upload = ctx.device.new_queue()
    result = np.zeros(4, np.int32)
    with ctx.device.alloc(16) as memory:
        uploaded = upload.copy(memory, np.array([1, 2, 3, 4], np.int32))
        twice(memory, global_size=4, after=[uploaded])
        ctx.finish()
        ctx.device.queue.copy(result, memory).wait()
    return result
