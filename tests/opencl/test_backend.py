"""What is particular to a real driver."""

import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import simgpu
from simgpu.core.handle import record_of
from simgpu.core.stream.commands import Command
from simgpu.core.stream.events import Event
from simgpu_opencl import staging
from tests.helpers import KERNELS, download, ints


@pytest.fixture
def ctx():
    with simgpu.Context("opencl") as context:
        yield context


def python(code, **env):
    command = [sys.executable, "-W", "ignore", "-c", code]
    done = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=120
    )
    return done.stdout + done.stderr


def test_nothing_waits_while_the_queue_is_held_up(ctx):
    program, queue = ctx.program(KERNELS), ctx.device.queue
    gate = cl.UserEvent(record_of(ctx).stream.backend.context)
    held_up = Event(record_of(ctx).stream, Command(gate, record_of(queue), 0))
    rescue = threading.Timer(60, gate.set_status, [cl.command_execution_status.COMPLETE])
    rescue.start()
    with ctx.device.alloc(16) as memory:
        first = queue.fill(memory, np.int32(0), after=[held_up])
        queue.copy(memory, ints(2, 4)[1])  # both the array and the event are dropped at once
        buffer = ctx.array(ints(4, 4))
        program.add(buffer.T, 1, global_size=16)
        program.twice(ctx.empty(4, np.int32), memory, global_size=4)
        buffer.to("host")
        assert not first.done
        rescue.cancel()
        gate.set_status(cl.command_execution_status.COMPLETE)
        assert download(queue, memory).tolist() == [4, 5, 6, 7]
    assert_array_equal(buffer.numpy(), ints(4, 4) + 1)


def test_every_event_has_a_duration_however_it_was_kept(ctx):
    increment, events = ctx.elementwise("int *a", "a[i] += 1"), []
    buffers = [ctx.zeros(4, np.int32) for _ in range(40)]
    for buffer in buffers:
        increment(buffer)
    events.extend(map(increment, buffers))
    assert all(event.duration > 0 for event in events)


@pytest.mark.parametrize("timing", [True, False])
def test_only_a_context_that_times_commands_pays_for_profiling(timing):
    with simgpu.Context("opencl", timing=timing) as ctx:
        for queue in (ctx.device.queue, ctx.device.new_queue(out_of_order=True)):
            properties = record_of(queue).handle.queue.properties
            assert bool(properties & cl.command_queue_properties.PROFILING_ENABLE) == timing


def test_a_hundred_thousand_fills_leave_no_events_behind(ctx):
    buffer, sizes = ctx.empty(16), []
    for _ in range(2):
        for _ in range(50_000):
            buffer.fill(1)
        gc.collect()
        sizes.append(sys.getallocatedblocks())
    assert sizes[1] - sizes[0] < 500
    assert (buffer.numpy() == 1).all()


def test_many_overlapping_views_of_one_buffer_are_passed_and_released(ctx):
    step = ctx.device.limits.alignment // 4
    add, buffer = ctx.program(KERNELS).add, ctx.zeros(300 * step, np.int32)
    ctx.pool.enabled = False
    for row in range(300):
        add(buffer[row * step :], 1, global_size=step)
    assert (buffer.numpy() == 1).all()
    del buffer
    assert ctx.stats.frees == 1


def test_source_that_only_the_driver_understands_runs(ctx):
    program = ctx.program("""
        typedef int word;
        __kernel void k(__global word *p, word n) { *p = ({ __typeof__(n) m = n; m + 1; }); }
    """)
    result = ctx.empty(1, np.int32)
    program.k(result, np.int32(41), global_size=1)
    assert result.numpy()[0] == 42


def test_a_kernel_keeps_a_name_that_a_built_in_has_too(ctx):
    assert "sign" in ctx.program("__kernel void sign(__global int *p) {}")


