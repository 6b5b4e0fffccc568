"""Arrays that the user can reach: wrapped ones, those kept past a block, and `use_host`."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simgpu
from tests.helpers import KERNELS, finds, here, ints, kinds


def test_closing_writes_results_back_to_wrapped_arrays(backend, tmp_path):
    plain, columns = ints(4), np.asfortranarray(ints(2, 3))
    mapped = np.memmap(tmp_path / "file", np.int32, "w+", shape=4)
    with simgpu.Context(backend) as ctx:
        add, kept = ctx.program(KERNELS).add, [ctx.wrap(plain), ctx.wrap(columns)[1]]
        add(kept[0], 10, global_size=4)
        add(kept[1], 10, global_size=3)
        add(ctx.wrap(mapped), 7, global_size=4)
    assert plain.tolist() == [10, 11, 12, 13] and mapped.tolist() == [7] * 4
    assert columns.tolist() == [[0, 1, 2], [13, 14, 15]]


@pytest.mark.parametrize("ending", ["close", "release_all", "pressure"])
def test_the_result_of_a_dropped_buffer_still_reaches_its_array(backend, ending):
    whole = ints(2, 4)
    with simgpu.Context(backend, memory_limit=64) as ctx:
        ctx.program(KERNELS).add(ctx.wrap(whole[1]), 10, global_size=4)
        ctx.finish()
        (getattr(ctx, ending, None) or (lambda: ctx.device.alloc(64).free()))()
        assert whole.tolist() == [[0, 1, 2, 3], [14, 15, 16, 17]]


def test_an_array_that_was_reused_after_its_buffer_was_dropped_is_left_alone(ctx):
    changed, wrapped_again, add = ints(4), ints(4), ctx.program(KERNELS).add
    for array in (changed, wrapped_again):
        add(ctx.wrap(array), 10, global_size=4).wait()
    changed[:] = -1
    assert_array_equal(ctx.wrap(wrapped_again).numpy(), ints(4))
    ctx.close()
    assert changed.tolist() == [-1] * 4 and wrapped_again.tolist() == [0, 1, 2, 3]


def test_a_dropped_buffer_holds_no_memory_once_its_array_is_gone(ctx):
    ctx.program(KERNELS).add(ctx.wrap(array := ints(4)), 10, global_size=4).wait()
    assert len(ctx.live()) == 1
    del array
    gc.collect()
    assert ctx.live() == []
    ctx.close()
    assert ctx.stats.bytes_to_host == 0


def test_a_failed_launch_is_not_written_back_and_stops_no_other_result():
    failed, fine = ints(4), ints(4)
    ctx = simgpu.Context("sim")
    add, buffers = ctx.program(KERNELS).add, [ctx.wrap(failed), ctx.wrap(fine)]
    add(buffers[1], 10, global_size=4)
    ctx.inject("launch")
    add(buffers[0], 10, global_size=4)
    with pytest.raises(simgpu.BackendError, match="injected"):
        ctx.close()
    assert (failed[0], fine[0]) == (0, 10)


def launch(ctx, buffer):
    ctx.program(KERNELS).add(buffer, 7, global_size=buffer.size)


def open_again(ctx, buffer):
    with buffer.host("rw"):
        pass


@pytest.mark.parametrize("use", [launch, open_again, lambda _, buffer: buffer.numpy()])
@pytest.mark.parametrize("dropped", [False, True])
def test_a_write_through_an_array_kept_past_its_block_is_found(sim, use, dropped):
    buffer = sim.zeros((2, 4), np.int32)
    with buffer.host() as array:
        array[:], row, opened = 1, array[1], here(-1)
    launch(sim, buffer)
    buffer.numpy()
    row[0] = 100
    if dropped:
        del array, row
    with finds("unmapped-write") as caught:
        use(sim, buffer)
        sim.finish()
    assert caught.value.finding.other_site.lineno == opened


def test_an_array_that_is_kept_but_written_only_in_blocks_is_silent(sim):
    buffer, kept = sim.zeros((4, 4), np.int32), []
    for view in (buffer[0], buffer[::2, 1], buffer):
        with view.host() as array:
            array += 1
            buffer.numpy()
        kept.append(array)
        launch(sim, buffer)
        buffer[1] = buffer[0]
        buffer.numpy()
    sim.release_all()
    assert kinds(sim) == [] and kept[2][3, 3] == 22


@pytest.mark.parametrize(("floats_off", "found"), [(1, ["misaligned-access"]), (4, [])])
def test_a_use_host_array_is_only_as_aligned_as_it_really_is(floats_off, found):
    raw = np.ones(64, np.float32)
    array = raw[-raw.ctypes.data % 16 // 4 + floats_off :][:16]
    source = "kernel void k(global float4 *p) { p[get_global_id(0)] *= 2; }"
    with simgpu.Context("sim", on_finding="collect") as ctx, ctx.device.use_host(array) as memory:
        ctx.program(source).k(memory, global_size=4)
        ctx.elementwise("float *p", "p[i] += i")(memory)
        with ctx.device.queue.map(memory, "r", np.float32) as values:
            assert found or values.tolist() == list(range(2, 18))
    assert kinds(ctx) == found
