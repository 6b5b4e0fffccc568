"""What the simulator's bookkeeping costs, and whether that grows with the number of commands."""

import gc
import sys
import time

import numpy as np

import simgpu
from benchmarks.timing import duration, race, table
from examples import pipelines

ONE = np.int32(1)


def managed_fills(ctx, count):
    buffer = ctx.empty(256)
    for _ in range(count):
        buffer.fill(1)


def in_order(ctx, count):
    with ctx.device.alloc(1024) as memory:
        for _ in range(count):
            ctx.device.queue.fill(memory, ONE)


def out_of_order(ctx, count):
    queue, after = ctx.device.new_queue(out_of_order=True), []
    with ctx.device.alloc(1024) as memory:
        for _ in range(count // 2):
            after = [queue.fill(half, ONE, after) for half in (memory[:512], memory[512:])]


def beside_an_idle_queue(ctx, count):
    with ctx.device.alloc(4) as memory:
        ctx.device.new_queue().fill(memory, ONE)
        in_order(ctx, count)


def scattered_writes(ctx, count):
    buffer = ctx.empty((1000, 1000), np.int32)
    buffer.fill(0)
    for row, column in np.random.default_rng(0).integers(1000, size=(count, 2)).tolist():
        buffer[row, column] = 1
    buffer.to(ctx.device)


def measure(work, count):
    """Return the CPU seconds of one command, and how many objects stay before any wait."""
    with simgpu.Context("sim") as ctx:
        gc.collect()
        blocks, start = sys.getallocatedblocks(), time.process_time()
        work(ctx, count)
        held = sys.getallocatedblocks() - blocks
        ctx.finish()
        return (time.process_time() - start) / count, held


def pipeline_row():
    with simgpu.Context("sim") as sim, simgpu.Context("opencl:cpu") as cpu:
        runs = [
            lambda ctx=ctx, built=built: pipelines.fixed(ctx, built, 1, 2).numpy()
            for ctx in (sim, cpu)
            for built in [ctx.program(pipelines.SOURCE)]
        ]
        ours, peer = race(*runs, rounds=51)
    return "30-stage pipeline", duration(ours), duration(peer), f"{ours / peer:.2f}", "at most 10"


def main():
    rows = []
    for work in (managed_fills, in_order, out_of_order, beside_an_idle_queue, scattered_writes):
        few = 1000 if work is scattered_writes else 10_000
        (small, held), (large, held_more) = measure(work, few), measure(work, 10 * few)
        name = f"{work.__name__.replace('_', ' ')}: {few:,}, then ten times as many"
        times = duration(small), duration(large), f"{large / small:.2f}"
        rows.append((name, *times, f"{held:,}, then {held_more:,}"))
    table(("work", "each of few", "each of many", "ratio (at most 1.5)", "objects held"), rows)
    table(("work", "sim", "opencl on the CPU", "ratio", "target"), [pipeline_row()])


if __name__ == "__main__":
    main()
