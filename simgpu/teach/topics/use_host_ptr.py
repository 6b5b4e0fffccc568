"""shared memory hides a missing map until the GPU is discrete

use_host is OpenCL's CL_MEM_USE_HOST_PTR. An integrated GPU works in the array itself, so the
result is there once the kernel is over, and the program passes every test on a laptop. A discrete
GPU works in a copy in its own memory, and brings it back only for a map.

The rule is the same on both, so the finding is too, even where the values are right.

Map to read. On the integrated GPU the map copies nothing, so the portable program is as fast.
With ctx.wrap(array), a Buffer does this for you.
"""

import numpy as np

import simgpu

PROFILES = ("integrated", "discrete")


def wrong(ctx: simgpu.Context) -> object:
    double = ctx.elementwise("int *a", "a[i] *= 2")
    data = np.array([1, 2, 3, 4], np.int32)
    with ctx.device.use_host(data) as memory:
        double(memory).wait()
        result = data.copy()
    return result


def fixed(ctx: simgpu.Context) -> object:
    double = ctx.elementwise("int *a", "a[i] *= 2")
    data = np.array([1, 2, 3, 4], np.int32)
    with ctx.device.use_host(data) as memory:
        double(memory).wait()
        with ctx.device.queue.map(memory, "r", np.int32) as array:
            result = array.copy()
    return result
