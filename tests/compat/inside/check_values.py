"""Correct programs give the values that NumPy gives, and no finding."""

import threading

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyopencl import clrandom
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.tools import ImmediateAllocator, MemoryPool

from tests.compat.inside.helpers import RGBA_FLOAT, download, ints, mf, upload
from tests.compat.inside.plugin import SOURCE

COMPLETE = cl.command_execution_status.COMPLETE


def test_copy_host_ptr_takes_a_snapshot(ctx, queue):
    host = ints(8)
    buf = upload(ctx, host)
    host[:] = -1
    assert_array_equal(download(queue, buf), ints(8))


def test_any_contiguous_object_goes_up_in_memory_order(ctx, queue):
    fortran = np.asfortranarray(ints(6).reshape(2, 3))
    assert download(queue, upload(ctx, fortran)).tolist() == [0, 3, 1, 4, 2, 5]
    assert download(queue, upload(ctx, np.int32(7))).tolist() == [7]
    back = bytearray(4)
    cl.enqueue_copy(queue, back, upload(ctx, b"abcd"))
    assert back == b"abcd"


def test_offsets_and_the_smaller_size(ctx, queue):
    small, large = upload(ctx, ints(2) + 50), upload(ctx, ints(8))
    cl.enqueue_copy(queue, large, small)
    cl.enqueue_copy(queue, large, small, byte_count=4, src_offset=4, dst_offset=12)
    cl.enqueue_copy(queue, large, np.int32([-1]), dst_offset=16)
    cl.enqueue_fill_buffer(queue, large, np.int32(9), 24, 8)
    part = np.empty(7, np.int32)
    cl.enqueue_copy(queue, part, large, src_offset=4)
    assert part.tolist() == [51, 2, 51, -1, 5, 9, 9]


@pytest.mark.parametrize("seed", range(10))
def test_rect_copies_are_numpy_slices(ctx, queue, seed):
    rng = np.random.default_rng(seed)
    region = rng.integers(1, 5, 3)
    arrays = [rng.integers(0, 255, region + rng.integers(1, 4, 3), np.uint8) for _ in range(4)]
    origins = [rng.integers(0, np.array(array.shape) - region + 1) for array in arrays]
    boxes = [tuple(map(slice, origin, origin + region)) for origin in origins]
    at = [tuple(origin[::-1].tolist()) for origin in origins]
    pitches = [array.strides[1::-1] for array in arrays]
    source, first, second, result = arrays[0], *(upload(ctx, a) for a in arrays[1:3]), arrays[3]
    expected = result.copy()
    expected[boxes[3]] = source[boxes[0]]

    def host_side(host, device):
        origins = {"host_origin": at[host], "buffer_origin": at[device]}
        return origins | {"host_pitches": pitches[host], "buffer_pitches": pitches[device]}

    size = {"region": tuple(region[::-1].tolist())}
    between = {"src_origin": at[1], "dst_origin": at[2]}
    between |= {"src_pitches": pitches[1], "dst_pitches": pitches[2]}
    cl.enqueue_copy(queue, first, source, **host_side(0, 1), **size)
    cl.enqueue_copy(queue, second, first, **between, **size)
    cl.enqueue_copy(queue, result, second, **host_side(3, 2), **size)
    assert_array_equal(result, expected)


def test_interleaved_rects_of_one_buffer_do_not_overlap(ctx, queue):
    buf = upload(ctx, ints(8))
    pitches = {"src_pitches": (16,), "dst_pitches": (16,)}
    cl.enqueue_copy(queue, buf, buf, src_origin=(0, 0), dst_origin=(8, 0), region=(8, 2), **pitches)
    assert download(queue, buf).tolist() == [0, 1, 0, 1, 4, 5, 4, 5]


