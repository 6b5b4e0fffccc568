import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simgpu
from simgpu.core.alloc.device import size_class
from tests.helpers import KERNELS, finds, here, ints, moves


def test_size_classes_waste_at_most_an_eighth():
    for nbytes in [*range(1, 3000), *(2**n + 1 for n in range(40))]:
        assert nbytes <= size_class(nbytes) <= 1.125 * nbytes


def test_a_warm_loop_allocates_nothing(ctx):
    twice, current = ctx.program(KERNELS).twice, ctx.array(ints(250))
    for _ in range(10):
        result = ctx.empty(250, np.int32)
        twice(result, current, global_size=250)
        current = result
    assert_array_equal(current.numpy(), ints(250) * 1024)
    stats = ctx.stats
    assert (stats.allocations, stats.pool_hits, stats.frees) == (2, 9, 0)
    assert (stats.live_bytes, stats.cached_bytes, stats.peak_bytes) == (1000, 1024, 2048)
    ctx.pool.enabled = False
    del current, result
    assert (ctx.stats.frees, ctx.stats.cached_bytes, ctx.stats.live_bytes) == (2, 0, 0)


def test_a_warm_loop_of_lazy_inputs_and_reads_moves_only_its_results(ctx):
    twice, other = ctx.program(KERNELS).twice, ctx.device.new_queue()
    for value in range(4):
        source, result = ctx.full((4, 8), value, np.int32), ctx.empty((4, 8), np.int32)
        with moves(ctx, to_host=128):
            twice(result, source, global_size=32)
            assert (result.T.numpy() == 2 * value).all()
            assert (result.numpy() == 2 * source.numpy()).all()
        assert not (result.device_dirty or source.device_dirty)
        twice(result, result, global_size=32)
        assert (source.copy(queue=other).numpy() * 4 == result.numpy()).all()
        ctx.finish()


def test_idle_memory_is_bounded(sim):
    share = sim.device.limits.global_memory // 20
    blocks = [sim.device.alloc(share) for _ in range(10)]
    for block in blocks:
        block.free()
    assert 0 < sim.stats.cached_bytes <= sim.device.limits.global_memory // 8


def test_a_recycled_block_is_never_written_and_has_its_requested_size(sim):
    program = sim.program(KERNELS)
    sim.empty(256, np.int32).fill(0)
    with finds("uninitialized-read"):
        program.add(sim.empty(250, np.int32), 1, global_size=250).wait()
    with sim.device.alloc(1000) as memory, finds("out-of-bounds"):
        program.ones(memory, global_size=251).wait()
    assert sim.stats.allocations == 1


@pytest.mark.parametrize("seed", range(4))
def test_another_queue_waits_for_the_last_reader_of_a_pooled_block(backend, seed):
    with simgpu.Context(backend, seed=seed) as ctx:
        program, first, second = ctx.program(KERNELS), ctx.device.queue, ctx.device.new_queue()
        source, result = ctx.array(ints(4096)), ctx.empty(2048, np.int32)
        program.twice(result, source[2048:], global_size=2048, queue=first)
        del source
        usurper = ctx.empty(4096, np.int32)
        usurper.fill(-1, queue=second)
        assert ctx.stats.pool_hits == 1
        assert (usurper.numpy() == -1).all()
        assert_array_equal(result.numpy(), 2 * ints(4096)[2048:])


def test_many_buffers_three_times_the_limit(backend):
    with simgpu.Context(backend, memory_limit=16000) as ctx:
        add, buffers = ctx.program(KERNELS).add, [ctx.full(1000, n, np.int32) for n in range(12)]
        for buffer in buffers * 3:
            add(buffer, 100, global_size=1000)
        assert [set(buffer.numpy()) for buffer in buffers] == [{300 + n} for n in range(12)]
        assert ctx.stats.peak_bytes <= 16000


def test_one_buffer_three_times_the_limit_in_overlapping_bands(backend):
    with simgpu.Context(backend, memory_limit=8192) as ctx:
        add, buffer, expected = ctx.program(KERNELS).add, ctx.array(ints(96, 64)), ints(96, 64)
        for row in [*range(0, 88, 8)] * 2:
            add(buffer[row : row + 16], 1, global_size=1024)
            expected[row : row + 16] += 1
        assert_array_equal(buffer.copy().numpy(), expected)
        buffer.fill(4)
        assert (buffer.numpy() == 4).all()
        assert ctx.stats.peak_bytes <= 8192


def test_the_least_recently_used_goes_first(backend):
    with simgpu.Context(backend, memory_limit=3072) as ctx:
        add, buffers = ctx.program(KERNELS).add, [ctx.zeros(256, np.int32) for _ in range(4)]
        with moves(ctx, to_host=1024):
            for index in (0, 1, 2, 0, 3):
                add(buffers[index], 1, global_size=256)
        assert [buffer.has_device_allocation for buffer in buffers] == [True, False, True, True]


def test_rounding_up_never_makes_a_command_fail(backend):
    with simgpu.Context(backend, memory_limit=3000) as ctx:
        a, b, c = (ctx.array(ints(250)) for _ in range(3))
        ctx.elementwise("int *a, const int *b, const int *c", "a[i] += b[i] + c[i]")(a, b, c)
        assert_array_equal(a.numpy(), 3 * ints(250))


def test_out_of_memory_names_the_holders_and_loses_nothing(backend):
    with simgpu.Context(backend, memory_limit=4096) as ctx:
        add, small = ctx.program(KERNELS).add, ctx.array(ints(16))
        add(small, 1, global_size=16)
        hog, line = ctx.device.alloc(3072), here()
        large = ctx.array(ints(512))
        with pytest.raises(simgpu.OutOfMemoryError) as caught:
            add(large, 1, global_size=512)
        for part in ("request of 2048", "limit 4096", "in use 3072", "cached 0", f".py:{line}"):
            assert part in str(caught.value)
        hog.free()
        add(large, 1, global_size=512)
        assert_array_equal(large.numpy()[:16], small.numpy())


def test_a_span_that_grows_into_its_blocks_slack_is_allocated_anew(backend):
    with simgpu.Context(backend, memory_limit=10000) as ctx:
        add, buffer = ctx.program(KERNELS).add, ctx.array(ints(1024))
        add(buffer[:1000], 1, global_size=1000)
        add(buffer, 1, global_size=1024)
        assert_array_equal(buffer.numpy(), ints(1024) + 1 + (ints(1024) < 1000))


def test_a_view_moves_alone_where_its_storage_does_not_fit(backend):
    with simgpu.Context(backend, memory_limit=4000) as ctx, ctx.device.alloc(3500), moves(ctx, 16):
        ctx.array(ints(250))[:4].to(ctx.device)
