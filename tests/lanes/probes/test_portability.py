"""Which stored values a launch marks as open to differ on another device."""

import numpy as np
import pytest

from simgpu.lanes.allocation import UNSPECIFIED
from tests.lanes.engine import allocation_of, run

COUNT = 8
ALL, NONE = [True] * COUNT, [False] * COUNT
ODD = [False, True] * (COUNT // 2)


def only(*lanes):
    return [lane in lanes for lane in range(COUNT)]


def stored(body, **options):
    """Return the allocations of `out` and of `sure`, a second output that nothing may spoil."""
    source = f"""kernel void k(global int *out, global int *sure, global int *n) {{
        int i = get_global_id(0);
        float x = i + 0.3f, square = i * i;
        local float shared[{COUNT}];
        {body}
        sure[i] = i;
    }}"""
    blocks = [allocation_of(np.zeros(COUNT, np.int32)) for _ in range(3)]
    findings = run(source, *blocks, size=COUNT, **options).findings
    assert {finding.kind for finding in findings} <= {"undefined-result"}
    return blocks[:2]


def marked(block):
    return (block.shadow_bytes()[::4] == UNSPECIFIED).tolist()


# `sqrt(square)` is i, and a device may be a few ULP off for all but 0.
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out[i] = x * 3 + 1;", NONE),
        ("((global float *)out)[i] = sin(x) / x;", NONE),
        ("((global float *)out)[i] = native_sin(x);", ALL),
        ("out[i] = as_int(sin(x));", ALL),
        ("out[i] = sin(x) * 100;", NONE),
        ("out[i] = sqrt(square);", only(*range(1, COUNT))),
        ("out[i] = square / 4 + 0.75f;", only(1, 3, 5, 7)),
        ("((global float *)out)[i] = floor(sqrt(x));", NONE),
        ("((global float *)out)[i] = floor(sqrt(square) / 3);", only(3, 6)),
        ("out[i] = i % 2 * 1e20f;", ODD),
        ("out[i] = (INT_MIN + (i + 1) % 2) / (n[0] - 1);", ODD),
        ("out[i] = sqrt(square) > 5 ? 1 : 2;", only(5)),
        ("out[i] = -sqrt(square) * 1000 + 5000 > 0.001f;", only(5)),
        ("out[i] = fmax(sqrt(square), 2.5f) == 3;", only(3)),
        ("out[i] = dot((float2)(x, 1), (float2)(1e6f, -3.3e6f)) > 0.5f;", only(3)),
        (
            "shared[i] = sqrt(square); barrier(CLK_LOCAL_MEM_FENCE); out[i] = shared[7 - i] > 5;",
            only(2),
        ),
        ("if (sqrt(square) < 100) out[i] = 1;", NONE),
        ("if (sqrt(square) < 4) out[i] = 1;", only(4)),
        ("if (sqrt(square) <= 4) { int at = 7 - i; out[at] = 1; }", only(3)),
        ("if (sqrt(square) < 4) out[i] = 1; out[i] = 2;", NONE),
        ("if (sqrt(square) < 4) atomic_inc(out + 1);", only(1)),
        ("if (sqrt(square) < 4) for (int k = i; k < 8; k += 8) out[k] = 1;", ALL),
        ("int a[2] = {0}; if (sqrt(square) < 4) a[n[i]] = 1; out[i] = a[0];", only(4)),
        ("int t = 0; for (float y = x; y < 50; y = y / 0.3f) t++; out[i] = t;", NONE),
        (
            "int t = 0; for (float y = 7 - i; y < 6; y = y / 0.5f + 0.125f * !y) t++; out[i] = t;",
            only(4),
        ),
        ("atomic_add(out + i % 2, i);", NONE),
        ("out[i] = atomic_inc(n);", ALL),
        ("out[atomic_inc(n) / 2] = 1;", ALL),
        ("atomic_xchg(out, i);", only(0)),
        ("atomic_add(out, i); atomic_max(out, 9); atomic_max(out + 1, i);", only(0)),
    ],
)
def test_only_what_may_differ_is_marked(body, expected, optimize):
    out, sure = stored(body, track_unspecified=True, optimize=optimize)
    assert marked(out) == expected
    assert sure.shadow == 0
    assert stored(body, optimize=optimize)[0].shadow == 0


def test_an_early_return_spoils_what_follows_in_the_doubtful_lane():
    _, sure = stored("if (sqrt(square) > 6) return;", track_unspecified=True)
    assert marked(sure) == only(6)


def test_the_mark_flows_from_loaded_bytes():
    source = "kernel void k(global int *p) { int i = get_global_id(0); p[i + 2] = p[i] + 1; }"
    block = allocation_of(np.zeros(4, np.int32))
    block.shadow_bytes()[4:8] = UNSPECIFIED
    run(source, block, size=2, track_unspecified=True)
    assert block.shadow[::4].tolist() == [0, UNSPECIFIED] * 2


def test_opposite_nudges_move_an_inexact_result_to_both_sides():
    body = "((global float *)out)[i] = exp(x);"
    exact, up, down = (
        stored(body, track_unspecified=True, nudge=nudge)[0].data.view(np.float32)
        for nudge in (0, 3, -3)
    )
    moves = (up / exact - 1) / np.finfo(np.float32).eps
    assert ((abs(moves) > 7) & (abs(moves) < 17)).all()
    np.testing.assert_allclose((up + down) / 2, exact, rtol=2e-7)
