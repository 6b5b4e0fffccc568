import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simgpu
from tests.helpers import KERNELS, download, ints


@pytest.mark.parametrize(
    ("what", "nth", "added"), [("copy", 1, 0), ("launch", 2, 1), ("copy", 2, 2)]
)
def test_a_failure_takes_its_dependants_along_and_validity_reverts(sim, what, nth, added):
    add, buffer = sim.program(KERNELS).add, sim.array(ints(4))
    sim.inject(what, nth)
    add(buffer, 1, global_size=4)
    add(buffer, 1, global_size=4)
    with pytest.raises(simgpu.BackendError, match=f"injected {what}"):
        buffer.numpy()
    assert (buffer.host_dirty, buffer.device_dirty) == (added == 0, added > 0)
    assert_array_equal(buffer.numpy(), ints(4) + added)
    add(buffer, 10, global_size=4)
    assert_array_equal(buffer.numpy(), ints(4) + added + 10)


def test_only_a_wait_that_covers_the_failure_raises_and_only_once(sim):
    other = sim.device.new_queue()
    with sim.device.alloc(16) as memory, sim.device.alloc(16) as spare:
        sim.device.queue.fill(memory, np.int32(7))
        sim.inject("copy")
        event = sim.device.queue.copy(memory, ints(4))
        other.copy(spare, ints(4)).wait()
        with pytest.raises(simgpu.BackendError):
            sim.finish()
        event.wait()
        assert download(sim.device.queue, memory).tolist() == [7] * 4


def test_a_failed_eviction_keeps_the_data():
    with simgpu.Context("sim", memory_limit=16) as ctx:
        add, first, second = ctx.program(KERNELS).add, ctx.array(ints(4)), ctx.array(ints(4))
        add(first, 1, global_size=4)
        ctx.inject("copy")
        with pytest.raises(simgpu.BackendError):
            add(second, 2, global_size=4)
        add(second, 2, global_size=4)
        assert (first.numpy()[0], second.numpy()[0]) == (1, 2)


def test_a_failed_allocation_is_retried_if_there_is_something_to_free(sim):
    sim.inject("alloc", times=2)
    for _ in range(2):
        with pytest.raises(simgpu.OutOfMemoryError):
            sim.zeros(4).to(sim.device)
    sim.zeros(4).to(sim.device)
    sim.inject("alloc")
    assert sim.zeros(400).to(sim.device).has_device_allocation
    assert sim.stats.frees == 1


def test_after_a_lost_device_what_others_hold_stays_readable():
    with simgpu.Context("sim", profile="quad") as ctx:
        add = ctx.program(KERNELS).add
        buffer = ctx.array(ints(3, 4))
        add(buffer, 1, global_size=12)
        buffer[0].to("host")
        buffer[1].to(ctx.devices[1])
        ctx.inject("device")
        with pytest.raises(simgpu.BackendError, match="device 0 is lost"):
            add(buffer, 1, global_size=12).wait()
        assert_array_equal(buffer[:2].numpy(), ints(2, 4) + 1)
        for doomed in (buffer.numpy, lambda: add(buffer[0], 1, global_size=4)):
            with pytest.raises(simgpu.BackendError, match="lost"):
                doomed()
        buffer[2] = 0
        add(buffer, 1, global_size=12, queue=ctx.devices[1].queue)
        assert buffer.numpy()[:, 0].tolist() == [2, 6, 1]


def test_a_real_driver_refuses_injection_by_name():
    with simgpu.Context("opencl") as ctx, pytest.raises(simgpu.UnsupportedError, match="sim"):
        ctx.inject("copy")
