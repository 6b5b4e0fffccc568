"""Shared virtual memory, and the other host calls of OpenCL 3.0."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_array_equal
from pyopencl.tools import SVMAllocator, SVMPool

import simgpu
from tests.compat.inside.helpers import ints
from tests.compat.inside.plugin import SOURCE

pytestmark = pytest.mark.pocl


@pytest.fixture(scope="module")
def ctx():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIMGPU_PROFILE", "modern")
        return cl.Context(cl.get_platforms()[0].get_devices()[:1])


@pytest.fixture(scope="module")
def twice(ctx):
    return cl.Program(ctx, SOURCE).build().twice


def filled(ctx, queue, values):
    shared = cl.SVM(cl.csvm_empty_like(ctx, values))
    with shared.map_rw(queue) as array:
        array[:] = values
    return shared


def test_a_kernel_takes_a_pointer_into_the_middle(ctx, queue, twice):
    shared = filled(ctx, queue, ints(8))
    twice(queue, (3,), None, cl.SVM(shared.mem[4:]))
    with shared.map_ro(queue) as array:
        assert array.tolist() == [0, 1, 2, 3, 8, 10, 12, 7]


def test_fills_copies_and_buffers_reach_the_same_memory(ctx, queue, twice):
    opaque = cl.SVMAllocation(ctx, 32, 128, cl.svm_mem_flags.READ_WRITE, queue)
    cl.enqueue_svm_memfill(queue, opaque, np.int32(3))
    cl.enqueue_copy(queue, opaque, ints(2), byte_count=8)
    twice(queue, (8,), None, opaque.as_buffer(ctx))
    cl.enqueue_copy(queue, result := ints(8), opaque)
    assert result.tolist() == [0, 2, 6, 6, 6, 6, 6, 6]
    assert opaque.svm_ptr % 128 == 0
    opaque.release()
    with pytest.raises(cl.LogicError):
        opaque.release()


def test_a_kernel_follows_pointers_that_the_host_stored(ctx, queue):
    source = """__kernel void k(__global ulong *cell, __global int *data) {
        __global int *target = (__global int *) cell[0];
        target[1] = -1;
        cell[0] = (ulong) (data + 7);
    }"""
    data = filled(ctx, queue, ints(8))
    cell = filled(ctx, queue, np.array([data.svm_ptr + 8], np.uint64))
    cl.Program(ctx, source).build().k(queue, (1,), None, cell, data)
    with data.map_ro(queue) as numbers, cell.map_ro(queue) as pointer:
        assert (numbers[3], pointer[0]) == (-1, data.svm_ptr + 28)


def test_a_pool_hands_a_block_to_another_queue_in_order(ctx, queue):
    pool, other = SVMPool(SVMAllocator(ctx, queue=queue)), cl.CommandQueue(ctx)
    first = cl_array.arange(queue, 100, dtype=np.int32, allocator=pool)
    address = first.data.svm_ptr
    first.data.bind_to_queue(other)
    first.with_queue(other).fill(1)
    del first
    second = cl_array.to_device(queue, ints(100), allocator=pool)
    assert (second.data.svm_ptr, pool.active_blocks, pool.held_blocks) == (address, 1, 0)
    assert_array_equal((second * 2).get(), 2 * ints(100))


@pytest.mark.simulator
def test_each_program_has_variables_of_its_own(ctx, queue):
    source = "__global int n = 5; __kernel void next(__global int *out) { *out = n++; }"
    first, second = (cl.Program(ctx, source).build("-cl-std=CL3.0") for _ in range(2))
    out, seen = cl_array.empty(queue, 1, np.int32), []
    for program in (first, first, second):
        cl.Kernel(program, "next")(queue, (1,), None, out.data)
        seen.append(out.get()[0])
    assert seen == [5, 6, 5]


@pytest.mark.simulator
@pytest.mark.parametrize(("attribute", "size"), [("", 32), ("intel_reqd_sub_group_size(8)", 8)])
def test_the_host_is_told_the_sub_groups_that_the_kernel_sees(ctx, queue, attribute, size):
    source = f"""__kernel __attribute__(({attribute})) void k(__global int *out) {{
        if (!get_global_id(0)) out[0] = get_max_sub_group_size(), out[1] = get_num_sub_groups();
    }}"""
    kernel = cl.Program(ctx, source).build("-cl-std=CL3.0").k
    kernel(queue, (40,), (40,), (out := cl_array.empty(queue, 2, np.int32)).data)
    info = cl.kernel_sub_group_info
    queries = (info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE, info.SUB_GROUP_COUNT_FOR_NDRANGE)
    told = [kernel.get_sub_group_info(ctx.devices[0], query, (40,)) for query in queries]
    assert told == out.get().tolist() == [size, -(-40 // size)]


def dropped_under_a_launch(ctx, queue, twice, fixed):
    memory = SVMAllocator(ctx, queue=queue if fixed else None)(32)
    cl.enqueue_copy(queue, memory, ints(8))
    twice(queue, (8,), None, memory)


def written_with_no_map(ctx, queue, twice, fixed):
    shared = filled(ctx, queue, ints(8))
    queue.finish()
    shared.mem[0] = 0 if fixed else 5
    cl.enqueue_copy(queue, ints(8), shared)


def past_what_a_pool_was_asked_for(ctx, queue, twice, fixed):
    memory = SVMPool(SVMAllocator(ctx, queue=queue))(4 * 65)
    cl.enqueue_copy(queue, memory, ints(65))
    twice(queue, (66 - fixed,), None, memory)


def pool_block_is_taken_as_written(ctx, queue, twice, fixed):
    pool = SVMPool(SVMAllocator(ctx, queue=queue))
    cl_array.zeros(queue, 8, np.int32, allocator=pool)
    array = (cl_array.zeros if fixed else cl_array.empty)(queue, 8, np.int32, allocator=pool)
    twice(queue, (8,), None, array.data)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("program", "kind", "advice"),
    [
        (dropped_under_a_launch, "use-after-free", "queue="),
        (written_with_no_map, "unmapped-write", "map_rw"),
        (past_what_a_pool_was_asked_for, "out-of-bounds", "guard"),
        (pool_block_is_taken_as_written, "uninitialized-read", "fill"),
    ],
)
def test_a_mistake_is_raised_and_its_twin_is_silent(ctx, queue, twice, program, kind, advice):
    program(ctx, queue, twice, fixed=True)
    queue.finish()
    with pytest.raises(simgpu.HazardError) as caught:
        program(ctx, queue, twice, fixed=False)
        queue.finish()
    assert caught.value.finding.kind == kind
    assert advice in caught.value.finding.fix
