"""Which stored values a launch marks as open to differ on another device."""

import numpy as np
import pytest

from simgpu.lanes.block import UNSPECIFIED
from tests.lanes.engine import block_of, run

COUNT = 8
ALL, NONE = [True] * COUNT, [False] * COUNT
ODD = [False, True] * (COUNT // 2)


def stored(body, **options):
    """Return the blocks of `out` and of `sure`, a second output that nothing may spoil."""
    source = f"""kernel void k(global int *out, global int *sure, global int *n) {{
        int i = get_global_id(0);
        float x = i + 0.3f;
        local float shared[{COUNT}];
        {body}
        sure[i] = i;
    }}"""
    blocks = [block_of(np.zeros(COUNT, np.int32)) for _ in range(3)]
    assert not run(source, *blocks, size=COUNT, **options).findings
    return blocks[:2]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out[i] = x * 3 + 1;", NONE),
        ("((global float *)out)[i] = sin(x) / x;", NONE),
        ("out[i] = sin(x) * 100;", ALL),
        ("out[i] = 100 / x;", ALL),
        ("out[i] = i % 2 ? exp(x) : x;", ODD),
        ("((global float *)out)[i] = floor(sqrt(x));", ALL),
        ("((global float *)out)[i] = native_sin(x);", ALL),
        ("shared[i] = cos(x); barrier(CLK_LOCAL_MEM_FENCE); out[i] = shared[7 - i] > 0;", ALL),
        ("out[i] = i % 2 * 1e20f;", ODD),
        ("out[i] = (INT_MIN + (i + 1) % 2) / (n[0] - 1);", ODD),
        ("out[i] = (i % 2 ? sin(x) : x) > 0.5f ? 1 : 2;", ODD),
        ("if (sin(x) > 2) out[i] = 1;", ALL),
        ("int t = 0; for (float y = x; y < 50; y = y / 0.3f) t++; out[i] = t;", ALL),
        ("atomic_add(out + i % 2, i);", NONE),
        ("out[i] = atomic_inc(n);", ALL),
        ("out[atomic_inc(n) / 2] = 1;", ALL),
        ("atomic_xchg(out, i);", [True, *NONE[1:]]),
        ("atomic_add(out, i); atomic_max(out, 9); atomic_max(out + 1, i);", [True, *NONE[1:]]),
    ],
)
def test_only_what_may_differ_is_marked(body, expected, optimize):
    out, sure = stored(body, track_unspecified=True, optimize=optimize)
    assert out.shadow_bytes()[::4].tolist() == [UNSPECIFIED * each for each in expected]
    assert sure.shadow == 0
    assert stored(body, optimize=optimize)[0].shadow == 0


def test_an_early_return_spoils_what_follows():
    _, sure = stored("if (sin(x) > 2) return;", track_unspecified=True)
    assert np.all(sure.shadow == UNSPECIFIED)


def test_the_mark_flows_from_loaded_bytes():
    source = "kernel void k(global int *p) { int i = get_global_id(0); p[i + 2] = p[i] + 1; }"
    block = block_of(np.zeros(4, np.int32))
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
