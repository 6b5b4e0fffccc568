"""Device memory belongs to the storage, so dropping one handle harms no other."""

import copy

import numpy as np

import simgpu

values = np.arange(100 * 100, dtype=np.float32).reshape(100, 100)

with simgpu.Context() as ctx:
    original, corner = ctx.array(values), ctx.empty((50, 50))
    shallow = copy.copy(original)
    ctx.elementwise("float *out, const float *a", "out[i] = a[i] + 1")(corner, shallow[:50, :50])
    del shallow
    print(
        "in use:", *(f"{block.nbytes} bytes from {block.site}" for block in ctx.live()), sep="\n  "
    )

    ctx.release_all()
    print(f"after release_all: {ctx.stats.allocations} allocations, {ctx.stats.frees} frees")
    assert not original.has_device_allocation and not ctx.live()
    assert ctx.stats.allocations == ctx.stats.frees
    assert (original.numpy() == values).all() and (corner.numpy() == values[:50, :50] + 1).all()
