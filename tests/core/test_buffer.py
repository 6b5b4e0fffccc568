import copy
import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simgpu
from simgpu.core.handle import record_of
from simgpu.core.managed.coherence import MAX_FRAGMENTS
from tests.helpers import KERNELS, finds, here, ints, moves


@pytest.fixture
def program(ctx):
    return ctx.program(KERNELS)


def test_equal_slices_share_device_writes(ctx, program):
    buffer = ctx.zeros((2, 8, 8), np.uint32)
    earlier = buffer[0]
    program.ones(buffer[0], global_size=64)
    views = [buffer, earlier, buffer[0]]
    assert [view.device_dirty for view in views] == [True] * 3
    assert not buffer[1].device_dirty
    assert [view.numpy().sum() for view in views] == [64] * 3


def test_a_dropped_shallow_copy_leaves_the_original_whole(ctx, program):
    original, result = ctx.array(ints(100, 100)), ctx.empty((50, 50), np.int32)
    shallow = copy.copy(original)
    program.twice(result, shallow[:50, :50], global_size=2500)
    del shallow
    assert original.has_device_allocation
    ctx.release_all()
    assert not original.has_device_allocation
    assert ctx.live() == []
    assert ctx.stats.allocations == ctx.stats.frees > 0
    assert_array_equal(original.numpy(), ints(100, 100))
    assert_array_equal(result.numpy(), 2 * ints(100, 100)[:50, :50])


def test_a_crop_moves_exactly_its_bytes_once(ctx, program):
    buffer, expected = ctx.empty((512, 512), np.int32), ints(512, 512)
    with moves(ctx):
        program.count(buffer, 0, global_size=buffer.size)
    with moves(ctx, to_host=800):
        for _ in range(2):
            assert_array_equal(buffer[30:40, 7:27].numpy(), expected[30:40, 7:27])
    with moves(ctx, to_device=800):
        buffer[100:110, 1:21] = expected[100:110, 1:21] = -5
        assert buffer.host_dirty
        assert not buffer[:100].host_dirty
        program.add(buffer, 1, global_size=buffer.size)
    assert_array_equal(buffer.numpy(), expected + 1)


def test_crops_cut_before_any_device_memory_write_into_their_parent(ctx, program):
    image = ctx.empty((3, 4, 4), np.int32)
    first, rest = image[0], image[1:]
    program.count(first, 0, global_size=16)
    program.count(rest, 16, global_size=32)
    assert_array_equal(image.numpy(), ints(3, 4, 4))


def test_host_values_outside_a_written_tile_survive(ctx, program):
    buffer, expected = ctx.empty((4, 4), np.int32), ints(4, 4)
    buffer[...] = expected
    program.count(simgpu.out(buffer[1:3, 1:3]), 100, global_size=4)
    expected[1:3, 1:3] = 100 + ints(2, 2)
    assert_array_equal(buffer.numpy(), expected)


@pytest.mark.parametrize(
    "view", [lambda a: a[:, :4], lambda a: a.T, lambda a: a[::-1, ::-1], lambda a: a[:, 1:]]
)
def test_a_kernel_sees_a_view_in_its_own_order(ctx, program, view):
    result = ctx.empty(1, np.int32)
    program.pick(result, view(ctx.array(ints(2, 5))), 6, global_size=1)
    assert result.numpy()[0] == view(ints(2, 5)).ravel()[6]


@pytest.mark.parametrize("on_device", [False, True])
def test_assigning_to_a_stepped_view_leaves_the_gaps(ctx, program, on_device):
    target, source = ctx.array(ints(8)), ctx.array([1, 2], np.int32)
    if on_device:
        program.add(source, 1, global_size=2)
    else:
        source[:] = [2, 3]
    target[::2][1:3] = source
    assert target.numpy().tolist() == [0, 1, 2, 3, 3, 5, 6, 7]


def test_unaligned_slices_and_slices_of_them_reach_kernels(ctx):
    values = np.arange(300, dtype=np.float32)
    buffer = ctx.array(values)
    negate = ctx.elementwise("float *a", "a[i] = -a[i]")
    for key in (lambda a: a[1:], lambda a: a[1:][3:200], lambda a: a[128:]):
        negate(key(buffer))
        key(values)[:] *= -1
    assert_array_equal(buffer.numpy(), values)
    assert ctx.stats.bytes_packed == 2 * 4 * (299 + 197)


def test_memory_is_freed_with_the_last_view(ctx, program):
    parent, line = ctx.array(ints(8, 8)), here()
    inner = parent[2:6][1:3, 4:]
    del parent
    program.add(inner, 1, global_size=8)
    assert_array_equal(inner.numpy(), ints(8, 8)[3:5, 4:] + 1)
    [live] = ctx.live()
    assert (live.nbytes, live.device, live.site.lineno) == (256, ctx.device, line)
    gc.disable()
    try:
        del inner
        assert ctx.live() == []
    finally:
        gc.enable()


