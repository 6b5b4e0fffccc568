"""After `install()`, a wait raises what it finds, in PyOpenCL's terms and at the user's line."""

import gc

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import simgpu
from tests.compat.inside.helpers import download, ints, mf, upload

pytestmark = pytest.mark.simulator


def race_on_one_queue(ctx, queue, prg, fixed):
    queue = cl.CommandQueue(ctx, None, cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    buf = upload(ctx, ints(8))
    first = prg.twice(queue, (8,), None, buf)
    prg.twice(queue, (8,), None, buf, wait_for=[first] * fixed)  # here
    queue.finish()


def race_with_a_sub_buffer(ctx, queue, prg, fixed):
    buf, other = upload(ctx, ints(512)), cl.CommandQueue(ctx)
    prg.twice(queue, (256 if fixed else 257,), None, buf[:1024] if fixed else buf)
    prg.twice(other, (8,), None, buf[1024:2048])  # here
    other.finish()


def launch_while_mapped(ctx, queue, prg, fixed):
    buf = upload(ctx, ints(8))
    array, _ = cl.enqueue_map_buffer(queue, buf, cl.map_flags.READ, 0, 8, np.int32)
    if fixed:
        array.base.release()
    prg.twice(queue, (8,), None, buf)  # here


def argument_dropped(ctx, queue, prg, fixed):
    twice, buf = prg.twice, upload(ctx, ints(8))
    twice.set_args(buf if fixed else upload(ctx, ints(8)))
    cl.enqueue_nd_range_kernel(queue, twice, (8,), None)  # here


def copy_after_release(ctx, queue, prg, fixed):
    buf = upload(ctx, ints(8))
    if not fixed:
        buf.release()
    cl.enqueue_copy(queue, ints(8), buf)  # here


def write_to_read_only(ctx, queue, prg, fixed):
    prg.twice(queue, (8,), None, upload(ctx, ints(8), 0 if fixed else mf.READ_ONLY))  # here


def past_a_sub_buffer(ctx, queue, prg, fixed):
    prg.twice(queue, (4 if fixed else 5,), None, upload(ctx, ints(8))[:16])  # here


def empty_array_is_used(ctx, queue, prg, fixed):
    array = (cl_array.zeros if fixed else cl_array.empty)(queue, 8, np.float32)
    array += 1  # here


def pool_block_is_taken_as_written(ctx, queue, prg, fixed):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    cl_array.zeros(queue, 8, np.int32, allocator=pool)
    array = (cl_array.zeros if fixed else cl_array.empty)(queue, 8, np.int32, allocator=pool)
    prg.twice(queue, (8,), None, array.data)  # here


def invalidated_map_is_half_written(ctx, queue, prg, fixed):
    buf, flags = upload(ctx, ints(8)), cl.map_flags.WRITE_INVALIDATE_REGION
    array, _ = cl.enqueue_map_buffer(queue, buf, flags, 0, 8, np.int32)
    array[: 8 if fixed else 4] = 1
    array.base.release()
    prg.twice(queue, (8,), None, buf)  # here


def content_is_migrated_away(ctx, queue, prg, fixed):
    buf, flags = upload(ctx, ints(8)), 0 if fixed else cl.mem_migration_flags.CONTENT_UNDEFINED
    cl.enqueue_migrate_mem_objects(queue, [buf], flags)
    prg.twice(queue, (8,), None, buf)  # here


def changed_before_the_event_is_dropped(ctx, queue, prg, fixed):
    host = ints(8)
    event = cl.enqueue_copy(queue, upload(ctx, host), host, is_blocking=fixed)  # here
    host[0] = 1
    del event


def written_before_the_map_is_ready(ctx, queue, prg, fixed):
    buf, flags = upload(ctx, ints(8)), cl.map_flags.WRITE
    array, _ = cl.enqueue_map_buffer(queue, buf, flags, 0, 8, "i", is_blocking=fixed)  # here
    array[0] = 1
    array.base.release()


MISTAKES = [
    (written_before_the_map_is_ready, "host-race", "is_blocking=True"),
    (race_on_one_queue, "queue-race", "wait_for="),
    (race_with_a_sub_buffer, "queue-race", "wait_for="),
    (launch_while_mapped, "mapped-use", "base.release"),
    (argument_dropped, "use-after-free", "keep a reference"),
    (copy_after_release, "use-after-free", "release()"),
    (write_to_read_only, "const-write", "mem_flags.READ_WRITE"),
    (past_a_sub_buffer, "out-of-bounds", "allocate a buffer"),
    (empty_array_is_used, "uninitialized-read", "fill"),
    (pool_block_is_taken_as_written, "uninitialized-read", "fill"),
    (invalidated_map_is_half_written, "uninitialized-read", "fill"),
    (content_is_migrated_away, "uninitialized-read", "fill"),
    (changed_before_the_event_is_dropped, "host-race", "is_blocking=True"),
]


@pytest.mark.parametrize(("program", "kind", "advice"), MISTAKES)
def test_a_mistake_is_raised_and_its_twin_is_silent(ctx, queue, prg, program, kind, advice):
    program(ctx, queue, prg, fixed=True)
    queue.finish()
    with pytest.raises(simgpu.HazardError) as caught:
        program(ctx, queue, prg, fixed=False)
        queue.finish()
    finding = caught.value.finding
    assert (finding.kind, finding.site.filename) == (kind, __file__)
    assert finding.site.text.endswith("# here")
    assert advice in finding.fix


def test_a_download_that_nothing_waited_for_has_not_happened(ctx, queue):
    host = np.zeros(8, np.int32)
    event = cl.enqueue_copy(queue, host, upload(ctx, ints(8)), is_blocking=False)
    assert not host.any()
    event.wait()
    assert host.tolist() == ints(8).tolist()


def test_a_failed_user_event_stops_its_dependants_only(ctx, queue, prg):
    gate, buf = cl.UserEvent(ctx), upload(ctx, ints(4))
    stopped = prg.twice(queue, (4,), None, buf, wait_for=[gate])
    gate.set_status(-5)
    prg.add(queue, (4,), None, buf, buf, np.int32(1))
    assert download(queue, buf).tolist() == [1, 2, 3, 4]
    assert stopped.command_execution_status < 0


def test_the_collector_may_drop_objects_in_the_middle_of_a_call(ctx, queue, prg):
    buf, twice, before = upload(ctx, np.zeros(8, np.int32)), prg.twice, gc.get_threshold()
    gc.set_threshold(5, 1, 1 << 30)
    try:
        for _ in range(30):
            lent = cl.Buffer(ctx, mf.READ_ONLY | mf.USE_HOST_PTR, hostbuf=ints(8))
            cycle = [cl.enqueue_map_buffer(queue, lent, cl.map_flags.READ, 0, 8, np.int32), lent]
            cycle += [cl.enqueue_copy(queue, buf, ints(8), is_blocking=False), cycle]
            del cycle, lent
            twice(queue, (8,), None, buf).wait()
    finally:
        gc.set_threshold(*before)
    assert download(queue, buf).tolist() == (2 * ints(8)).tolist()


def test_dropped_and_held_memory_makes_room(ctx):
    ctx = cl.Context(ctx.devices)
    size = ctx.devices[0].global_mem_size // 5
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(cl.CommandQueue(ctx)))
    for turn in range(20):
        cycle = [cl.Buffer(ctx, 0, size), pool(size * (20 - turn) // 20)]
        cycle.append(cycle)
    assert pool.managed_bytes <= 4 * size


def test_devices_come_from_the_profile_and_share_buffers(monkeypatch):
    from tests.compat.inside.plugin import SOURCE

    monkeypatch.setenv("SIMGPU_PROFILE", "islands")
    ctx = cl.Context(cl.get_platforms()[0].get_devices())
    assert len({device.name for device in ctx.devices}) == 4
    twice, buf, events = cl.Program(ctx, SOURCE).build().twice, upload(ctx, ints(8)), []
    for device in ctx.devices:
        events = [twice(cl.CommandQueue(ctx, device), (8,), None, buf, wait_for=events)]
    cl.wait_for_events(events)
    assert download(cl.CommandQueue(ctx), buf).tolist() == (16 * ints(8)).tolist()
