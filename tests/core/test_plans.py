"""A warm launch does what a cold one does. Most tests make a plan, and then break a guard."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simgpu
from simgpu.core.handle import record_of
from simgpu.core.kernels.binding import Binder
from tests.helpers import KERNELS, finds, here, ints, moves, several_devices

ROW = 1024
"""Rows of this many ints start at aligned offsets on every device."""


def warm(kernel, *args, **options):
    for _ in range(3):
        kernel(*args, **options)


@pytest.fixture
def bound(monkeypatch):
    """One entry for each launch that takes the general path."""
    calls, bind = [], Binder.bind
    monkeypatch.setattr(Binder, "bind", lambda *args: calls.append(1) or bind(*args))
    return calls


def test_loops_of_many_shapes_stop_taking_the_general_path(ctx, bound):
    program, queue = ctx.program(KERNELS), ctx.device.new_queue(out_of_order=True)
    a, b, grid = ctx.array(ints(8)), ctx.array(ints(8)), ctx.zeros((2, ROW), np.int32)

    def turn(number):
        program.twice(simgpu.out(b), a, global_size=8)
        program.count(a, np.int32(number), global_size=(8,), local_size=4, queue=queue)
        program.twice(grid[0], grid[1], global_size=ROW)
        program.twice(ctx.empty(8, np.int32), ctx.array(ints(8)), global_size=8)

    for number in range(3):
        turn(number)
    bound.clear()
    turn(7), turn(9)
    assert not bound
    assert_array_equal(b.numpy(), 2 * (7 + ints(8)))


@pytest.mark.parametrize("dtype", ["float", "double", "int", "uchar", "long", "ulong"])
def test_a_scalar_converts_alike_warm_and_cold(sim, dtype):
    source = f"kernel void k(global {dtype} *o, {dtype} v) {{ *o = v; }}"
    result = sim.zeros(1, simgpu.dtype_of(sim.program(source), dtype))
    kept = sim.program(source).k
    warm(kept, result, 1, global_size=1)
    values = [0, -1, 255, 256, 2**31, 2**63, 2**64, 2**60 + 2**36 + 1, 2**24 + 1, 10**400, True]
    values += [0.1, 1e39, 1e-50, float("nan"), np.float32(3), np.int64(5), np.float64(0.1), "1"]

    def outcome(kernel, value):
        try:
            kernel(result, value, global_size=1)
        except simgpu.ArgumentError as error:
            return str(error)
        return result.numpy().tobytes()

    for value in values:
        assert outcome(kept, value) == outcome(sim.program(source).k, value), value
    if dtype == "float":  # rounding by way of a double would give 2**60
        assert outcome(kept, 2**60 + 2**36 + 1) == np.float32(2**60 + 2**37).tobytes()


@pytest.mark.parametrize(
    "sizes",
    [
        {"global_size": 4.0},
        {"global_size": (4.0,)},
        {"global_size": 4, "local_size": 2.0},
        {"global_size": 4, "offset": (0.0,)},
    ],
    ids=str,
)
def test_a_size_that_only_equals_an_integer_is_refused_when_warm(sim, sizes):
    count, buffer = sim.program(KERNELS).count, sim.empty(4, np.int32)
    whole = {name: np.int64(value).tolist() for name, value in sizes.items()}
    warm(count, buffer, 0, **{k: tuple(v) if type(v) is list else v for k, v in whole.items()})
    with pytest.raises(simgpu.ArgumentError, match="integer"):
        count(buffer, 0, **sizes)


def test_a_shape_that_only_equals_integers_is_refused_when_warm(sim):
    sim.empty((4, 2))
    with pytest.raises(simgpu.ArgumentError, match="integer"):
        sim.empty((4.0, 2))


def test_wrong_arguments_are_refused_when_warm(sim):
    twice, a, b = sim.program(KERNELS).twice, sim.array(ints(4)), sim.array(ints(4))
    warm(twice, a, b, global_size=4)
    with simgpu.Context("sim") as other:
        foreign = other.array(ints(4)).to(other.device)
        wrong = [(a, b, b), (a,), (a, b.view(np.float32)), (a, foreign), (a, simgpu.out(b)), (a, 1)]
        for args in wrong:
            with pytest.raises(simgpu.ArgumentError):
                twice(*args, global_size=4)


def test_too_much_local_memory_is_refused_when_warm(sim):
    kernel = sim.program("kernel void k(global int *o, local int *t) { *o = 1; }").k
    buffer = sim.empty(1, np.int32)
    warm(kernel, buffer, simgpu.local(16), global_size=1)
    for wrong in (simgpu.local(1 << 30), 16):
        with pytest.raises(simgpu.ArgumentError, match="local"):
            kernel(buffer, wrong, global_size=1)


def test_views_that_come_to_overlap_are_refused_when_warm(sim):
    twice = sim.program(KERNELS).twice
    a, b = (sim.empty((3, ROW), np.int32) for _ in range(2))
    a.fill(1), b.fill(1)
    warm(twice, a[:2], b[1:], global_size=ROW)
    with pytest.raises(simgpu.ArgumentError, match="share elements"):
        twice(a[:2], a[1:], global_size=ROW)


def test_an_output_that_comes_to_be_the_input_keeps_its_values(sim):
    twice, a, b = sim.program(KERNELS).twice, sim.empty(4, np.int32), sim.empty(4, np.int32)
    b.fill(3)
    warm(twice, simgpu.out(a), b, global_size=4)
    twice(simgpu.out(b), b, global_size=2)
    assert b.numpy().tolist() == [6, 6, 3, 3]


def test_a_plan_for_one_buffer_passed_twice_is_not_used_for_two(sim):
    twice, a, b = sim.program(KERNELS).twice, sim.array(ints(4)), sim.array(ints(4))
    twice(sim.array(ints(4)).to(sim.device), a, global_size=4)
    both = sim.array(ints(4)).to(sim.device)
    twice(both, both, global_size=4)
    twice(b.to(sim.device), a, global_size=4)
    assert not a.device_dirty


def test_a_promise_is_verified_when_warm(sim):
    add, buffer = sim.program(KERNELS).add, sim.array(ints(4))
    warm(add, buffer, 1, global_size=4)
    with finds("const-write"):
        add(simgpu.read(buffer), 1, global_size=4).wait()


def test_a_write_by_the_host_is_uploaded_and_a_read_sees_the_next_launch(ctx):
    add, buffer = ctx.program(KERNELS).add, ctx.array(ints(4))
    warm(add, buffer, 1, global_size=4)
    for base in (10, 20, 30):
        buffer[...] = base
        with moves(ctx, to_device=16, to_host=32):
            for total in (base + 1, base + 2):
                add(buffer, 1, global_size=4)
                assert buffer.numpy().tolist() == [total] * 4


def test_an_open_block_is_respected_when_warm(sim):
    twice, a, b = sim.program(KERNELS).twice, sim.array(ints(4)), sim.array(ints(4))
    for _ in range(3):
        twice(a, b, global_size=4)
        a.numpy()
    with a.host("r"), pytest.raises(simgpu.ArgumentError, match="held by the block"):
        twice(a, b, global_size=4)


def test_a_stray_write_to_a_wrapped_array_is_found_when_warm(sim):
    twice, array = sim.program(KERNELS).twice, ints(4)
    result, wrapped = sim.empty(4, np.int32), sim.wrap(array)
    warm(twice, result, wrapped, global_size=4)
    array[0] = 9
    with finds("unmapped-write"):
        twice(result, wrapped, global_size=4).wait()


@pytest.mark.parametrize("out_of_order", [False, True])
def test_other_queues_wait_for_warm_launches_and_the_other_way_round(sim, out_of_order):
    add, buffer = sim.program(KERNELS).add, sim.array(ints(4))
    other = sim.device.new_queue(out_of_order)
    for _ in range(3):
        warm(add, buffer, 1, global_size=4)
        warm(add, buffer, 1, global_size=4, queue=other)
    assert_array_equal(buffer.numpy(), ints(4) + 18)


def test_a_warm_launch_waits_for_its_own_upload_on_an_out_of_order_queue(sim):
    add, queue = sim.program(KERNELS).add, sim.device.new_queue(out_of_order=True)
    for _ in range(4):
        add(buffer := sim.array(ints(4)), 1, global_size=4, queue=queue)
        assert_array_equal(buffer.numpy(), ints(4) + 1)


def test_a_plan_of_one_device_is_not_used_on_another(backend):
    with several_devices(backend) as ctx:
        add, buffer = ctx.program(KERNELS).add, ctx.array(ints(4))
        for device in ctx.devices[:2] * 2:
            warm(add, buffer, 1, global_size=4, queue=device.queue)
        assert_array_equal(buffer.numpy(), ints(4) + 12)


def test_a_packed_or_strided_view_and_an_image_are_never_passed_in_place(sim):
    add, buffer = sim.program(KERNELS).add, sim.array(ints(8))
    warm(add, buffer[1:3], 10, global_size=2)
    warm(add, simgpu.strided(buffer[::4]), 100, global_size=1)
    with finds("out-of-bounds"):
        add(simgpu.strided(buffer[::4]), 100, global_size=2).wait()
    assert buffer.numpy().tolist() == [400, 31, 32, 3, 4, 5, 6, 7]
    assert sim.stats.bytes_packed == 3 * 2 * 8
    source = "kernel void k(write_only image1d_t to) { write_imagei(to, 0, (int4)(5)); }"
    warm(sim.program(source).k, pixel := sim.zeros(1, np.int32), global_size=1)
    assert pixel.numpy() == 5


def test_a_buffer_too_large_to_allocate_whole_stays_so_when_warm():
    with simgpu.Context("sim", memory_limit=12 * ROW) as ctx:
        count = ctx.program(KERNELS).count
        first = ctx.empty((2, ROW), np.int32).to(ctx.device)
        count(first[0], 0, global_size=ROW)
        del first
        count((second := ctx.empty((2, ROW), np.int32))[0], 0, global_size=ROW)
        assert not second[1].has_device_allocation


def test_a_buffer_that_is_there_in_part_gets_no_second_replica():
    with simgpu.Context("sim", memory_limit=32 * ROW) as ctx:
        count = ctx.program(KERNELS).count
        count(ctx.empty((2, ROW), np.int32)[0], 0, global_size=ROW)
        buffer = ctx.empty((2, ROW), np.int32)
        with ctx.device.alloc(27 * ROW):
            buffer[0].to(ctx.device)
        ctx.empty((2, ROW), np.int32).to(ctx.device)
        count(buffer[0], 0, global_size=ROW)
        assert [each.nbytes for each in ctx.live()] == [4 * ROW]


def test_a_view_that_is_aligned_only_in_its_own_span_is_packed_in_a_whole_buffer():
    with simgpu.Context("sim", memory_limit=12 * ROW) as ctx:
        count = ctx.program(KERNELS).count
        count(ctx.empty(2 * ROW, np.int32)[1:5], 0, global_size=4)
        count(ctx.empty(2 * ROW, np.int32).to(ctx.device)[1:5], 0, global_size=4)
        assert ctx.stats.bytes_packed == 2 * 16


def test_a_warm_launch_counts_as_a_use():
    with simgpu.Context("sim", memory_limit=64) as ctx:
        add, buffers = ctx.program(KERNELS).add, [ctx.array(ints(4)) for _ in range(5)]
        for index in (0, 0, 0, 1, 2, 3, 0, 4):
            add(buffers[index], 1, global_size=4)
        assert [each.has_device_allocation for each in buffers] == [True, False, True, True, True]


def test_a_failed_warm_launch_is_taken_back(sim):
    twice, source = sim.program(KERNELS).twice, sim.array(ints(4))
    for _ in range(3):
        twice(simgpu.out(sim.array(-ints(4))), source, global_size=4)
    sim.inject("launch")
    twice(simgpu.out(result := sim.array(-ints(4))), source, global_size=4)
    with pytest.raises(simgpu.BackendError):
        sim.finish()
    assert_array_equal(result.numpy(), -ints(4))


def test_two_written_parts_of_one_buffer_are_both_kept_past_a_failure(sim):
    source = "kernel void k(global int *a, global int *b) { *a = 1; *b = 2; }"
    kernel, other = sim.program(source).k, sim.device.new_queue()
    for _ in range(3):
        grid = sim.array(np.zeros((3, ROW), np.int32))
        sim.inject("launch")
        sim.program(KERNELS).add(grid[2], 1, global_size=1, queue=other)
        kernel(grid[0], grid[1], global_size=1)
        with pytest.raises(simgpu.BackendError):
            sim.finish()
        assert grid.numpy()[:, 0].tolist() == [1, 2, 0]


# The free lists


@pytest.mark.parametrize("out_of_order", [False, True])
def test_a_warm_stage_on_another_queue_waits_for_the_last_owner_of_its_memory(sim, out_of_order):
    program, source = sim.program(KERNELS), sim.array(ints(64))
    queues = [sim.device.new_queue(out_of_order) for _ in range(2)]
    results = [sim.empty(32, np.int32) for _ in range(6)]
    for number, result in enumerate(results):
        queue, stage = queues[number // 2 % 2], sim.empty(64, np.int32)
        program.twice(stage, source, global_size=64, queue=queue)
        program.twice(result, stage, global_size=32, queue=queue)
        del stage
    assert all(result.numpy().tolist() == list(range(0, 128, 4)) for result in results)
    assert sim.stats.pool_hits == 5


def test_an_out_of_order_queue_waits_for_its_own_last_use_of_memory(sim):
    count, queue = sim.program(KERNELS).count, sim.device.new_queue(out_of_order=True)
    for _ in range(3):
        count(sim.empty(4, np.int32), 0, global_size=4, queue=queue)
    sim.finish()
    assert sim.stats.pool_hits == 2


def test_a_finding_names_the_present_owner_of_reused_memory(sim):
    sim.device.alloc(16).free()
    memory, line = sim.device.alloc(16), here()
    with memory, finds("queue-race") as caught:
        for queue in (sim.device.queue, sim.device.new_queue()):
            queue.fill(memory, np.int32(0))
        sim.finish()
    assert (caught.value.finding.allocated_at.lineno, sim.stats.pool_hits) == (line, 1)


def test_memory_that_two_queues_were_reading_is_reused_after_both(sim):
    program, other = sim.program(KERNELS), sim.device.new_queue()
    results = [sim.empty(8, np.int32) for _ in range(2)]
    for reuser in (None, other):
        source = sim.array(ints(64))
        for result, queue in zip(results, (None, other), strict=True):
            program.twice(result, source, global_size=8, queue=queue)
        del source
        sim.empty(64, np.int32).fill(-1, queue=reuser)
        assert all(result.numpy().tolist() == list(range(0, 16, 2)) for result in results)


def test_explicit_memory_is_never_taken_from_under_a_pending_command(sim):
    sim.empty(64, np.int32).fill(1)
    with sim.device.alloc(256) as memory:
        sim.device.new_queue().fill(memory, np.int32(2))
    sim.finish()
    assert sim.stats.pool_hits == 0
    sim.device.alloc(256).free()
    assert sim.stats.pool_hits == 1


def test_a_queue_takes_its_own_memory_before_that_of_another(sim):
    other, count = sim.device.new_queue(), sim.program(KERNELS).count
    theirs, ours = sim.empty(64, np.int32), sim.empty(64, np.int32)
    slow = count(theirs, 0, global_size=64, queue=other)
    count(ours, 0, global_size=64)
    del theirs, ours
    count(sim.empty(64, np.int32), 0, global_size=64).wait()
    assert not record_of(sim).stream.backend.finished(record_of(slow).handle)


def test_the_simulator_sees_a_warm_stage_as_never_written(sim, bound):
    source = "kernel void k(global int *p, int fresh) { *p = fresh ? 1 : *p + 1; }"
    kernel = sim.program(source).k
    kernel(sim.empty(1, np.int32), 1, global_size=1)
    with finds("uninitialized-read"):
        kernel(sim.empty(1, np.int32), 0, global_size=1).wait()
    assert (len(bound), sim.stats.pool_hits) == (1, 1)
