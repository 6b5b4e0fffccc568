"""A pointer reaches the memory that it was derived from, and nothing else."""

import numpy as np
import pytest

from simgpu.lanes.launch import Pointer
from tests.lanes.engine import allocation_of, found, run

both_ways = pytest.mark.parametrize("optimize", [True, False])


@both_ways
@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    "store",
    [
        "a[n] = 5;",
        "global int *p = a + n; p[0] = 5;",
        "global int *p = a + n / 2; p += n - n / 2; *p = 5;",
        "global int *p = a + n + get_global_id(0); *p = 5;",
        "global int *p[2] = {a + n, a + n}; *p[get_global_id(0) % 2] = 5;",
        "for (int j = 0; j < 20; j++) (j < 19 ? b : a)[j < 19 ? 0 : n] = j / 19 * 5;",
    ],
)
def test_a_pointer_that_runs_right_into_another_argument_is_out_of_bounds(store, size, optimize):
    gap = "long n = ((long)b - (long)a) / 4;"
    source = f"kernel void k(global int *a, global int *b) {{ {gap}\n{store} }}"
    a, b = np.zeros((2, 4), np.int32)
    outcome = run(source, a, b, size=size, optimize=optimize)
    assert found(outcome) == [("out-of-bounds", 2)] and "of `a`" in outcome.findings[0].summary
    assert not b.any()


def test_no_power_of_two_leads_from_one_argument_to_another():
    source = """kernel void k(global int *a, global int *b, local int *c) {
        ulong far = 1UL << 8 + get_global_id(0) / 2;
        *(global int *)((ulong)a + (get_global_id(0) % 2 ? far : -far)) = 5;
    }"""
    a, b = np.zeros((2, 4), np.int32)
    (finding,) = run(source, a, b, 16, size=112).findings
    assert (finding.kind, finding.count) == ("out-of-bounds", 112)


KEEP = "kernel void k(global ulong *kept, global int *p) { kept[0] = (ulong)(p + 1); }"
FOLLOW = """kernel void k(global ulong *kept, global int *x, global int *y) {
    *(global int *)kept[0] = 5;
}"""


def test_a_kept_pointer_names_its_allocation_whatever_its_position():
    kept, first, second = np.zeros(1, np.uint64), *np.zeros((2, 4), np.int32)
    ours, other = allocation_of(first), allocation_of(second)
    run(KEEP, kept, ours, size=1)
    assert found(run(FOLLOW, kept, other, None, size=1)) == [("out-of-bounds", 2)]
    assert not first.any() and not second.any()
    assert not run(FOLLOW, kept, other, ours, size=1).findings
    assert first.tolist() == [0, 5, 0, 0] and not second.any()


def test_views_of_one_allocation_keep_their_own_bounds_and_share_their_numbers():
    source = """kernel void k(global long *out, global int *a, global int *b, int n) {
        out[0] = (ulong)b - (ulong)a;
        *(global int *)((ulong)b + 4) = 7;
        a[n] = 5;
    }"""
    out, data = np.zeros(1, np.int64), np.zeros(4, np.int32)
    block = allocation_of(data)
    views = Pointer(block, 0, 8), Pointer(block, 8, 8)
    assert found(run(source, out, *views, np.int32(2), size=1)) == [("out-of-bounds", 4)]
    assert not run(source, out, *views, np.int32(1), size=1).findings
    assert out[0] == 8 and data.tolist() == [0, 5, 0, 7]
