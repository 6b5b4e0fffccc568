"""Rules of OpenCL that drivers do not enforce. A breach warns, at the user's line."""

import threading
import warnings

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

import simgpu
from tests.compat.inside.helpers import RGBA_FLOAT, download, ints, mf, upload
from tests.compat.inside.plugin import SOURCE

pytestmark = pytest.mark.simulator


def reads_write_only(ctx, queue, prg, fixed):
    prg.twice(queue, (8,), None, upload(ctx, ints(8), 0 if fixed else mf.WRITE_ONLY))  # here


def one_array_in_two_buffers(ctx, queue, prg, fixed):
    host = ints(16)
    first, second = (
        cl.Buffer(ctx, mf.USE_HOST_PTR, hostbuf=part) for part in (host[: 9 - fixed], host[8:])
    )
    download(queue, first)
    cl.enqueue_copy(queue, ints(8), second)  # here


def parent_beside_its_sub_buffer(ctx, queue, prg, fixed):
    buf, other = upload(ctx, ints(512)), cl.CommandQueue(ctx)
    prg.twice(queue, (8,), None, buf[:1024] if fixed else buf)
    prg.twice(other, (8,), None, buf[1024:])  # here
    other.finish()


def parent_and_sub_buffer_in_one_launch(ctx, queue, prg, fixed):
    buf = upload(ctx, ints(512))
    prg.add(queue, (8,), None, buf[1024:], buf[:1024] if fixed else buf, np.int32(1))  # here


def written_after_its_unmap(ctx, queue, prg, fixed):
    buf = upload(ctx, ints(8))
    array, _ = cl.enqueue_map_buffer(queue, buf, cl.map_flags.WRITE, 0, 8, np.int32)
    array[0] = 5
    array.base.release().wait()  # here
    array[0] = 5 if fixed else 6
    download(queue, buf)


def map_for_reading_is_written(ctx, queue, prg, fixed):
    buf, flags = upload(ctx, ints(8)), cl.map_flags.WRITE if fixed else cl.map_flags.READ
    array, _ = cl.enqueue_map_buffer(queue, buf, flags, 0, 8, np.int32)  # here
    array[0] = 5
    array.base.release()


def one_image_as_source_and_target(ctx, queue, prg, fixed):
    pixels = np.ones((2, 2, 4), np.float32)
    source, target = (
        cl.create_image(ctx, mf.COPY_HOST_PTR, RGBA_FLOAT, (2, 2), hostbuf=pixels) for _ in "ab"
    )
    sampler = cl.Sampler(ctx, False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST)
    prg.shift(queue, (1, 1), None, source, target if fixed else source, sampler)  # here


def float_for_an_int(ctx, queue, prg, fixed):
    buf, one = upload(ctx, ints(8)), np.uint32(1) if fixed else np.float32(1)
    prg.add(queue, (8,), None, buf, buf, one)  # here


def one_kernel_in_two_threads(ctx, queue, prg, fixed):
    mine, theirs, twice = upload(ctx, ints(8)), upload(ctx, ints(8)), prg.twice
    twice.set_args(mine)
    thread = threading.Thread(target=(prg.twice if fixed else twice).set_args, args=[theirs])
    thread.start()
    thread.join()
    cl.enqueue_nd_range_kernel(queue, twice, (8,), None)  # here


def more_constants_than_the_device_has(ctx, queue, prg, fixed):
    count = ctx.devices[0].max_constant_args + (not fixed)
    params = ", ".join(f"__constant int *c{number}" for number in range(count))
    many = cl.Program(ctx, f"__kernel void many({params}) {{}}").build().many
    many(queue, (1,), None, *[upload(ctx, ints(1))] * count)  # here


def polls_with_no_flush(ctx, queue, prg, fixed):
    event = prg.twice(queue, (8,), None, upload(ctx, ints(8)))
    if fixed:
        queue.flush()
    while event.command_execution_status != cl.command_execution_status.COMPLETE:  # here
        pass


def floats_for_a_pointer_to_int(ctx, queue, prg, fixed):
    array = cl_array.to_device(queue, np.zeros(8, np.uint32 if fixed else np.float32))
    prg.twice(queue, (8,), None, array.data)  # here


ALWAYS = [
    reads_write_only,
    one_array_in_two_buffers,
    parent_beside_its_sub_buffer,
    parent_and_sub_buffer_in_one_launch,
    written_after_its_unmap,
    map_for_reading_is_written,
    one_image_as_source_and_target,
    float_for_an_int,
    one_kernel_in_two_threads,
    more_constants_than_the_device_has,
]
ON_REQUEST = {polls_with_no_flush: "flush", floats_for_a_pointer_to_int: "types"}


def warnings_of(program, fixed):
    ctx = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(ctx)
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", simgpu.HazardWarning)
        program(ctx, queue, cl.Program(ctx, SOURCE).build(), fixed)
        queue.finish()
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("program", [*ALWAYS, *ON_REQUEST])
def test_a_breach_warns_and_its_twin_is_silent(program, monkeypatch):
    if program in ON_REQUEST:
        assert not warnings_of(program, fixed=False)
        monkeypatch.setenv("SIMGPU_CHECKS", ON_REQUEST[program])
    assert not warnings_of(program, fixed=True)
    (text,) = warnings_of(program, fixed=False)
    assert text.startswith("api-misuse: ")
    assert "# here" in text


def test_running_out_of_memory_names_the_holders(ctx):
    size, held = ctx.devices[0].max_mem_alloc_size, []
    with pytest.raises(cl.MemoryError, match=r"bytes are held by \d+ made at .*held\.append"):
        while True:
            held.append(cl.Buffer(ctx, mf.READ_WRITE, size))
    held.clear()