def test_a_sub_buffer_shares_and_outlives_its_parent(ctx, queue, prg):
    parent = upload(ctx, ints(512))
    part = parent[1024:1040]
    prg.twice(queue, (4,), None, part)
    assert download(queue, parent)[255:261].tolist() == [255, 512, 514, 516, 518, 260]
    assert (part.offset, part.size, part.associated_memobject) == (1024, 16, parent)
    parent.release()
    assert download(queue, part).tolist() == [512, 514, 516, 518]


def test_releasing_waits_for_pending_commands(ctx, queue, prg):
    out, source = cl.Buffer(ctx, mf.WRITE_ONLY, 32), upload(ctx, ints(8))
    prg.add(queue, (8,), None, out, source, np.int32(1))
    source.release()
    assert_array_equal(download(queue, out), ints(8) + 1)


@pytest.mark.parametrize(
    "flags", [mf.COPY_HOST_PTR, mf.COPY_HOST_PTR | mf.ALLOC_HOST_PTR, mf.USE_HOST_PTR]
)
def test_maps_carry_data_both_ways(ctx, queue, prg, flags):
    buf = cl.Buffer(ctx, mf.READ_WRITE | flags, hostbuf=ints(8))
    array, _ = cl.enqueue_map_buffer(queue, buf, cl.map_flags.WRITE, 8, (2, 2), np.int32, "F")
    assert array.tolist() == [[2, 4], [3, 5]]
    assert buf.map_count == 1
    array[0, 1] = 40
    del array
    prg.twice(queue, (8,), None, buf)
    array, event = cl.enqueue_map_buffer(
        queue, buf, cl.map_flags.READ, 0, 8, np.int32, is_blocking=False
    )
    event.wait()
    with array.base:
        assert array.tolist() == [0, 2, 4, 6, 80, 10, 12, 14]


def test_a_mapped_buffer_is_pinned_staging_memory(ctx, queue, prg):
    pinned = cl.Buffer(ctx, mf.READ_WRITE | mf.ALLOC_HOST_PTR, 32)
    staging, _ = cl.enqueue_map_buffer(queue, pinned, cl.map_flags.WRITE, 0, 8, np.int32)
    staging[:] = ints(8)
    buf = cl.Buffer(ctx, mf.READ_WRITE, 32)
    events = [cl.enqueue_copy(queue, buf, staging, is_blocking=False)]
    prg.twice(queue, (8,), None, buf)
    events.append(cl.enqueue_copy(queue, staging, buf, is_blocking=False))
    cl.wait_for_events(events)
    assert_array_equal(staging, 2 * ints(8))


def test_a_map_keeps_a_padded_dtype(ctx, queue):
    dtype = np.dtype([("a", "u1"), ("b", "f8")], align=True)
    buf = upload(ctx, np.array([(1, 2.5)], dtype))
    array, _ = cl.enqueue_map_buffer(queue, buf, cl.map_flags.READ, 0, (1,), dtype)
    assert (array.dtype, array.tolist()) == (dtype, [(1, 2.5)])


def test_reading_into_the_lent_array_brings_it_up_to_date(ctx, queue, prg):
    host = ints(8)
    buf = cl.Buffer(ctx, mf.READ_WRITE | mf.USE_HOST_PTR, hostbuf=host)
    for _ in range(2):
        prg.twice(queue, (8,), None, buf)
        cl.enqueue_copy(queue, host, buf)
    assert_array_equal(host, 4 * ints(8))
    assert buf.hostbuf is host
    assert buf.get_host_array(8, np.int32).base is buf


def test_dropping_the_event_of_a_copy_waits_for_it(ctx, queue):
    buf, host = cl.Buffer(ctx, mf.READ_WRITE, 32), ints(8)
    cl.enqueue_copy(queue, buf, host, is_blocking=False)
    host[:] = 0
    cl.enqueue_copy(queue, host, buf, is_blocking=False)
    assert_array_equal(host, ints(8))


