"""memory is never freed

Each turn rebinds `scratch` and loses the last way to free the one before. In OpenCL or SYCL the
device fills up, and some later, innocent allocation fails. Here the memory is released all the
same, and the finding is a warning that names the line which allocated it.

Allocate in a `with` block. A Buffer needs neither: its memory goes with its last view.
"""

import numpy as np

import simgpu


def wrong(ctx: simgpu.Context) -> None:
    for frame in range(3):
        scratch = ctx.device.alloc(1024)
        ctx.device.queue.fill(scratch, np.int32(frame))


def fixed(ctx: simgpu.Context) -> None:
    for frame in range(3):
        with ctx.device.alloc(1024) as scratch:
            ctx.device.queue.fill(scratch, np.int32(frame))
