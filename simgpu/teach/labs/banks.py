"""Pad a tile, so that a column lies in all the banks.

This transpose turns each tile round in local memory, so that it reads and writes global memory
along rows. Local memory has 32 banks, and float number k lies in bank k % 32. A warp needs a pass
for each float that it wants from one bank, and a column of this tile lies in a single bank.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
__kernel void transpose(__global float *out, __global const float *in, int n) {
    // GAP: Change the shape of the tile.
    //| __local float tile[32][32];
    __local float tile[32][33];
    // END GAP
    int x = get_local_id(0), left = 32 * get_group_id(0), top = 32 * get_group_id(1);
    for (int y = get_local_id(1); y < 32; y += 8) tile[y][x] = in[(top + y) * n + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int y = get_local_id(1); y < 32; y += 8) out[(left + y) * n + top + x] = tile[x][y];
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    matrix = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    out = ctx.zeros((64, 64), np.float32)
    transpose = ctx.program(SOURCE).transpose
    event = transpose(out, ctx.array(matrix), 64, global_size=(64, 16), local_size=(32, 8))
    expect.equal(out, matrix.T, "the matrix is transposed", "The tile must still hold floats.")
    counts = event.counters
    passes = counts.local_load_passes / counts.local_load_requests
    hint = "The length of a row decides in which bank the next row starts."
    if passes < 32:
        hint = "With an even length, the rows start in only some of the banks."
    expect.at_most(passes, 1, "passes for each load from the tile", f"{hint}\n\n{counts}")


HINTS: dict[str, lab.Hint] = {
    "out-of-bounds": "The tile needs at least 32 rows of 32 floats.",
    "data-race": "The tile needs at least 32 rows of 32 floats, or its rows overlap.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS, counters=True, record=True)
