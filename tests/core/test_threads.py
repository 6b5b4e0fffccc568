import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import simgpu
from simgpu.core.handle import record_of
from tests.helpers import KERNELS, ints

SPIN = """__kernel void spin(__global uint *p, uint turns) {
    uint x = get_global_id(0);
    for (uint n = 0; n < turns; n++) x = x * 1664525 + 1013904223;
    p[get_global_id(0)] = x;
}"""


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("frequent_switches")
def test_threads_that_share_a_kernel_each_have_their_own_arguments(ctx):
    add = ctx.program(KERNELS).add

    def work(step):
        buffer, queue = ctx.zeros(64, np.int32), ctx.device.new_queue() if step % 2 else None
        for _ in range(100):
            add(buffer, step, global_size=64, queue=queue)
        return set(buffer.numpy())

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(1, 5))) == [{100}, {200}, {300}, {400}]


def test_a_finaliser_inside_a_locked_section_only_queues_its_free(ctx):
    cycle = [ctx.zeros(4).to(ctx.device)]
    cycle.append(cycle)
    del cycle
    with record_of(ctx).stream.lock:
        gc.collect()
        assert len(record_of(ctx).allocator.live()) == 1
    assert ctx.live() == []


def test_other_threads_go_on_while_one_waits(ctx, monkeypatch):
    backend, waiting, go_on = record_of(ctx).stream.backend, threading.Event(), threading.Event()
    real_wait = backend.wait

    def slow_wait(events):
        if not waiting.is_set():
            waiting.set()
            assert go_on.wait(30)
        real_wait(events)

    monkeypatch.setattr(backend, "wait", slow_wait)
    monkeypatch.setattr(
        backend, "finished", lambda event: go_on.is_set() and not real_wait([event])
    )
    buffer = ctx.empty(4, np.int32)
    buffer.fill(1)
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(buffer.numpy)
        assert waiting.wait(30)
        ctx.program(KERNELS).add(ctx.array(ints(4)), 1, global_size=4)
        go_on.set()
        assert result.result().tolist() == [1] * 4


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
def test_ctrl_c_in_a_simulated_kernel_leaves_the_context_usable():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with simgpu.Context("sim", step_limit=2**40) as ctx:
        partial, other = ctx.zeros(64, np.uint32), ctx.array(ints(4))
        event = ctx.program(SPIN).spin(partial, 2**32 - 1, global_size=64)
        ctx.program(KERNELS).add(other, 1, global_size=4)
        try:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                event.wait()
        finally:
            signal.signal(signal.SIGALRM, previous)
        assert other.numpy().tolist() == [1, 2, 3, 4]
        for use in (partial.numpy, event.wait):
            with pytest.raises(simgpu.BackendError, match=r"`spin`.*was interrupted"):
                use()


def test_a_read_is_not_torn_by_a_download_of_another_thread(ctx, monkeypatch):
    add, buffer = ctx.program(KERNELS).add, ctx.zeros(8, np.int32)
    rival = threading.Thread(target=lambda: (add(buffer, 1, global_size=8), buffer.numpy()))

    def copy_in_two_halves(result, source):
        result[:4] = source[:4]
        if rival.ident is None:
            rival.start()
            rival.join(0.3)
        result[4:] = source[4:]

    add(buffer, 1, global_size=8).wait()
    monkeypatch.setattr("simgpu.core.managed.host_access.copy_array", copy_in_two_halves)
    assert buffer.numpy().tolist() == [1] * 8
    rival.join()


def test_a_read_ends_though_every_wait_lets_another_launch_in(sim, monkeypatch):
    add, buffer = sim.program(KERNELS).add, sim.zeros(8, np.int32)
    backend = record_of(sim).stream.backend
    wait = backend.wait
    monkeypatch.setattr(backend, "wait", lambda e: (wait(e), add(buffer, 1, global_size=8)))
    add(buffer, 1, global_size=8)
    assert buffer.numpy().tolist() == [1] * 8
