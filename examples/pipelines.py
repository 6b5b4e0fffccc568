"""Three 30-stage pipelines, run by six threads that race on the allocation cache.

Usage: python pipelines.py [LOOPS]
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import simgpu

SOURCE = """
__kernel void add(__global int *out, __global const int *a, __global const int *b) {
    size_t i = get_global_id(0);
    out[i] = a[i] + b[i];
}
__kernel void add_clamped(__global int *out, __global const int *a, int a_rows,
                          __global const int *b, int b_rows) {
    int x = get_global_id(0), y = get_global_id(1), width = get_global_size(0);
    out[y * width + x] = a[min(y, a_rows - 1) * width + x] + b[min(y, b_rows - 1) * width + x];
}
"""
STAGES, SIZE = 30, 128
MEMORY_LIMIT = 1 << 20  # six threads at once would like about twice this


def fixed(ctx, program, first, second):
    older, newer = (ctx.full((SIZE, SIZE), value, np.int32) for value in (first, second))
    for _ in range(2, STAGES):
        stage = ctx.empty((SIZE, SIZE), np.int32)
        program.add(stage, older, newer, global_size=SIZE * SIZE)
        older, newer = newer, stage
    return newer


def shrinking(ctx, program, first, second):
    """Each stage is one row shorter, and reads shifted crops of the two before."""
    rows = SIZE + STAGES - 1
    older, newer = (
        ctx.full((rows, SIZE), first, np.int32),
        ctx.full((rows - 1, SIZE), second, np.int32),
    )
    while len(newer) > SIZE:
        stage = ctx.empty((len(newer) - 1, SIZE), np.int32)
        program.add(stage, older[2:], newer[1:], global_size=stage.size, local_size=SIZE)
        older, newer = newer, stage
    return newer


def growing(ctx, program, first, second):
    """Each stage is one row taller, and reads the two before with its row clamped."""
    rows = SIZE - STAGES + 1
    older, newer = (
        ctx.full((rows, SIZE), first, np.int32),
        ctx.full((rows + 1, SIZE), second, np.int32),
    )
    while len(newer) < SIZE:
        stage = ctx.empty((len(newer) + 1, SIZE), np.int32)
        sizes = {"global_size": (SIZE, len(stage)), "local_size": (SIZE, 1)}
        program.add_clamped(stage, older, len(older), newer, len(newer), **sizes)
        older, newer = newer, stage
    return newer


PIPELINES = [(fixed, 1, 2), (shrinking, 3, 4), (growing, 5, 6)]


def expected(first, second):
    for _ in range(2, STAGES):
        first, second = second, first + second
    return np.full((SIZE, SIZE), second, np.int32)


def alone():
    with simgpu.Context() as ctx:
        program = ctx.program(SOURCE)
        for _ in range(3):
            assert np.array_equal(fixed(ctx, program, 1, 2).numpy(), expected(1, 2))
        print(f"alone: {ctx.stats.allocations} allocations for {3 * STAGES} stages")
        assert ctx.stats.allocations == 3


def racing(loops):
    with simgpu.Context(memory_limit=MEMORY_LIMIT) as ctx:
        program = ctx.program(SOURCE)

        def work(thread):
            for loop in range(loops):
                ctx.pool.enabled = (loop + thread) % 4 != 0
                for pipeline, first, second in PIPELINES:
                    result = pipeline(ctx, program, first, second).numpy()
                    assert np.array_equal(result, expected(first, second))

        with ThreadPoolExecutor(6) as threads:
            list(threads.map(work, range(6)))
        stats = ctx.stats
        assert ctx.live() == [] and stats.peak_bytes <= MEMORY_LIMIT
    print(f"six threads: {stats.launches} launches, {stats.pool_hits} blocks from the cache")
    print(f"{stats.allocations} allocations, at most {stats.peak_bytes} bytes held")


if __name__ == "__main__":
    alone()
    racing(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
