"""Multiply matrices a tile at a time.

Each work-item works out one element of the product, from a row of `a` and a column of `b`. As it
stands, every element of those is loaded from global memory by 16 work-items of one group.

Let the group go along the row and down the column in tiles of 16 by 16. Each work-item loads one
element of each tile into local memory. Then it takes all that it needs from there.
"""

import numpy as np

import simgpu
from simgpu import lab

SOURCE = """
#define TILE 16
__kernel void multiply(__global float *c, __global const float *a, __global const float *b, int n) {
    __local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float total = 0;
    // GAP: Work through a_tile and b_tile. You may take n to be a multiple of TILE.
    //| for (int k = 0; k < n; k++) total += a[row * n + k] * b[k * n + column];
    for (int start = 0; start < n; start += TILE) {
        a_tile[y][x] = a[row * n + start + x];
        b_tile[y][x] = b[(start + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) total += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    // END GAP
    c[row * n + column] = total;
}
"""

# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    n = 48
    a, b = np.random.default_rng(0).integers(0, 10, (2, n, n)).astype(np.float32)
    c = ctx.zeros((n, n), np.float32)
    multiply = ctx.program(SOURCE).multiply
    event = multiply(c, ctx.array(a), ctx.array(b), n, global_size=(n, n), local_size=(16, 16))
    mistakes = {
        "That is only the first pair of tiles. Go on up to n.": a[:, :16] @ b[:16],
        "That is only the last pair of tiles. Keep adding to total.": a[:, -16:] @ b[-16:],
    }
    hint = "Within the tiles, a work-item needs row y of a_tile and column x of b_tile."
    expect.equal(c, a @ b, "the product is right", hint, mistakes=mistakes)
    counts = event.counters
    hint = "For each pair of tiles, a work-item loads one element of `a` and one of `b`."
    loads = counts.bytes_loaded // (4 * n * n)
    expect.at_most(loads, 2 * n // 16, "global loads for each work-item", f"{hint}\n\n{counts}")


HINTS: dict[str, lab.Hint] = {
    "data-race": "Each work-item fills only element [y][x] of a tile, and each turn needs two"
    " barriers: one before the tiles are read, and one before they are filled again.",
    "uninitialized-read": "Fill the whole of both tiles, and wait at a barrier before you read.",
    "out-of-bounds": "A tile is indexed by x, y and k, which are all below TILE. In `a` a tile"
    " starts at column `start`, and in `b` at row `start`.",
    "barrier-divergence": "The whole group must reach each barrier.",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS, counters=True, record=True)
