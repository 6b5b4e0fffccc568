"""An exception at any moment loses nothing.

Each scenario is run again and again, and interrupted one moment later each time. It yields what to
interrupt, and then checks the context: an operation has happened whole or not at all, and only a
kernel's outputs may say that they are gone.
"""

import contextlib
import gc
import itertools
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simgpu
from tests.helpers import KERNELS, Interrupt, download, interrupt, ints

# A moment inside a finaliser or a weak reference's callback only prints the exception.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
STRIDE = int(os.environ.get("INTERRUPT_STRIDE", "7"))
"""With 1, every moment is tried, which takes some minutes."""
BOTH = """__kernel void both(__global int *a, __global int *b) {
    a[get_global_id(0)] += 1;
    b[get_global_id(0)] = -1;
}"""


def outcome(buffers, *choices, may_be_lost=False):
    """Assert that the buffers hold one of the choices, on the host and on the device alike."""
    try:
        seen = [buffer.numpy() for buffer in buffers]
        on_device = [buffer.copy().numpy() for buffer in buffers]
    except simgpu.BackendError as error:
        assert may_be_lost and ("interrupted" in str(error) or "cut short" in str(error))
        return
    assert any(all(map(np.array_equal, seen, choice)) for choice in choices), seen
    assert all(map(np.array_equal, seen, on_device))


def upload_launch_and_read(ctx, program):
    done, result, source = ctx.empty(8, np.int32), ctx.full(8, 5, np.int32), ctx.array(ints(8))
    program.count(done, 3, global_size=8).wait()
    yield lambda: (program.twice(result, source, global_size=8), done.numpy())
    outcome([done, source], [ints(8) + 3, ints(8)])
    outcome([result], [np.full(8, 5)], [2 * ints(8)], may_be_lost=True)
    program.twice(result, source, global_size=8)
    outcome([result], [2 * ints(8)])


def two_outputs_of_which_one_is_packed(ctx, program):
    first, second = ctx.array(ints(4)), ctx.array(ints(4, 2))
    program.add(first, 1, global_size=4)
    queue = ctx.device.new_queue(out_of_order=True)
    yield lambda: program.both(first, simgpu.out(second[:, 0]), global_size=4, queue=queue)
    after = np.where([True, False], -1, ints(4, 2))
    outcome([first, second], [ints(4) + 1, ints(4, 2)], [ints(4) + 2, after], may_be_lost=True)


def a_chain_of_stages_on_the_fast_path(ctx, program):
    stages = [ctx.array(ints(8))]

    def advance():
        stage = ctx.empty(8, np.int32)
        program.twice(stage, stages[-1], global_size=8)
        stages[:] = stages[-1], stage

    for _ in range(4):
        advance()
    ctx.finish()
    yield advance
    other = ctx.empty(8, np.int32)
    other.fill(-1, queue=ctx.device.new_queue())
    outcome(stages, [8 * ints(8), 16 * ints(8)], [16 * ints(8), 32 * ints(8)])


def an_update_on_the_fast_path(ctx, program):
    buffer = ctx.array(ints(8))
    for _ in range(3):
        program.add(buffer, 1, global_size=8)
        buffer.numpy()
    yield lambda: program.add(buffer, 1, global_size=8)
    outcome([buffer], [ints(8) + 3], [ints(8) + 4])


def half_on_each_side(ctx, program):
    buffer = ctx.array(ints(2, 32))
    program.add(buffer[0], 100, global_size=32)
    ctx.finish()
    return buffer, ints(2, 32) + np.array([[100], [0]])


def fill(ctx, program):
    buffer, before = half_on_each_side(ctx, program)
    queue = ctx.device.new_queue(out_of_order=True)
    yield lambda: (buffer.fill(7, queue=queue), ctx.finish())
    outcome([buffer], [before], [np.full((2, 32), 7)])


def overlapping_assignment(ctx, program):
    buffer, before = half_on_each_side(ctx, program)
    yield lambda: buffer.__setitem__(..., buffer[::-1])
    outcome([buffer], [before], [before[::-1]])


