"""Plans are cached, bounded, counted in the budget, and evicted first."""

import threading

import numpy as np
import pytest

import simgpu
from simgpu.fft import plans as fftplans
from tests.fft.cases import assert_close, reference, values

N = 64
NBYTES = 8 * N
"""Of a signal, and of the twiddle factors in its plan."""


@pytest.fixture
def planned(monkeypatch):
    """The length of each plan that is made."""
    lengths, make = [], fftplans.Plans._make

    def spy(self, key):
        lengths.append(key[1].shape[-1])
        return make(self, key)

    monkeypatch.setattr(fftplans.Plans, "_make", spy)
    return lengths


def signal(ctx, length=N):
    return ctx.array(values(length, np.complex64))


def test_one_plan_serves_both_directions_every_norm_and_every_queue(sim, planned):
    data = signal(sim)
    simgpu.fft.fft(data)
    simgpu.fft.ifft(data, norm="ortho", queue=sim.device.new_queue())
    simgpu.fft.fftn(data.reshape(1, N, 1))
    assert planned == [N] and sim.stats.launches == 3


def test_the_least_recently_used_plan_makes_way(sim, planned):
    for length in range(2, 3 + fftplans.MAX_PLANS):
        simgpu.fft.fft(signal(sim, 2))
        simgpu.fft.fft(signal(sim, length))
    planned.clear()
    for length in (2, 4, 3):
        simgpu.fft.fft(signal(sim, length))
    assert planned == [3]


@pytest.mark.parametrize("backend", ["sim", "opencl"])
def test_plans_count_in_the_budget_and_go_before_any_buffer(backend, planned):
    with simgpu.Context(backend, memory_limit=3 * NBYTES) as ctx:
        data = signal(ctx)
        spectrum = simgpu.fft.fft(data)
        assert (ctx.stats.live_bytes, ctx.stats.peak_bytes) == (2 * NBYTES, 3 * NBYTES)
        with ctx.device.alloc(NBYTES):
            assert data.has_device_allocation and spectrum.device_dirty
        assert_close(simgpu.fft.ifft(spectrum, out=data).numpy(), values(N, np.complex64))
        assert planned == [N, N] and ctx.stats.peak_bytes == 3 * NBYTES


def test_a_failed_allocation_evicts_a_plan(sim, planned):
    data = signal(sim)
    spectrum = simgpu.fft.fft(data)
    sim.inject("alloc")
    sim.device.alloc(12345).free()
    assert spectrum.device_dirty
    simgpu.fft.fft(data)
    assert planned == [N, N]


def test_the_plan_in_use_is_not_evicted_to_make_room_for_its_own_buffers():
    with simgpu.Context("sim", memory_limit=3 * NBYTES - 1) as ctx:
        with pytest.raises(simgpu.OutOfMemoryError):
            simgpu.fft.fft(signal(ctx))
        data = signal(ctx)
        assert_close(simgpu.fft.fft(data, out=data).numpy(), reference("fft", signal(ctx).numpy()))


def test_release_all_drops_the_plans(sim, planned):
    simgpu.fft.fft(signal(sim))
    sim.release_all()
    simgpu.fft.fft(signal(sim))
    assert planned == [N, N]


@pytest.mark.parametrize("backend", ["sim", "opencl"])
def test_threads_and_queues_share_a_plan_and_its_scratch_memory(backend, planned):
    length = (
        300_007  # VkFFT needs scratch for it; and given all of a CPU's local memory, it crashes
    )
    inputs = [values(length, np.complex64, seed) for seed in range(3)]
    results = {}
    with simgpu.Context(backend) as ctx:
        buffers = [ctx.array(data).to(ctx.device) for data in inputs]

        def work(index):
            results[index] = simgpu.fft.fft(buffers[index], queue=ctx.device.new_queue())

        threads = [threading.Thread(target=work, args=(index,)) for index in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        for index, data in enumerate(inputs):
            assert_close(results[index].numpy(), reference("fft", data))
    assert planned == [length]