def test_zeros_and_full_never_cross_the_bus(ctx, program):
    buffer, result = ctx.full((4, 6), 21, np.int32), ctx.empty((4, 3), np.int32)
    assert not (buffer.host_dirty or buffer.device_dirty or buffer.has_device_allocation)
    with moves(ctx):
        program.twice(result, buffer[:, 3:], global_size=12)
        assert (buffer.numpy() == 21).all()
        assert not (buffer.host_dirty or buffer.device_dirty)
    assert (result.numpy() == 42).all()


def test_host_blocks_fetch_only_what_their_mode_needs(ctx):
    buffer = ctx.empty(8, np.int32)
    buffer.fill(3)
    with moves(ctx), buffer[:2].host("w") as array:
        array[:] = 1
    with moves(ctx, to_host=8), buffer[2:4].host("rw") as array:
        array += 1
    with moves(ctx, to_host=16), buffer.host("r") as array:
        assert array.tolist() == [1, 1, 4, 4, 3, 3, 3, 3]
        assert not array.flags.writeable


def test_an_abandoned_write_block_loses_no_device_data(ctx):
    buffer = ctx.array(ints(4))
    buffer.fill(9)
    with pytest.raises(KeyError), buffer.host("w"):
        raise KeyError
    assert buffer.numpy().tolist() == [9] * 4


def test_a_launch_that_conflicts_with_an_open_block_is_an_error_at_once(ctx, program):
    buffer, result = ctx.array(ints(2, 4)), ctx.empty(4, np.int32)
    program.add(buffer, 0, global_size=8)
    with buffer[0].host("r"):
        with pytest.raises(simgpu.ArgumentError, match=f"opened at test_buffer.py:{here(-1)}"):
            program.add(buffer, 1, global_size=8).wait()
        program.twice(result, buffer[0], global_size=4)
        program.add(buffer[1], 10, global_size=4)
    with buffer.host("rw"), pytest.raises(simgpu.ArgumentError, match="leave"):
        program.twice(result, buffer[0], global_size=4)
    assert buffer.numpy().tolist() == [[0, 1, 2, 3], [14, 15, 16, 17]]


def test_an_array_kept_past_its_block_is_never_reused(ctx):
    with ctx.full(1 << 18, 1.0).host("r") as kept:
        pass
    for _ in range(3):
        assert (ctx.full(1 << 18, 2.0).numpy() == 2).all()
    ctx.close()
    assert (kept == 1).all()


@pytest.mark.parametrize("order", ["C", "F"])
def test_wrap_adopts_an_array_without_a_copy(ctx, program, order):
    array = np.array(ints(3, 5), order=order)
    buffer = ctx.wrap(array)
    program.count(buffer[1:], 100, global_size=10)
    with buffer.host("r") as seen:
        assert np.shares_memory(seen, array)
        assert_array_equal(array, np.vstack([ints(1, 5), 100 + ints(2, 5)]))


def test_writing_a_wrapped_array_behind_its_buffer_is_found(sim):
    add, array = sim.program(KERNELS).add, ints(2, 4)
    buffer = sim.wrap(array)
    add(buffer, 1, global_size=8)
    with buffer.host("rw") as rightful:
        rightful[0] = 0
    add(buffer, 1, global_size=8).wait()
    array[1, 1] = 50
    add(buffer[0], 1, global_size=4).wait()
    with finds("unmapped-write") as caught:
        add(buffer, 1, global_size=8).wait()
    assert caught.value.finding.site.lineno == here(-1)


def test_assignment_follows_numpy(ctx, program):
    buffer, expected = ctx.array(ints(4, 4)), ints(4, 4)
    for target, source in [(np.s_[1:], np.s_[:-1]), (np.s_[:], np.s_[::-1]), (np.s_[:], np.s_[2])]:
        program.add(buffer, 1, global_size=16)
        expected += 1
        with moves(ctx):
            buffer[target] = buffer[source]
        expected[target] = expected[source].copy()
    buffer[0] = ctx.array([0.5, 1.5, 2.5, -3.5])
    expected[0] = np.array([0.5, 1.5, 2.5, -3.5])
    assert_array_equal(np.asarray(buffer), expected)


