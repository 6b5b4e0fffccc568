"""Three transposes that are all correct. The counters show why only the last is fast."""

import numpy as np

import simgpu

SOURCE = """
__kernel void naive(__global float *out, __global const float *in, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    out[x * n + y] = in[y * n + x];
}

__kernel void tiled(__global float *out, __global const float *in, int n) {
    __local float tile[32][32 + PADDING];
    int x = get_local_id(0), left = 32 * get_group_id(0), top = 32 * get_group_id(1);
    for (int y = get_local_id(1); y < 32; y += 8)
        tile[y][x] = in[(top + y) * n + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int y = get_local_id(1); y < 32; y += 8)
        out[(left + y) * n + top + x] = tile[x][y];
}
"""
N = 64
matrix = np.arange(N * N, dtype=np.float32).reshape(N, N)

with simgpu.Context(counters=True) as ctx:
    costs = []
    for name, padding, rows in (("naive", 0, N), ("tiled", 0, N // 4), ("tiled", 1, N // 4)):
        kernel, out = ctx.program(SOURCE, options=f"-DPADDING={padding}")[name], ctx.empty((N, N))
        event = kernel(out, ctx.array(matrix), N, global_size=(N, rows), local_size=(32, 8))
        np.testing.assert_array_equal(out.numpy(), matrix.T)
        if ctx.backend != "opencl":
            print(event.counters, end="\n\n")
            costs.append((event.counters.global_store_sectors, event.counters.local_load_passes))
    if costs:
        naive, tiled, padded = costs
        assert tiled[0] < naive[0] and padded[1] < tiled[1]
print("all three match NumPy")
