"""What a kernel leaves in an allocation for later launches, and for the host."""

import numpy as np
import pytest

from simgpu.lanes.allocation import Allocation
from simgpu.lanes.launch import Pointer
from tests.lanes.engine import allocation_of, found, run

HOLES = """kernel void k(global int *out, int first) {
    int i = get_global_id(0), a, b;
    if (i == first) out[i] = a;
    if (i == 3) out[i] = b;
}"""


def test_a_note_blames_each_store_for_its_own_bytes():
    view = Pointer(allocation_of(np.zeros(64, np.int32)), 160, 16)
    outcome = run(HOLES, view, np.int32(1), size=4)
    blamed = {at // 4: note.finding.line for note in outcome.notes for at in note.offsets.tolist()}
    assert not outcome.findings and blamed == {1: 3, 3: 4}


@pytest.mark.parametrize(
    "body",
    [
        "S s; s.tag = 1; *out = s;",
        "*out = *in;",
        "for (int k = 1; k < 4; k++) ((global int *)out)[k] = ((global int *)in)[k];",
        "float3 v; v.xy = (float2)(1); out->v = v;",
    ],
)
def test_padding_and_unset_members_leave_no_note(body):
    source = f"""typedef struct {{ char tag; float3 v; }} S;
    kernel void k(global S *out, global const S *in) {{ {body} }}"""
    outcome = run(source, Allocation.fresh(32), Allocation.fresh(32), size=1)
    assert not outcome.findings and not outcome.notes


@pytest.mark.parametrize(
    ("use", "reported"),
    [
        ("out[0] = p[0].xyzz;", False),
        ("out[0] = p[0];", False),
        ("out[0] = p[0] * 2;", True),
        ("out[0].x = p[0].w;", True),
        ("if (p[0].w > 0) out[0] = 1;", True),
    ],
)
def test_a_later_launch_must_not_use_what_a_float3_store_may_have_overwritten(use, reported):
    points = allocation_of(np.ones(4, np.float32))
    first = run("kernel void k(global float3 *p) { p[0] += 1; }", points, size=1)
    assert not first.findings and not first.notes
    source = f"kernel void k(global float4 *out, global const float4 *p) {{ {use} }}"
    outcome = run(source, np.zeros(4, np.float32), points, size=1)
    assert found(outcome) == [("undefined-result", 1)] * reported