def test_copy_is_deep(ctx):
    buffer = ctx.array(ints(3, 3))
    copies = [buffer.T.copy(), copy.deepcopy(buffer.T), buffer.T.copy(queue=ctx.device.queue)]
    buffer.fill(0)
    for other in copies:
        assert_array_equal(other.numpy(), ints(3, 3).T)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_scalar_and_empty_shapes_work(ctx, shape):
    buffer = ctx.zeros(shape, np.int32)
    buffer.fill(2)
    ctx.elementwise("int *a", "a[i] += 1")(buffer).wait()
    buffer[...] = buffer.copy().to(ctx.device).to("host")
    with buffer.host("r") as array:
        assert_array_equal(array, np.full(shape, 3, np.int32), strict=True)


@pytest.mark.parametrize("start", ["device", "both", "unwritten"])
def test_scattered_writes_keep_the_fragments_bounded(ctx, start):
    buffer, expected = ctx.empty((200, 200), np.int32), np.full((200, 200), 7, np.int32)
    if start != "unwritten":
        buffer.fill(7)
    if start == "both":
        buffer.numpy()
    rows, columns = np.random.default_rng(0).integers(200, size=(2, 1500))
    for row, column in zip(rows, columns, strict=True):
        buffer[row, column] = expected[row, column] = row - column
        assert record_of(buffer).storage.validity.fragments <= MAX_FRAGMENTS + 4
    known = (rows, columns) if start == "unwritten" else ...
    assert_array_equal(buffer.copy(queue=ctx.device.queue).numpy()[known], expected[known])


def test_never_written_data_stays_so_through_the_host(sim):
    program = sim.program(KERNELS)
    buffer, result = sim.empty(8, np.int32), sim.empty(8, np.int32)
    program.count(buffer, 0, global_size=4)
    assert np.isnan(buffer.numpy().view(np.float32)[4:]).all()
    sim.release_all()
    program.twice(result, buffer, global_size=4).wait()
    with finds("uninitialized-read"):
        program.twice(result, buffer, global_size=8).wait()
    buffer[4:] = buffer.numpy()[:4]
    program.twice(result, buffer, global_size=8).wait()


def test_a_closed_context_keeps_its_stats_but_no_data(backend):
    with simgpu.Context(backend) as ctx:
        buffer, add = ctx.array(ints(4)), ctx.program(KERNELS).add
        event = add(buffer, 1, global_size=4)
    assert (ctx.stats.launches, ctx.stats.frees, ctx.findings, event.done) == (1, 1, [], True)
    touches = [buffer.numpy, buffer.copy, lambda: ctx.zeros(1), lambda: buffer.fill(0)]
    for touch in [*touches, lambda: add(buffer, 1, global_size=4)]:
        with pytest.raises(simgpu.ArgumentError, match="closed"):
            touch()


def test_a_copy_on_the_host_keeps_what_was_never_written(sim):
    add, buffer = sim.program(KERNELS).add, sim.empty(8, np.int32)
    sim.program(KERNELS).count(buffer, 0, global_size=4)
    sim.release_all()
    add(buffer.copy(), 1, global_size=4).wait()
    with finds("uninitialized-read"):
        add(buffer.copy(), 1, global_size=5).wait()


def test_a_member_that_equals_the_poison_counts_as_written(sim):
    records = sim.empty(256, np.dtype([("flag", "u1"), ("x", "i4")], align=True))
    with records.host() as array:
        array["flag"], array["x"] = np.arange(256), 1
    struct, sums = "typedef struct { uchar flag; int x; } S;", sim.empty(256, np.int32)
    sim.elementwise("int *o, const S *a", "o[i] = a[i].flag + a[i].x", preamble=struct)(
        sums, records
    )
    assert_array_equal(sums.numpy(), ints(256) + 1)


def test_another_queue_waits_for_the_write_back_of_a_packed_argument(ctx):
    two = ctx.elementwise("int *a, int *b", "a[i] = 1; b[i] = 2")
    flat = ctx.zeros((2, 1024), np.int32).reshape(-1)
    two(flat[1:5], flat[512:1536])
    assert flat[1:4].copy(queue=ctx.device.new_queue()).numpy().tolist() == [1, 1, 1]


def test_a_buffer_compares_its_values_with_numbers_and_arrays(ctx):
    flags = ctx.array(ints(3))
    ctx.elementwise("int *f", "f[i] += 1")(flags)
    assert flags[0] == 1 and not flags[0] != 1 and np.int32(2) == flags[1]  # noqa: SIM202
    assert (flags == [1, 0, 3]).tolist() == [True, False, True]
    assert (np.array([1, 0, 3]) != flags).tolist() == [False, True, False]
    with pytest.raises(simgpu.ArgumentError, match="compare"):
        assert flags == [1, 2]


def test_buffers_compare_with_each_other_by_identity(sim):
    one, other = sim.zeros(2), sim.zeros(2)
    assert one == one and one != other and one != None  # noqa: E711
    assert {one: 1, other: 2}[other] == 2 and [one, other].index(other) == 1