def test_a_large_pageable_upload_is_right_in_chunks(ctx, monkeypatch):
    backend = record_of(ctx).stream.backend
    monkeypatch.setattr(staging, "CHUNK", 4096)
    monkeypatch.setattr(backend, "_is_unified", lambda _: False)
    with ctx.device.alloc(4 * 10_001) as memory:
        ctx.device.new_queue(out_of_order=True).copy(memory, ints(10_001)).wait()
        assert_array_equal(download(ctx.device.queue, memory), ints(10_001))


def test_large_arrays_and_crops_of_many_axes_arrive_whole(ctx):
    values = ints(5, 6, 7, 8, 1024)
    buffer, key = ctx.array(values), np.s_[1:4, 2:5, 1:6, 3:7, 5:900]
    ctx.elementwise("int *a", "a[i] = -a[i]")(buffer[key])
    values[key] *= -1
    assert_array_equal(buffer[key].numpy(), values[key])
    assert_array_equal(buffer.numpy(), values)


def test_selectors_choose_by_name_and_never_fall_back(ctx):
    with simgpu.Context(f"opencl:{ctx.device.name[1:8].upper()}") as named:
        assert named.device.name == ctx.device.name
    with pytest.raises(simgpu.BackendError, match="no OpenCL device matches 'abacus'"):
        simgpu.Context("opencl:abacus")
    with pytest.raises(simgpu.ArgumentError, match="did you mean 'opencl'"):
        simgpu.Context("opncl")


def test_a_missing_package_or_driver_says_what_to_install(tmp_path):
    code = "import simgpu; simgpu.Context('opencl')"
    assert "pip install pyopencl" in python(f"import sys; sys.modules['pyopencl'] = None; {code}")
    assert "apt-get install pocl" in python(
        code, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=""
    )


def test_the_simulator_imports_no_pyopencl():
    code = "import simgpu, sys; simgpu.Context('sim').program(''); print('pyopencl' in sys.modules)"
    assert python(code) == "False\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_use_after_fork_is_an_error_not_a_hang():
    output = python("""
import os, simgpu
ctx = simgpu.Context("opencl")
buffer = ctx.zeros(4)
buffer.fill(1)
if os.fork() == 0:
    uses = buffer.numpy, lambda: buffer.fill(2), lambda: ctx.array(range(10000))
    for use in (*uses, lambda: simgpu.Context("opencl")):
        try:
            use()
        except simgpu.BackendError as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
print(buffer.numpy())
""")
    assert output.count('get_context("spawn")') == 4
    assert output.endswith("[1. 1. 1. 1.]\n")


def test_a_type_that_depends_on_the_compilers_macros_is_not_guessed(ctx):
    program = ctx.program("""
        #ifdef __clang__
        typedef long word;
        #else
        typedef int word;
        #endif
        typedef float real;
        __kernel void k(__global word *p, word n, real x) {}
    """)
    with pytest.raises(simgpu.ArgumentError, match=r"word n.*NumPy scalar"):
        program.k(ctx.zeros(1, np.int64), 5, 1.0, global_size=1)
    with pytest.raises(simgpu.UnsupportedError, match="macros"):
        simgpu.dtype_of(program, "word")
    assert simgpu.dtype_of(program, "real") == np.float32


def test_an_unaligned_argument_writes_back_only_what_the_kernel_changed(ctx, monkeypatch):
    queue, strided = ctx.device.queue, record_of(ctx).stream.backend._transfers.strided
    merge = strided.merge

    def merge_after_another_write(native, home, *rest):
        cl.enqueue_fill_buffer(native, home.memory.buffer, np.int32(7), 12, 4)
        return merge(native, home, *rest)

    monkeypatch.setattr(strided, "merge", merge_after_another_write)
    with ctx.device.alloc(16) as memory:
        queue.copy(memory, ints(4))
        ctx.program(KERNELS).add(memory[4:], 10, global_size=1)
        assert download(queue, memory).tolist() == [0, 11, 2, 7]


