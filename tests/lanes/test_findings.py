"""A finding says what happened, where, to whom, and what to do."""

import numpy as np
import pytest

from tests.lanes.engine import run


def finding_of(*lines, size=(4, 2), local=(2, 2), **options):
    head = "kernel void k(global int *p) { int x = get_global_id(0), y = get_global_id(1);"
    source = "\n".join([head, *lines, "}"])
    (finding,) = run(source, np.zeros(8, np.int32), size=size, local=local, **options).findings
    return finding


def test_an_index_past_the_end_names_the_element_and_the_first_work_item():
    finding = finding_of("p[4 * y + x - 4] = 1;", offset=(6, 0))
    assert (finding.kernel, finding.line, finding.work_item, finding.count) == ("k", 2, (8, 1), 2)
    assert str(finding).splitlines()[:2] == [
        "out-of-bounds: in kernel `k`, work-item (8, 1) writes element 8 of `p`, "
        "which has 8 elements (2 times)",
        "  write    k.cl:2   p[4 * y + x - 4] = 1;",
    ]


def test_a_race_shows_both_parties_and_the_missing_fence():
    finding = finding_of(
        "local int seen; if (x == 0 && y == 0) seen = 1;",
        "barrier(CLK_GLOBAL_MEM_FENCE);",
        "if (x == 1 && y == 1) p[0] = seen;",
    )
    assert "no barrier with CLK_LOCAL_MEM_FENCE" in finding.summary
    write, read = finding.details
    assert write.startswith("write    k.cl:2") and "work-item (0, 0) of group (0, 0)" in write
    assert read.startswith("read     k.cl:4") and "work-item (1, 1) of group (0, 0)" in read


@pytest.mark.parametrize(
    ("lines", "kind", "line", "words"),
    [
        (
            ["int sum;", "sum += x;", "p[4 * y + x] = y ? 0 : sum;"],
            "uninitialized-read",
            4,
            "`sum`",
        ),
        (["int q = 7 / x;", "if (q) x++;"], "division-by-zero", 2, "decides a branch"),
        (["if (x + y == 0) return;", "barrier(0);"], "barrier-divergence", 3, "only 3 of 4"),
        (["barrier(y + 1);"], "barrier-divergence", 2, "other arguments"),
        (["int a[2][3];", "a[0][x] = 1;"], "out-of-bounds", 3, "index 3 in an array of 3"),
        (["global int *q = 0;", "x = q[x];"], "out-of-bounds", 3, "null pointer"),
        (["x = (*(global int4 *)(p + 1)).y;"], "misaligned-access", 2, "16-byte alignment"),
    ],
)
def test_each_kind_says_what_is_wrong(lines, kind, line, words):
    finding = finding_of(*lines)
    assert (finding.kind, finding.line) == (kind, line)
    assert words in finding.summary and finding.fix


@pytest.mark.parametrize(
    "masked",
    [
        "(x != 0) & (8 / x > 1)",
        "8 / x * (x != 0)",
        "bitselect(0, 8 / x, -(x != 0))",
        "select(0, 8 / x, x)",
    ],
)
def test_a_quotient_that_is_masked_out_is_not_used(masked):
    source = f"kernel void k(global int *p) {{ int x = get_global_id(0); p[x] = {masked}; }}"
    assert not run(source, np.zeros(4, np.int32), size=4).findings
    unmasked = source.replace("x != 0", "x != 1").replace(", x)", ", 1)")
    assert run(unmasked, np.zeros(4, np.int32), size=4).findings[0].kind == "division-by-zero"


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        (["p[0] += x + 1;"], "use an atomic"),
        (["local int s; s = 0; barrier(1);", "int seen = s;", "s = seen + x;"], "use an atomic"),
        (["if (x > p[y]) p[y] = x;"], "use an atomic"),
        (["p[0] = x;"], "an element of its own"),
        (
            ["local int t[4]; int l = x % 2 + 2 * y; t[l] = 1; barrier(1);", "t[l] += t[3 - l];"],
            "pass barrier",
        ),
    ],
)
def test_the_advice_for_a_race_fits_its_cause(lines, advice):
    head = "kernel void k(global int *p) { int x = get_global_id(0), y = get_global_id(1);"
    outcome = run("\n".join([head, *lines, "}"]), np.zeros(8, np.int32), size=(4, 2), local=(2, 2))
    assert outcome.findings and all(advice in finding.fix for finding in outcome.findings)


def test_a_finding_in_a_helper_shows_the_calls_that_lead_to_it():
    source = """int at(global int *a, int i) { return a[i]; }
    int next(global int *a, int i) { return at(a, i + 1); }
    kernel void k(global int *a) {
        int i = get_global_id(0), s = at(a, i);
        s += next(a, i - 1);
        s += next(a, i);
    }"""
    (finding,) = run(source, np.zeros(4, np.int32), size=4).findings
    assert [detail.split()[:2] for detail in finding.details] == [
        ["read", "k.cl:1"],
        ["from", "k.cl:2"],
        ["from", "k.cl:6"],
    ]