def test_offsets_and_sizes_in_groups(ctx, queue, prg):
    out = cl.Buffer(ctx, mf.WRITE_ONLY, 4 * 12)
    prg.ids(queue, (2, 2), (3, 1), out, global_offset=(1, 5), g_times_l=True)
    y, x = np.mgrid[5:7, 3:9]
    assert_array_equal(download(queue, out), (1000 * y + 10 * x + x // 3 - 1).ravel())


def test_arguments_persist_but_each_launch_has_its_own(ctx, queue, prg):
    add, buf = prg.add, upload(ctx, ints(4))
    add.set_args(buf, buf, np.int32(1))
    cl.enqueue_nd_range_kernel(queue, add, (4,), None)
    add.set_arg(2, np.int32(10))
    cl.enqueue_nd_range_kernel(queue, add, (2,), None)
    assert download(queue, buf).tolist() == [11, 12, 3, 4]


def test_local_memory_null_pointers_and_declared_scalars(ctx, queue, prg):
    buf, out = upload(ctx, ints(8)), cl.Buffer(ctx, mf.WRITE_ONLY, 48)
    prg.reverse(queue, (8,), (4,), buf, cl.LocalMemory(16))
    prg.is_null(queue, (1,), None, buf, None)
    assert download(queue, buf).tolist() == [1, 2, 1, 0, 7, 6, 5, 4]
    scalars = prg.scalars
    scalars.set_scalar_arg_dtypes([None, np.int8, np.uint16, np.int64, np.float32, np.complex64])
    scalars(queue, (1,), None, out, -3, np.uint8(4), -(2**40), 7, 1.5 + 2j)
    assert download(queue, out, np.float64).tolist() == [-3, 4, -(2**40), 7, 1.5, 2]


def test_a_float_too_large_for_its_type_is_infinite(ctx, queue, prg):
    scalars, out = prg.scalars, cl.Buffer(ctx, mf.WRITE_ONLY, 48)
    scalars.set_scalar_arg_dtypes([None, np.int8, np.uint16, np.int64, np.float32, np.complex64])
    scalars(queue, (1,), None, out, 0, 0, 0, -1e300, 0j)
    assert download(queue, out, np.float64)[3] == -np.inf


def test_events_markers_and_barriers_order_an_out_of_order_queue(ctx, prg):
    queue = cl.CommandQueue(ctx, None, cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    buf, twice = upload(ctx, ints(8)), prg.twice
    first = twice(queue, (8,), None, buf)
    prg.add(queue, (8,), None, buf, buf, np.int32(1), wait_for=[first])
    twice(queue, (8,), None, buf, wait_for=[cl.enqueue_marker(queue)])
    cl.enqueue_barrier(queue)
    assert_array_equal(download(queue, buf), 4 * ints(8) + 2)


def test_a_user_event_holds_a_command_back(ctx, queue, prg):
    gate, buf = cl.UserEvent(ctx), upload(ctx, ints(4))
    event = prg.twice(queue, (4,), None, buf, wait_for=[gate])
    assert all(event.command_execution_status > COMPLETE for _ in range(10))
    threading.Timer(0.02, gate.set_status, [COMPLETE]).start()
    assert_array_equal(download(queue, buf), 2 * ints(4))
    assert (event.command_type, event.command_queue) == (cl.command_type.NDRANGE_KERNEL, queue)


def test_polling_ends_and_counts_as_a_wait(ctx, queue):
    host = np.empty(8, np.int32)
    event = cl.enqueue_copy(queue, host, upload(ctx, ints(8)), is_blocking=False)
    queue.flush()
    while event.command_execution_status != COMPLETE:
        pass
    assert_array_equal(host, ints(8))


@pytest.mark.parametrize("waits", [True, False])
def test_a_callback_comes_whether_or_not_the_program_waits(ctx, queue, prg, waits):
    called = threading.Event()
    event = prg.twice(queue, (4,), None, upload(ctx, ints(4)))
    event.set_callback(COMPLETE, lambda status: status == COMPLETE and called.set())
    (queue.finish if waits else queue.flush)()
    assert called.wait(30)


def test_profiled_commands_follow_one_another(ctx, prg):
    queue = cl.CommandQueue(ctx, properties=cl.command_queue_properties.PROFILING_ENABLE)
    buf, twice = upload(ctx, ints(4096)), prg.twice
    first, second = (twice(queue, (4096,), None, buf) for _ in range(2))
    second.wait()
    assert first.profile.queued <= first.profile.start < first.profile.end <= second.profile.start


def test_threads_share_a_context(ctx, prg):
    results, kernels = {}, [prg.add for _ in range(4)]

    def work(k):
        queue, buf = cl.CommandQueue(ctx), upload(ctx, ints(16))
        for _ in range(20):
            kernels[k](queue, (16,), None, buf, buf, np.int32(k))
            results[k] = download(queue, buf)

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_array_equal([results[k] for k in range(4)], ints(16) + 20 * np.arange(4)[:, None])


def test_a_kernel_samples_one_image_and_writes_another(ctx, queue, prg):
    padded = np.random.default_rng(0).random((3, 7, 4), np.float32)
    flags = mf.READ_ONLY | mf.COPY_HOST_PTR
    src = cl.create_image(ctx, flags, RGBA_FLOAT, (5, 3), padded.strides[:1], padded)
    dst = cl.create_image(ctx, mf.WRITE_ONLY, RGBA_FLOAT, (5, 3))
    sampler = cl.Sampler(ctx, False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST)
    prg.shift(queue, (5, 3), None, src, dst, sampler)
    result = np.empty((3, 5, 4), np.float32)
    cl.enqueue_copy(queue, result, dst, origin=(0, 0), region=(5, 3))
    assert_array_equal(result, padded[:, [1, 2, 3, 4, 4]])
    assert (dst.shape, dst.element_size, dst.depth, dst.format) == ((5, 3), 16, 0, RGBA_FLOAT)


def test_parts_of_a_volume_are_filled_copied_and_mapped(ctx, queue, prg):
    model = np.random.default_rng(1).random((3, 4, 5, 4), np.float32)
    image, other = (cl.image_from_array(ctx, array, 4) for array in (model, 0 * model))
    cl.enqueue_fill_image(queue, image, np.float32([1, 2, 3, 4]), (1, 2, 0), (2, 1, 2))
    model[0:2, 2, 1:3] = [1, 2, 3, 4]
    cl.enqueue_copy(
        queue, other, image, src_origin=(1, 1, 1), dest_origin=(0, 0, 0), region=(2, 2, 2)
    )
    buf = cl.Buffer(ctx, mf.READ_WRITE, 16 * 9)
    cl.enqueue_copy(queue, buf, other, offset=16, origin=(0, 0, 0), region=(2, 2, 2))
    cl.enqueue_copy(queue, image, buf, offset=16, origin=(3, 0, 0), region=(2, 2, 2))
    model[0:2, 0:2, 3:5] = model[1:3, 1:3, 1:3].copy()
    result = np.empty_like(model)
    cl.enqueue_copy(queue, result, image, origin=(0, 0, 0), region=(5, 4, 3))
    assert_array_equal(result, model)
    prg.layer(queue, (3,), None, buf, image)
    assert_array_equal(download(queue, buf, np.float32)[:3], model[:, 2, 1, 0])
    row, *_ = cl.enqueue_map_image(
        queue, image, cl.map_flags.READ, (1, 3, 2), (4, 1, 1), (4, 4), np.float32
    )
    assert_array_equal(row, model[2, 3, 1:])


def test_a_fill_colour_is_converted_to_the_format(ctx, queue):
    bgra = cl.ImageFormat(cl.channel_order.BGRA, cl.channel_type.UNORM_INT8)
    image, result = cl.create_image(ctx, mf.READ_WRITE, bgra, (2, 1)), np.empty((2, 4), np.uint8)
    cl.enqueue_fill_image(queue, image, np.float32([1, 0.2, -1, 2]), (0, 0), (2, 1))
    cl.enqueue_copy(queue, result, image, origin=(0, 0), region=(2, 1))
    assert result.tolist() == [[0, 51, 255, 255]] * 2


def test_a_program_is_rebuilt_from_its_binary(ctx, queue, prg):
    again, buf = cl.Program(ctx, ctx.devices, prg.binaries).build(), upload(ctx, ints(4))
    again.twice(queue, (4,), None, buf)
    assert_array_equal(download(queue, buf), 2 * ints(4))


@pytest.mark.pocl
def test_linked_units_keep_their_own_macros(ctx, queue):
    header = cl.Program(ctx, "int scaled(int x);")
    helper = cl.Program(ctx, "#define OWN 1\nint scaled(int x) { return K * x; }").compile("-D K=3")
    source = """#include "lib/scaled.h"
    #ifndef OWN
    __kernel void run(__global int *a) { a[0] = scaled(a[1]) + K; }
    #endif"""
    main = cl.Program(ctx, source).compile("-DK=100", headers=[("lib/scaled.h", header)])
    buf = upload(ctx, ints(2))
    cl.link_program(ctx, [helper, main]).run(queue, (1,), None, buf)
    assert download(queue, buf)[0] == 103


def test_programs_and_kernels_describe_themselves(ctx, prg):
    device, add, info = ctx.devices[0], prg.add, cl.kernel_arg_info
    assert prg.source == SOURCE
    assert prg.num_kernels == len(prg.all_kernels()) == SOURCE.count("__kernel")
    assert (add.function_name, add.num_args, add.context, add.program) == ("add", 3, ctx, prg)
    queries = (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.TYPE_QUALIFIER)
    assert [add.get_arg_info(1, query) for query in queries] == [
        "a",
        "int*",
        cl.kernel_arg_address_qualifier.GLOBAL,
        cl.kernel_arg_type_qualifier.CONST,
    ]
    required = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
    assert prg.fours.get_work_group_info(required, device) == [4, 1, 1]
    assert cl.Kernel.from_int_ptr(add.int_ptr) == add


def test_a_pool_rounds_up_and_reissues(queue):
    pool = MemoryPool(ImmediateAllocator(queue))
    sizes = (1, 17, 33, 1000, 5 << 20)
    assert [pool.alloc_size(pool.bin_number(n)) for n in sizes] == [1, 17, 33, 1023, 5505023]
    block = pool.allocate(1000)
    assert (block.size, pool.active_bytes, pool.managed_bytes) == (1023, 1000, 1023)
    del block
    assert (pool.held_blocks, pool.active_blocks) == (1, 0)
    block = pool(1001)
    assert (pool.held_blocks, pool.active_blocks, pool.managed_bytes) == (0, 1, 1023)
    pool.stop_holding()
    block.release()
    assert (pool.held_blocks, pool.managed_bytes) == (0, 0)


def test_arrays_reductions_and_random_numbers(ctx, queue):
    pool = MemoryPool(ImmediateAllocator(queue))
    host = np.linspace(0, 1, 1000, dtype=np.float32)
    x = cl_array.to_device(queue, host, allocator=pool)
    for _ in range(3):  # each turn drops a block that pending kernels still use
        x = x + x
    assert_allclose(cl_array.sum(x[10:]).get(), 8 * host[10:].sum(), rtol=1e-5)
    ElementwiseKernel(ctx, "float *x, float k", "x[i] = k - i")(x, 2)
    assert_array_equal(x.get(), 2 - np.arange(1000))
    random = clrandom.PhiloxGenerator(ctx, seed=1).uniform(queue, 4000, np.float32)
    assert_allclose(np.quantile(random.get(), [0.25, 0.75]), [0.25, 0.75], atol=0.03)
