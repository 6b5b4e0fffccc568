"""Equal slices share what a kernel wrote, because state belongs to the storage."""

import numpy as np

import simgpu

SOURCE = "__kernel void ones(__global uint *out) { out[get_global_id(0)] = 1; }"

with simgpu.Context() as ctx:
    buf = ctx.zeros((2, 8, 8), np.uint32)
    earlier = buf[0]
    ctx.program(SOURCE).ones(buf[0], global_size=64)

    views = {"buf": buf, "earlier buf[0]": earlier, "later buf[0]": buf[0], "buf[1]": buf[1]}
    dirty = {name: view.device_dirty for name, view in views.items()}
    ones = {name: int(view.numpy().sum()) for name, view in views.items()}

for name in views:
    print(f"{name:15} device_dirty={dirty[name]!s:5} ones={ones[name]}")
assert list(dirty.values()) == [True, True, True, False]
assert list(ones.values()) == [64, 64, 64, 0]
