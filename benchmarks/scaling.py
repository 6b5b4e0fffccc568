"""Whether the cost of host-side work grows in step with its amount, where it easily might not.

The tests count the Python calls of the same workloads.
"""

import gc
import itertools
import time
import tracemalloc

import numpy as np

import simgpu
from benchmarks.timing import duration, table

ONE = np.int32(1)


def _increment(ctx):
    return ctx.elementwise("int *a", "a[i] += 1")


def evictions(count):
    with simgpu.Context("sim", memory_limit=8 * count) as ctx:  # room for half of the buffers
        increment, buffers = _increment(ctx), [ctx.zeros(4, np.int32) for _ in range(count)]
        for buffer in buffers:
            increment(buffer)


def spans_of_a_large_buffer(count):
    with simgpu.Context("sim", memory_limit=8 * count) as ctx:
        increment, buffer = _increment(ctx), ctx.zeros((count, 4), np.int32)
        for row in buffer:
            increment(row)
        assert (buffer.numpy() == 1).all()


def a_queue_for_each_reader(count):
    with simgpu.Context("sim") as ctx:
        copy, source = ctx.elementwise("int *o, const int *a", "o[i] = a[i]"), ctx.zeros(4, "i4")
        for _ in range(count):
            copy(ctx.empty(4, np.int32), source, queue=ctx.device.new_queue())
        source.fill(1)


def a_queue_for_each_writer(count):
    with simgpu.Context("sim") as ctx:
        increment, buffer = _increment(ctx), ctx.zeros(4, np.int32)
        for _ in range(count):
            increment(buffer, queue=ctx.device.new_queue())
        assert (buffer.numpy() == count).all()


def a_queue_for_each_tile(count):
    with simgpu.Context("sim") as ctx:
        buffer = ctx.empty((count, 4), np.int32)
        for row in buffer:
            row.fill(1, queue=ctx.device.new_queue())


def a_queue_for_each_upload(count):
    with simgpu.Context("sim") as ctx, ctx.device.alloc(4 * count) as memory:
        arrays = [np.ones(1, np.int32) for _ in range(count)]
        for index, array in enumerate(arrays):
            ctx.device.new_queue().copy(memory[4 * index : 4 * index + 4], array)
        ctx.finish()


def a_wait_beside_idle_queues(count):
    with simgpu.Context("sim") as ctx, ctx.device.alloc(4 * count + 4) as memory:
        for index in range(1, count + 1):
            ctx.device.new_queue().fill(memory[4 * index : 4 * index + 4], ONE)
            ctx.device.queue.fill(memory[:4], ONE).wait()


def _tiles_and_then_whole_reads(count, queue_count):
    with simgpu.Context("sim") as ctx, ctx.device.alloc(4 * count) as memory:
        queues, events = [ctx.device.new_queue() for _ in range(queue_count)], {}
        for index, queue in zip(range(count), itertools.cycle(queues)):
            events[queue] = queue.fill(memory[4 * index : 4 * index + 4], ONE)
        with ctx.device.alloc(4 * count) as other:
            ctx.device.queue.copy(other, memory, after=events.values())
            for _ in range(count):
                ctx.device.queue.copy(other, memory)


def tiles_and_then_whole_reads(count):
    _tiles_and_then_whole_reads(count, 2)


def a_queue_for_each_tile_and_then_whole_reads(count):
    _tiles_and_then_whole_reads(count, count)


def appends_and_reads_of_all_so_far(count):
    with simgpu.Context("sim") as ctx:
        queue = ctx.device.queue
        with ctx.device.alloc(4 * count) as memory, ctx.device.alloc(4 * count) as other:
            for stop in range(4, 4 * count + 4, 4):
                queue.fill(memory[stop - 4 : stop], ONE)
                queue.copy(other[:stop], memory[:stop])


def writes_of_a_shrinking_tail(count):
    with simgpu.Context("sim") as ctx, ctx.device.alloc(4 * count) as memory:
        for index in range(count):
            ctx.device.queue.fill(memory[4 * index :], ONE)


def _racing(count, enqueue):
    with simgpu.Context("sim", on_finding="collect") as ctx:
        queue = ctx.device.new_queue(out_of_order=True)
        with ctx.device.alloc(8 * count) as memory, ctx.device.alloc(4 * count) as other:
            for index in range(count):
                enqueue(queue, memory, other, 4 * index)
    assert ctx.findings


def racing_reads_and_writes(count):
    def enqueue(queue, memory, other, at):
        queue.copy(other[at : at + 4], memory[:4])
        queue.fill(memory[:4], ONE)

    _racing(count, enqueue)


def racing_staggered_writes(count):
    _racing(count, lambda queue, memory, _, at: queue.fill(memory[at : at + 4 * count], ONE))


def host_arrays_in_use(count):
    with simgpu.Context("sim") as ctx:
        for memory in [ctx.device.use_host(np.zeros(4)) for _ in range(count)]:
            memory.free()


WORKLOADS = [
    evictions,
    spans_of_a_large_buffer,
    a_queue_for_each_reader,
    a_queue_for_each_writer,
    a_queue_for_each_tile,
    a_queue_for_each_upload,
    a_wait_beside_idle_queues,
    tiles_and_then_whole_reads,
    a_queue_for_each_tile_and_then_whole_reads,
    appends_and_reads_of_all_so_far,
    writes_of_a_shrinking_tail,
    racing_reads_and_writes,
    racing_staggered_writes,
    host_arrays_in_use,
]


def measure(work, count):
    """Return the CPU seconds and the peak bytes for each unit of work."""
    gc.collect()
    start = time.process_time()
    work(count)
    seconds = time.process_time() - start
    tracemalloc.start()
    work(count // 4)  # tracing makes it many times slower
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds / count, peak / (count // 4)


def main():
    rows = []
    for work in WORKLOADS:
        work(16)
        (few, held), (many, held_more) = measure(work, 1000), measure(work, 8000)
        ratios = f"{many / few:.2f}", f"{held_more / held:.2f}"
        rows.append((work.__name__.replace("_", " "), duration(few), duration(many), *ratios))
    table(("work", "each of 1,000", "each of 8,000", "ratio of time", "of peak memory"), rows)


if __name__ == "__main__":
    main()
