import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from numpy.testing import assert_array_equal

import simgpu
from simgpu.interop import as_pyopencl, context_from, from_pyopencl
from simgpu_opencl.devices import select
from tests.helpers import KERNELS, ints, moves


@pytest.fixture(scope="module")
def queue():
    return cl.CommandQueue(cl.Context(select("")[:1]))


@pytest.fixture
def ctx(queue):
    with context_from(queue) as context:
        yield context


@pytest.mark.parametrize("start", [0, 3])
def test_a_shared_array_sees_both_sides_writes_in_order(ctx, queue, start):
    other = cl.CommandQueue(queue.context)
    whole = cla.to_device(other, ints(4096))
    array, expected = whole[start:], ints(4096)
    buffer, add = from_pyopencl(ctx, array), ctx.program(KERNELS).add
    with moves(ctx):
        for _ in range(3):
            array *= 2
            add(buffer, 1, global_size=buffer.size, queue=ctx.device.new_queue())
            expected[start:] = 2 * expected[start:] + 1
    assert_array_equal(buffer.numpy(), expected[start:])
    array += 5
    expected[start:] += 5
    assert_array_equal(buffer.numpy(), expected[start:])
    buffer[1:3] = expected[start + 1 : start + 3] = -1
    ctx.release_all()
    ctx.close()
    assert_array_equal(whole.get(), expected)
    assert ctx.stats.allocations == ctx.stats.frees


def test_a_transposed_array_keeps_its_order(ctx, queue):
    assert_array_equal(from_pyopencl(ctx, cla.to_device(queue, ints(3, 4)).T).numpy(), ints(3, 4).T)


def test_a_lent_view_is_the_buffers_own_memory(ctx):
    buffer, expected = ctx.array(ints(4, 128)), ints(4, 128) + 1
    ctx.program(KERNELS).add(buffer, 1, global_size=512, queue=ctx.device.new_queue())
    with moves(ctx), as_pyopencl(buffer[1:3], "rw") as array:
        assert (array.shape, array.offset) == ((2, 128), 0)
        array *= 3
        with pytest.raises(simgpu.ArgumentError, match="leave"):
            buffer.numpy()
    expected[1:3] *= 3
    assert_array_equal(buffer.numpy(), expected)
    with as_pyopencl(buffer.T, "r") as array:
        assert_array_equal(array.get(), expected.T)
    assert not buffer.device_dirty
    assert ctx.stats.bytes_packed == 0


def test_what_cannot_be_shared_is_refused(ctx, queue):
    array = cla.to_device(queue, ints(8))
    with pytest.raises(simgpu.ArgumentError, match="gaps"):
        from_pyopencl(ctx, array[::2])
    with pytest.raises(simgpu.ArgumentError, match="Array"):
        from_pyopencl(ctx, np.zeros(1))
    with (
        simgpu.Context("opencl") as other,
        pytest.raises(simgpu.ArgumentError, match="context_from"),
    ):
        from_pyopencl(other, array)
    with simgpu.Context("sim") as sim, pytest.raises(simgpu.UnsupportedError, match="sim"):
        from_pyopencl(sim, array)


def test_an_abandoned_write_block_loses_no_host_data(ctx):
    buffer = ctx.array(ints(16))
    with pytest.raises(KeyError), as_pyopencl(buffer, "w"):
        raise KeyError
    assert_array_equal(buffer.numpy(), ints(16))
