"""a queue touches another device's memory without permission

Device memory belongs to one device. Another device can reach it only if the two have a link and
access was enabled, and that permission holds in one direction. Here device 0 may touch device 1's
memory, but the kernel runs on device 1 and the memory is on device 0. The simulator skips the
command.

The device that runs the command asks for access to the device that has the memory.
"""

import numpy as np

import simgpu

PROFILES = ("quad",)


def wrong(ctx: simgpu.Context) -> object:
    owner, worker = ctx.devices[:2]
    double, result = ctx.elementwise("int *a", "a[i] *= 2"), np.zeros(4, np.int32)
    owner.enable_peer_access(worker)
    with owner.alloc(16) as memory:
        filled = owner.queue.fill(memory, np.int32(21))
        doubled = double(memory, queue=worker.queue, after=[filled])
        owner.queue.copy(result, memory, after=[doubled]).wait()
    return result


def fixed(ctx: simgpu.Context) -> object:
    owner, worker = ctx.devices[:2]
    double, result = ctx.elementwise("int *a", "a[i] *= 2"), np.zeros(4, np.int32)
    worker.enable_peer_access(owner)
    with owner.alloc(16) as memory:
        filled = owner.queue.fill(memory, np.int32(21))
        doubled = double(memory, queue=worker.queue, after=[filled])
        owner.queue.copy(result, memory, after=[doubled]).wait()
    return result
