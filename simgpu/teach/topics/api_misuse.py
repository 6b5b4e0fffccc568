"""the host breaks a rule of OpenCL that drivers do not enforce

OpenCL calls the result undefined, and the driver returns success. Here native code writes through a
map that was asked for only to read. Where host and device share memory the write arrives. A
discrete GPU lends a copy, and sees no reason to take it back.

Other breaches are a kernel that reads a WRITE_ONLY buffer, an integer passed for a float, and a
buffer used at the same time as its sub-buffer.

Say what the host is going to do: map for writing too.
"""

import ctypes

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> object:
    queue = ctx.device.queue
    with ctx.device.alloc(16) as memory:
        queue.fill(memory, np.int32(7))
        with queue.map(memory, "r", np.int32) as array:
            ctypes.memset(array.ctypes.data, 0, 8)
        with queue.map(memory, "r", np.int32) as array:
            result = array.copy()
    return result


def fixed(ctx: simgpu.Context) -> object:
    queue = ctx.device.queue
    with ctx.device.alloc(16) as memory:
        queue.fill(memory, np.int32(7))
        with queue.map(memory, "rw", np.int32) as array:
            ctypes.memset(array.ctypes.data, 0, 8)
        with queue.map(memory, "r", np.int32) as array:
            result = array.copy()
    return result
