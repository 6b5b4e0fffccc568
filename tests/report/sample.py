"""The program behind trace-v1.json. It uses every field of the format."""

import numpy as np

import simgpu

SOURCE = "__kernel void twice(__global float *a) { a[get_global_id(0)] *= 2; }"


def traced(backend="sim"):
    with simgpu.Context(backend, trace=True, on_finding="collect") as ctx:
        twice = ctx.program(SOURCE).twice
        upload = ctx.device.new_queue()
        image = ctx.array(np.ones((4, 128), np.float32))
        image[:2].to(ctx.device, queue=upload)
        twice(image[:2], global_size=256)
        image[0].numpy()
        image[1] = 0
        del image
        with ctx.device.alloc(16) as memory:
            upload.fill(memory, np.float32(1))
            twice(memory, global_size=4)
            ctx.finish()
    return ctx
