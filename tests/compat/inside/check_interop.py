"""`simgpu.interop` under the stand-in."""

import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_array_equal

import simgpu
from simgpu.interop import as_pyopencl, context_from, from_pyopencl
from tests.compat.inside.helpers import ints
from tests.compat.inside.plugin import SOURCE

pytestmark = pytest.mark.simulator


def test_an_array_of_pyopencl_is_shared_in_order(queue):
    array = cl_array.to_device(cl.CommandQueue(queue.context), ints(64))
    with context_from(queue) as ours:
        buffer = from_pyopencl(ours, array)
        array += 1
        ours.program(SOURCE).twice(buffer, global_size=64)
        assert_array_equal(buffer.numpy(), 2 * (ints(64) + 1))
    assert_array_equal(array.get(), 2 * (ints(64) + 1))


def test_a_lent_buffer_is_checked():
    with simgpu.Context("sim") as ours:
        buffer, expected = ours.array(ints(4)), ints(4)
        with as_pyopencl(buffer, "rw") as array:
            array *= 3
        assert_array_equal(buffer.numpy(), 3 * expected)
        with pytest.raises(simgpu.HazardError, match="use-after-free"):
            array += 1
            ours.finish()
        with pytest.raises(simgpu.HazardError, match="const-write"):
            with as_pyopencl(buffer, "r") as array:
                array += 1
            ours.finish()