@pytest.mark.parametrize("same_queue", [True, False])
def test_an_upload_gets_what_an_earlier_download_brings(ctx, monkeypatch, same_queue):
    """NVIDIA's driver reads a small array as its upload is enqueued, and so does this stand-in."""
    backend, enqueue_copy = record_of(ctx).stream.backend, cl.enqueue_copy

    def eager(queue, dst, src, **options):
        return enqueue_copy(queue, dst, src.copy() if type(src) is np.ndarray else src, **options)

    monkeypatch.setattr(cl, "enqueue_copy", eager)
    monkeypatch.setattr(backend, "_is_unified", lambda _: False)
    first = ctx.device.queue
    second = first if same_queue else ctx.device.new_queue(out_of_order=True)
    gate, between = cl.UserEvent(backend.context), np.zeros(4, np.int32)
    with ctx.device.alloc(16) as source, ctx.device.alloc(16) as target:
        held_up = Event(record_of(ctx).stream, Command(gate, record_of(first), 0))
        first.fill(source, np.int32(7), after=held_up)
        uploaded = second.copy(target, between, after=first.copy(between, source))
        gate.set_status(cl.command_execution_status.COMPLETE)
        uploaded.wait()
        assert download(second, target).tolist() == [7] * 4


def test_in_place_ffts_run_on_any_number_of_slices(ctx):
    step = max(ctx.device.limits.alignment // 8, 16)
    rows = ctx.array(np.ones((300, step), np.complex64))
    for row in rows:
        simgpu.fft.fft(row, out=row)
    assert_array_equal(rows.numpy(), np.fft.fft(np.ones((300, step))))


def test_a_constant_view_is_a_buffer_object_of_its_own_size(ctx, monkeypatch):
    kernel = ctx.program("kernel void k(constant float *t, global float *o) { *o = t[1]; }").k
    table, result, sizes = ctx.array(np.ones((64, 1024), np.float32)), ctx.empty(1), []
    set_arg = cl.Kernel.set_arg

    def spy(self, index, value):
        sizes.extend([value.size] * (index == 0))
        set_arg(self, index, value)

    monkeypatch.setattr(cl.Kernel, "set_arg", spy)
    for view in (table[1], table[0], table[0], ctx.full(1001, 1.0)):
        kernel(view, result, global_size=1)
        assert result.numpy() == 1
    assert sizes == [4096, 4096, 4096, 4004]


def test_helper_kernels_keep_to_their_own_group_limit(ctx, monkeypatch):
    groups, enqueue = [], cl.enqueue_nd_range_kernel
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 24)
    monkeypatch.setattr(
        cl, "enqueue_nd_range_kernel", lambda *args: groups.append(args[3]) or enqueue(*args)
    )
    buffer = ctx.array(ints(10, 10))
    buffer[:, ::2].fill(-1)
    assert_array_equal(buffer.numpy(), np.where(ints(10, 10) % 2, ints(10, 10), -1))
    assert groups == [(24,)]


def failure(code):
    return cl.RuntimeError(cl._cl._ErrorRecord("routine", code, "planted"))


def test_running_out_of_resources_on_allocation_evicts(ctx, monkeypatch):
    old, create = ctx.array(ints(4)).to(ctx.device), cl.Buffer

    def scarce(*args):
        if old.has_device_allocation:
            raise failure(cl.status_code.OUT_OF_RESOURCES)
        return create(*args)

    monkeypatch.setattr(cl, "Buffer", scarce)
    assert ctx.array(ints(64)).to(ctx.device).has_device_allocation
    assert_array_equal(old.numpy(), ints(4))


@pytest.mark.parametrize("method", ["free", "poll", "finished", "wait"])
def test_no_error_of_pyopencl_leaves_the_backend(ctx, method):
    class Broken:
        def __getattr__(self, name):
            raise failure(cl.status_code.INVALID_EVENT)

    with pytest.raises(simgpu.BackendError, match="planted"):
        getattr(record_of(ctx).stream.backend, method)([Broken()] if method == "wait" else Broken())
