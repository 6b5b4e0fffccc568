import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import simgpu
from simgpu.core.handle import record_of
from simgpu.sim import scheduler
from tests.helpers import KERNELS, download, ints, write_profile

RACY = """
import numpy as np, simgpu
from simgpu.core.handle import record_of
with simgpu.Context("sim", profile="quad", seed=7, on_finding="collect") as ctx:
    with ctx.device.alloc(64, "shared") as memory:
        queues = [device.new_queue(out_of_order=True) for device in ctx.devices]
        events = [queues[n % 4].fill(memory[n:], np.uint8(n)) for n in range(40)]
        ctx.finish()
        with ctx.device.queue.map(memory, "r") as array:
            times = [(record_of(e).handle.start, e.duration) for e in events]
            print(array.tolist(), times, *ctx.findings)
"""


def test_the_seed_picks_any_legal_order():
    winners = set()
    for seed in range(20):
        with simgpu.Context("sim", seed=seed, on_finding="collect") as ctx:
            queue = ctx.device.new_queue(out_of_order=True)
            with ctx.device.alloc(4) as memory:
                first = queue.fill(memory, np.int32(0))
                fills = [queue.fill(memory, np.int32(n), after=[first]) for n in (1, 2, 3)]
                queue.finish()
                assert all(fill.done for fill in fills)
                winners.add(download(queue, memory)[0])
    assert winners == {1, 2, 3}


def test_a_seed_repeats_in_another_process_whatever_the_hash_seed():
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", RACY], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in ("1", "2")
    }
    assert len(outputs) == 1
    assert b"queue-race" in outputs.pop()


def interval(event):
    event.wait()
    return record_of(event).handle.start, record_of(event).handle.end


@pytest.mark.parametrize(("engines", "overlap"), [(1, False), (2, True)])
def test_times_follow_the_profile(tmp_path, engines, overlap):
    path = write_profile(tmp_path, copy_engines=engines, copy_latency=0.5, upload_bandwidth=1000)
    with simgpu.Context("sim", profile=path) as ctx:
        with ctx.device.alloc(4000) as a, ctx.device.alloc(4) as b:
            up = ctx.device.queue.copy(a, ints(1000))
            down = ctx.device.new_queue().copy(np.empty(1, np.int32), b)
        assert up.duration == pytest.approx(4.5)
        assert (interval(down)[0] < interval(up)[1]) == overlap


def test_disjoint_tiles_overlap_and_touching_ones_wait(tmp_path):
    with simgpu.Context("sim", profile=write_profile(tmp_path, compute_engines=4)) as ctx:
        count, buffer = ctx.program(KERNELS).count, ctx.empty((4, 128), np.int32)
        top, bottom, middle = (
            count(buffer[rows], 0, global_size=256, queue=ctx.device.new_queue())
            for rows in (np.s_[:2], np.s_[2:], np.s_[1:3])
        )
        assert interval(top) == interval(bottom)
        assert interval(middle)[0] == interval(top)[1]


def managed_fills(ctx, _):
    buffer = ctx.empty(16)
    while True:
        yield buffer.fill(1)


def chained_fills(ctx, memory):
    queue, after = ctx.device.new_queue(out_of_order=True), []
    while True:
        after = [queue.fill(memory[n : n + 4], np.int32(1), after) for n in (0, 4)]
        yield


def uploads(ctx, memory):
    while True:
        yield ctx.device.queue.copy(memory, ints(4))


@pytest.mark.parametrize("commands", [managed_fills, chained_fills, uploads])
def test_history_does_not_grow_with_the_number_of_commands(sim, monkeypatch, commands):
    monkeypatch.setattr(scheduler, "MAX_BACKLOG", 16)
    with sim.device.alloc(16) as memory, sim.device.alloc(4) as other:
        sim.device.new_queue().fill(other, np.int32(0))  # a queue that is never waited for
        steps, sizes = commands(sim, memory), []
        for _ in range(2):
            for _ in range(1500):
                next(steps)
            gc.collect()
            sizes.append(sys.getallocatedblocks())
    assert sizes[1] - sizes[0] < 500
