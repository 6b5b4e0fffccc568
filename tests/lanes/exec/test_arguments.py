"""What a run does to the blocks of its arguments, and what it says about them."""

import gc
import weakref

import numpy as np
import pytest

from simgpu.lanes.allocation import POISON, UNWRITTEN, Allocation
from simgpu.lanes.launch import Pointer
from tests.lanes.engine import allocation_of, found, run, whole

FILL = "kernel void k(global int *out) { out[get_global_id(0)] = 7; }"
COPY = """kernel void k(global T *out, global const T *in) {
    T value = in[get_global_id(0)];
    out[get_global_id(0)] = get_global_id(0) < 1000 ? value : in[0];
}"""
both_ways = pytest.mark.parametrize("optimize", [True, False])


@pytest.mark.parametrize("count", [64, 40_000])
def test_a_block_that_is_wholly_written_has_no_shadow_array(count):
    block = Allocation.fresh(4 * count)
    assert not run(FILL, block, size=count, local=8).findings
    assert block.shadow == 0 and (block.data.view(np.int32) == 7).all()


def test_only_the_stored_bytes_become_written():
    block = Allocation.fresh(1024)
    run(FILL, Pointer(block, 260, 64), size=8)
    assert np.array_equal((block.shadow == 0).nonzero()[0], np.arange(260, 292))


@both_ways
@pytest.mark.parametrize(("type", "size"), [("char", 1), ("float", 4), ("long2", 16)])
def test_a_copy_keeps_each_byte_written_or_not(type, size, optimize):
    source, target = Allocation.fresh(64), allocation_of(np.zeros(64, np.uint8))
    source.data[5:30], source.shadow_bytes()[5:30] = 1, 0
    kernel = f"typedef {type} T;{COPY}"
    assert not run(kernel, target, source, size=64 // size, optimize=optimize).findings
    assert np.array_equal(target.shadow & UNWRITTEN, source.shadow)
    assert np.array_equal(target.data[5:30], source.data[5:30]) and target.data.all()


@both_ways
def test_a_variable_that_was_never_written_is_stored_as_poison(optimize):
    source = """kernel void k(global uint *out) {
        uint scalar, array[2];
        local uint shared[2];
        out[0] = scalar; out[1] = array[get_global_id(0)]; out[2] = shared[1];
    }"""
    block = allocation_of(np.zeros(3, np.uint32))
    assert not run(source, block, size=1, optimize=optimize).findings
    assert (block.data.view(np.uint32) == POISON).all() and np.all(block.shadow & UNWRITTEN)


@pytest.mark.parametrize(
    ("expression", "fine"),
    [
        ("word & 0xFFFF", True),
        ("(uchar)(word >> 8)", True),
        ("word << 16", True),
        ("as_uchar4(word).y + 1", True),
        ("word & 0x10000", False),
        ("(uchar)(word >> 9) + 1", False),
        ("as_uchar4(word).z + 1", False),
    ],
)
def test_the_written_bytes_of_a_word_can_be_used(expression, fine):
    block = Allocation.fresh(4)
    block.shadow_bytes()[:2] = 0
    source = f"""kernel void k(global uint *out, global const uint *in) {{
        uint word = in[0]; out[0] = {expression};
    }}"""
    outcome = run(source, np.zeros(1, np.uint32), block, size=1)
    assert found(outcome) == ([] if fine else [("uninitialized-read", 2)])


def test_what_an_output_leaves_out_is_reported_and_poisoned():
    block = allocation_of(np.ones(12, np.uint32))
    (finding,) = run(FILL, Pointer(block, 4, 40, write_only=True), size=8).findings
    assert finding.kind == "incomplete-output" and "(element 8)" in finding.summary
    assert block.data.view(np.uint32).tolist() == [1, *[7] * 8, POISON, POISON, 1]
    assert np.array_equal(block.shadow.nonzero()[0], np.arange(36, 44))


def test_an_output_may_be_read_through_another_argument_for_the_same_view():
    source = "kernel void k(global int *out, global const int *in) { out[0] = in[0] + 1; }"
    data = np.array([4], np.int32)
    block = allocation_of(data)
    assert not run(source, whole(block, write_only=True), whole(block), size=1).findings
    assert data[0] == 5 and block.shadow == 0


def test_the_gaps_of_a_strided_view_are_out_of_bounds():
    data, owned = np.zeros(8, np.int32), np.repeat(np.arange(8) % 2 == 0, 4)
    (finding,) = run(FILL, whole(allocation_of(data), owned=owned), size=8).findings
    assert (finding.kind, finding.work_item, finding.count) == ("out-of-bounds", (1,), 4)
    assert data.tolist() == [7, 0] * 4


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda block: None, "out-of-bounds"),
        (lambda block: Pointer(block, 0, 0), "out-of-bounds"),
        (lambda block: Pointer(block, 2, 16), "misaligned-access"),
        (lambda block: whole(block, read_only=True), "const-write"),
    ],
)
def test_a_bad_store_is_skipped(make, kind):
    block = allocation_of(np.zeros(8, np.int32))
    assert found(run(FILL, make(block), size=2)) == [(kind, 1)]
    assert not block.data.any()


def test_pointers_into_one_block_compare_as_on_a_device():
    source = """kernel void k(global long *out, global int *a, global int *b, global int *none) {
        out[0] = b - a; out[1] = a + 2 == b; out[2] = a < b; out[3] = !none; out[4] = (ulong)b % 16;
    }"""
    out, block = np.zeros(5, np.int64), Allocation.fresh(64)
    run(source, out, Pointer(block, 4, 8), Pointer(block, 12, 8), None, size=1)
    assert out.tolist() == [2, 1, 1, 1, 12]


@both_ways
def test_footprints_hold_exactly_the_bytes_that_were_touched(optimize):
    source = """kernel void k(global int *all, global const short *some, global int *none,
                              global int *counted) {
        int i = get_global_id(0), sum = 0;
        if (i == 3) for (int j = 0; j < 20; j++) sum += some[2 * j];
        all[i] = sum;
        if (i > 99) none[0] = 1;
        atomic_inc(counted + 1);
    }"""
    args = [np.zeros(count, np.int32) for count in (8, 32, 1, 2)]
    prints = run(source, *args, size=8, footprints=True, optimize=optimize).footprints
    assert prints[0].written is True and prints[0].read is False
    assert np.array_equal(prints[1].read, np.isin(np.arange(128) // 2, range(0, 40, 2)))
    assert prints[2].read is prints[2].written is False
    assert prints[3].read.tolist() == prints[3].written.tolist() == [False] * 4 + [True] * 4


def test_a_finished_run_keeps_no_memory_alive():
    source = """kernel void k(global int *out) {
        if (get_global_id(0) == 0) for (int j = 1; j < 30; j++) out[j] = out[j - 1] + 1;
    }"""
    data = np.zeros(30, np.int32)
    alive = weakref.ref(data)
    gc.disable()
    try:
        run(source, data, size=4)
        del data
        assert alive() is None
    finally:
        gc.enable()
