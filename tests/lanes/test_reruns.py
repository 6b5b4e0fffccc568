"""Findings and advice that take a second run of the launch."""

import numpy as np
import pytest

from simgpu.lanes.launch import GroupLimits, Pointer
from tests.lanes.engine import allocation_of, found, run

LIMITS = GroupLimits(1024, (1024, 1024, 64))
HEAD = """kernel void k(global int *out, global int *count) {
    local int tile[256];
    int i = get_global_id(0), l = get_local_id(0);
"""
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


def left_to_driver(body, size=(2048,), local=(256,), limits=LIMITS):
    out, count = np.zeros(1 << 15, np.int32), np.zeros(1, np.int32)
    outcome = run(f"{HEAD}{body} }}", out, count, size=size, local=local, left_to_driver=limits)
    return outcome, out, count


@pytest.mark.parametrize(
    "body",
    [
        "out[get_group_id(0) * 256 + l] = 1;",
        "out[get_group_id(0) * 1024 + l] = 1;",
        f"tile[l] = i; {BARRIER} out[i] = tile[l];",
        f"tile[l % 256] = 1; {BARRIER} out[i] = tile[100];",
        "if (l == 0) atomic_inc(count);",
    ],
)
def test_a_kernel_that_assumes_a_group_size_is_found(body):
    outcome, _, _ = left_to_driver(body)
    assert [kind for kind, _ in found(outcome)] == ["undefined-result"]
    assert not left_to_driver(body, limits=None)[0].findings


@pytest.mark.parametrize(
    "body",
    [
        "out[i] = 1;",
        "out[get_group_id(0) * get_local_size(0) + l] = 1;",
        "if (l == 0) out[get_group_id(0)] = get_num_groups(0);",
        f"""if (!l) tile[0] = 0; {BARRIER} int mine = atomic_inc(tile); {BARRIER}
        if (!l) tile[1] = atomic_add(count, tile[0]); {BARRIER} out[tile[1] + mine] = i;""",
    ],
)
def test_a_kernel_that_asks_or_does_not_care_is_silent(body):
    assert not left_to_driver(body)[0].findings


def test_each_axis_must_be_asked_for_on_its_own():
    body = """int x = get_group_id(0) * get_local_size(0) + l;
    out[(get_group_id(1) * ROWS + get_local_id(1)) * 64 + x] = 1;"""
    sizes = (64, 64), (64, 4)
    assert left_to_driver(body.replace("ROWS", "4"), *sizes)[0].findings
    assert not left_to_driver(body.replace("ROWS", "get_local_size(1)"), *sizes)[0].findings


def test_the_reruns_leave_no_trace():
    outcome, out, count = left_to_driver(
        'if (!l) atomic_inc(count); out[i]++; if (!i) printf("a");'
    )
    assert (count[0], out.sum(), outcome.printed) == (8, 2048, "a")


def overrun(source, *args, size, local=None):
    (finding,) = run(source, *args, size=size, local=local).findings
    assert finding.kind == "out-of-bounds"
    return str(finding)


def test_an_overrun_is_put_down_to_swapped_axes_only_if_they_are():
    source = """kernel void k(global int *out) {
        int x = get_global_id(0), y = get_global_id(1);
        BODY
    }"""
    out = np.zeros((4, 6), np.int32)
    swapped = source.replace("BODY", "out[y * 6 + x] = 1;")
    assert "swap the axes" in overrun(swapped, out, size=(4, 6))
    assert not run(swapped, out, size=(6, 4)).findings
    off_by_one = source.replace("BODY", "if (x < 4 && y < 6) out[(y + 1) * 4 + x] = 1;")
    assert "swap" not in overrun(off_by_one, out, size=(4, 6))


@pytest.mark.parametrize(
    ("index", "advice"),
    [
        ("i * w / w", "overflows on line 1"),
        ("i - w", "going below 0"),
        ("i * w / w * 0 + i - 1", "going below 0"),
        ("(uint)i - 1", "wrapped around"),
    ],
)
def test_an_overrun_is_put_down_to_an_overflow_only_if_there_is_one(index, advice):
    source = f"kernel void k(global int *a, int w) {{ int i = get_global_id(0); a[{index}] = 1; }}"
    assert advice in overrun(source, np.zeros(64, np.int32), np.int32(1 << 26), size=64)


@pytest.mark.parametrize(
    ("type", "nbytes", "remark"),
    [
        ("float3", 48, "has 16 bytes, and the buffer holds 48 bytes, which is 4 elements of 12"),
        ("struct S", 20, "has 8 bytes, and the buffer holds 20 bytes, which is 4 elements of 5"),
        ("double", 16, "has 8 bytes, and the buffer holds 16 bytes, which is 4 for each of the 4"),
        ("float4", 16, "which is 4 for each of the 4 work-items"),
        ("int", 4, "which is 1 for each of the 4 work-items"),
        ("int", 10, "no whole number"),
        ("int", 12, None),
    ],
)
def test_an_overrun_says_when_the_size_of_an_element_explains_it(type, nbytes, remark):
    source = f"""struct S {{ char tag; int value; }};
    kernel void k(global {type} *p) {{ {type} x = p[get_global_id(0)]; }}"""
    text = overrun(source, np.zeros(nbytes, np.uint8), size=4)
    assert remark in text if remark else "an element of type" not in text


RESTRICT = """kernel void k(global int *restrict out, global const int *restrict in) {
    int i = get_global_id(0), x = in[i];
    out[i] = x + 1;
}"""


@pytest.mark.parametrize(("start", "broken"), [(0, True), (16, False)])
def test_restrict_arguments_may_overlap_where_they_are_not_both_accessed(start, broken):
    block = allocation_of(np.zeros(8, np.int32))
    out = Pointer(block, start, 32 - start)
    assert found(run(RESTRICT, out, block, size=4)) == [("undefined-result", 3)] * broken
    assert not run(RESTRICT.replace("restrict ", ""), out, block, size=4).findings