def host_assignment(ctx, program):
    buffer, before = half_on_each_side(ctx, program)
    yield lambda: buffer.__setitem__(..., 9)
    outcome([buffer], [before], [np.full((2, 32), 9)])


def host_block(ctx, program):
    buffer, before = half_on_each_side(ctx, program)

    def update():
        with buffer.host("rw") as array:
            array += 1

    yield update
    program.add(buffer, 10, global_size=64)
    outcome([buffer], [before + 10], [before + 11])


def overwriting_host_block(ctx, program):
    buffer = ctx.empty(8, np.int32)
    program.count(buffer, 0, global_size=8).wait()

    def overwrite():
        with buffer.host("w") as array:
            array[...] = 4

    yield overwrite
    program.add(buffer, 10, global_size=8)
    outcome([buffer], [ints(8) + 10], [np.full(8, 14)])


def eviction(ctx, program):
    buffers = [ctx.empty(512, np.int32) for _ in range(3)]
    for base, buffer in enumerate(buffers):
        program.count(buffer, base, global_size=512)
    ctx.finish()
    yield lambda: (buffers[0].to(ctx.devices[-1]), buffers[0].to(ctx.device), ctx.release_all())
    outcome(buffers, [ints(512) + base for base in range(3)])


def wrapped_array(ctx, program):
    buffer = ctx.wrap(ints(8))
    program.add(buffer, 1, global_size=8).wait()
    yield buffer.numpy
    program.add(buffer, 1, global_size=8)
    outcome([buffer], [ints(8) + 2])


def fft_in_place(ctx, program):
    signal = np.array([1, 0, 0, 0], np.complex64)
    buffer = ctx.array(signal)
    simgpu.fft.fft(other := ctx.array(signal), out=other).numpy()  # which makes the plan
    yield lambda: simgpu.fft.fft(buffer, out=buffer).numpy()
    outcome([buffer], [signal], [np.ones(4)])


def explicit_commands(ctx, program):
    queue, result = ctx.device.queue, np.zeros(4, np.int32)
    with ctx.device.alloc(16) as memory:
        queue.copy(memory, ints(4)).wait()

        def commands():
            with queue.map(memory, "rw", np.int32) as array:
                array += 1
            queue.copy(result, memory).wait()

        yield commands
        ctx.finish()
        now = download(ctx.device.new_queue(), memory).tolist()
        assert now in ([0, 1, 2, 3], [1, 2, 3, 4]) and result.tolist() in (now, [0] * 4)


def allocating_and_freeing(ctx, program):
    held = [ctx.device.alloc(64)]
    ctx.device.queue.fill(held[0], np.int32(1))
    yield lambda: (held[0].free(), held.append(ctx.device.alloc(64)))
    for memory in held:
        if "freed" not in repr(memory):
            memory.free()


SCENARIOS = [
    upload_launch_and_read,
    two_outputs_of_which_one_is_packed,
    a_chain_of_stages_on_the_fast_path,
    an_update_on_the_fast_path,
    fill,
    overlapping_assignment,
    host_assignment,
    host_block,
    overwriting_host_block,
    eviction,
    wrapped_array,
    fft_in_place,
    explicit_commands,
    allocating_and_freeing,
]


def sweep(scenario, backend, error, first, stride, **options):
    with simgpu.Context(backend, profile="islands", memory_limit=4200, **options) as ctx:
        program = ctx.program(KERNELS + BOTH)
        for moment in itertools.count(first, stride):
            steps = scenario(ctx, program)
            struck = interrupt(next(steps), moment, error)
            try:
                next(steps, None)
                if ctx.live():
                    gc.collect()
                assert (ctx.findings, ctx.live(), ctx.stats.live_bytes) == ([], [], 0)
            except BaseException as failure:
                failure.add_note(f"interrupted at moment {moment}")
                raise
            if not struck:
                break
    assert moment > first and ctx.stats.allocations == ctx.stats.frees


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_ctrl_c_at_any_moment_loses_nothing(scenario, backend):
    stride = STRIDE if backend == "sim" or STRIDE == 1 else 4 * STRIDE + 1
    sweep(scenario, backend, Interrupt, 1, stride)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_running_out_of_host_memory_under_a_trace_loses_nothing(scenario):
    stride = 1 if STRIDE == 1 else 4 * STRIDE + 1
    sweep(scenario, "sim", MemoryError, 1 + stride // 2, stride, trace=True)


def test_an_interrupted_close_can_be_repeated():
    for moment in itertools.count(1, STRIDE):
        ctx, array = simgpu.Context("sim"), ints(4)
        buffer = ctx.wrap(array)
        buffer.fill(7)
        struck = interrupt(ctx.close, moment)
        ctx.close()
        assert array.tolist() == [7] * 4 and not ctx.findings
        if not struck:
            break


def test_the_hosts_memory_error_is_a_simgpu_error_and_the_copy_stays_pending(sim, monkeypatch):
    buffer = sim.array(ints(4)).to(sim.device)
    with monkeypatch.context() as patch, pytest.raises(simgpu.OutOfMemoryError, match="host"):
        patch.setattr("simgpu.sim.memory.transfer", lambda *_: np.empty(1 << 60, np.uint8))
        sim.finish()
    sim.program(KERNELS).add(buffer, 1, global_size=4)
    assert_array_equal(buffer.numpy(), ints(4) + 1)


# What a kernel leaves when it is stopped halfway


@contextlib.contextmanager
def kernels_are_interrupted():
    def stop(self, launch):
        raise Interrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupt):
        patch.setattr(simgpu.lanes.CompiledKernel, "run", stop)
        yield


def is_incomplete():
    return pytest.raises(simgpu.BackendError, match=r"incomplete.*`count`.*was interrupted")


@pytest.fixture(params=["sim", "check"])
def stopped(request):
    """A context, its program, and a buffer whose first row an interrupted kernel was writing."""
    with simgpu.Context(request.param) as ctx:
        program, buffer = ctx.program(KERNELS), ctx.array(ints(2, 4))
        with kernels_are_interrupted():
            program.count(buffer[0], 0, global_size=4).wait()
        yield ctx, program, buffer
        assert ctx.findings == []


def test_each_read_of_its_output_says_so_and_the_rest_is_readable(stopped):
    ctx, _, buffer = stopped
    for _ in range(2):
        for read in (
            buffer.numpy,
            lambda: buffer.copy().numpy(),
            buffer[0, 1:2].host("r").__enter__,
        ):
            with is_incomplete():
                read()
        ctx.release_all()
    assert buffer[1].numpy().tolist() == [4, 5, 6, 7]


def test_a_kernel_that_computes_with_it_fails_and_one_that_copies_it_passes_it_on(stopped):
    ctx, program, buffer = stopped
    doubled, picked, spared = (ctx.zeros(n, np.int32) for n in (4, 1, 1))
    with is_incomplete():
        program.twice(doubled, buffer[0], global_size=4).wait()
    program.pick(picked, buffer, 2, global_size=1)
    program.pick(spared, buffer, 6, global_size=1)
    for lost in (doubled, picked):
        with is_incomplete():
            lost.numpy()
    assert spared.numpy().tolist() == [6]


def test_writing_it_anew_in_any_way_ends_the_loss(stopped):
    _, program, buffer = stopped
    buffer[0, 0] = 10
    buffer[0, 1:2].fill(11)
    buffer[0, 2:3] = buffer[1, :1]
    with is_incomplete():
        buffer.numpy()
    program.count(buffer[0, 3:], 13, global_size=1)
    assert buffer.numpy()[0].tolist() == [10, 11, 4, 13]


def test_explicit_memory_says_so_when_it_is_downloaded_or_mapped(sim):
    queue = sim.device.queue
    with sim.device.alloc(16) as memory:
        with kernels_are_interrupted():
            sim.program(KERNELS).count(memory, 0, global_size=4).wait()
        with is_incomplete():
            download(queue, memory)
        with is_incomplete(), queue.map(memory, "r"):
            pass
        with queue.map(memory, "w", np.int32) as array:
            array[:] = 3
        assert download(queue, memory).tolist() == [3] * 4
