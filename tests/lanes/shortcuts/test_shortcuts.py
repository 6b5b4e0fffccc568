"""The shortcuts through loops change no result and no finding, and they do get taken."""

from collections import Counter

import numpy as np
import pytest

from benchmarks import narrow_kernels
from simgpu.clc import compile_source
from simgpu.insight.traffic import WarpModel
from simgpu.lanes import compile_kernel
from simgpu.lanes.allocation import Allocation
from simgpu.lanes.codegen.pipeline import Technique
from simgpu.lanes.launch import Inspect
from simgpu.lanes.shortcuts import unit
from tests.lanes.engine import allocation_of, found, launch, run, whole
from tests.lanes.memory.test_shared import shared
from tests.lanes.shortcuts import random_loops
from tests.lanes.shortcuts.random_loops import NEITHER

each_way = pytest.mark.parametrize("without", [(), (Technique.TURNS,)], ids=["both", "lone"])
N = 3000


@pytest.fixture
def taken(monkeypatch):
    """Counts the turns that each shortcut runs."""
    counts = Counter()

    def counted(name, method):
        def call(*args):
            result = method(*args)
            counts[name] += result.total
            return result

        monkeypatch.setattr(unit.Shortcuts, method.__name__, call)

    counted("turns", unit.Shortcuts._as_lanes)
    counted("lone", unit.Shortcuts._alone)
    return counts


def result_of(case, without):
    args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in case.args]
    assert not run(case.source, *args, size=case.global_size, without=without).findings
    return args[0].tobytes()


@pytest.mark.parametrize("name", narrow_kernels.INDEPENDENT | narrow_kernels.CHAINS)
def test_each_shape_takes_its_shortcut_and_keeps_its_bits(name, taken):
    spreads = name in narrow_kernels.INDEPENDENT
    case = (narrow_kernels.INDEPENDENT | narrow_kernels.CHAINS)[name](16_000)
    expected = result_of(case, NEITHER)
    assert not taken
    assert result_of(case, ()) == expected
    assert taken["turns" if spreads else "lone"] > (10_000 if spreads else 1000)


def kernel(body):
    head = "kernel void k(global int *a, global float *f, int n) { int me = get_global_id(0);"
    return f"{head}\n{body}\n}}"


def data():
    numbers = np.random.default_rng(0)
    return numbers.integers(1, 1000, N, np.int32), numbers.random(N, np.float32)


@each_way
def test_a_sum_of_floats_keeps_its_order(without, taken):
    a, f = data()
    f[::7] *= 1e6
    expected = np.float32(0)
    for x in f:
        expected = expected + x - np.float32(1)
    body = "float s = 0; for (int i = 0; i < n; i++) { s += f[i]; s -= 1; } *f = s;"
    assert not run(kernel(body), a, f, np.int32(N), size=1, without=without).findings
    assert f[0] == expected and taken.total() > N // 2


@each_way
@pytest.mark.parametrize("distance", [-700, -1, 1, 700])
def test_turns_that_meet_in_memory_see_what_they_would_in_order(distance, without):
    a, f = data()
    expected = a.tolist()
    for i in range(700, N - 700):
        expected[i] = (expected[i + distance] * 3 + i) % 1000
    body = f"for (int i = 700; i < n - 700; i++) a[i] = (a[i + {distance}] * 3 + i) % 1000;"
    assert not run(kernel(body), a, f, np.int32(N), size=1, without=without).findings
    assert a.tolist() == expected


def both_ways(body, size=1, **options):
    """Return the findings and the arrays of a kernel, which are the same without shortcuts."""
    arrays = [data(), data()]
    ours, theirs = (
        run(kernel(body), *each, np.int32(N), size=size, without=off, **options)
        for each, off in zip(arrays, ((), NEITHER), strict=True)
    )
    assert ours.findings == theirs.findings and np.array_equal(arrays[0], arrays[1])
    return found(ours), *arrays[0]


def test_a_count_and_the_value_of_the_last_turn_are_guessed(taken):
    findings, a, f = both_ways(
        """int count = 0, last = -1, even = 0;
        for (int i = 0; i < n; i++) {
            int x = a[i] % 3;
            if (x != last) f[count++] = even;
            if (x == 1) even = i;
            last = x;
        }"""
    )
    x = a % 3
    ones = np.maximum.accumulate(np.append(0, np.arange(N) * (x == 1)))[:-1]
    expected = ones[np.append(True, x[1:] != x[:-1])]
    assert not findings and np.array_equal(f[: len(expected)], expected)
    assert taken["turns"] > N * 0.9


@pytest.mark.parametrize("seed", [0, 1])
def test_tickets_come_in_the_order_of_lockstep(seed, taken):
    body = "for (int i = me; i < n; i += 4) if (f[i] > 0.3f) f[i] = atomic_add(a + i % 3, 1);"
    findings, a, _ = both_ways(body, size=4, seed=seed)
    assert not findings and (a - data()[0]).sum() == (data()[1] > np.float32(0.3)).sum()
    assert taken["turns"] > N * 0.9


def test_a_private_array_keeps_what_the_last_turns_left_in_it(taken):
    findings, a, f = both_ways(
        """int t[4];
        for (int i = 0; i < n; i++) { t[i / 800] = a[i]; f[i] = t[i / 800]; }
        for (int j = 0; j < 4; j++) a[j] = t[j];"""
    )
    assert not findings and np.array_equal(f, data()[0]) and taken["turns"] > N * 0.9
    assert np.array_equal(a[:4], f[[799, 1599, 2399, N - 1]])


@pytest.mark.parametrize("inside", [True, False])
def test_a_turn_sees_an_earlier_ones_private_array_only_if_it_is_declared_outside(inside):
    declaration = "int t[2];"
    findings, _, _ = both_ways(
        f"""{"" if inside else declaration} for (int i = 0; i < n; i++) {{ {declaration * inside}
        if (i != 2000) t[i & 1] = i; if (t[i & 1] > 5) a[i] = 0; }}"""
    )
    assert findings == [("uninitialized-read", 3)] * inside


@pytest.mark.parametrize("end", [2500, None])
def test_running_ahead_of_an_unknown_end_leaves_no_trace(end, taken):
    stop = f"a[{end}] = 0;" if end else ""
    findings, _, f = both_ways(f"{stop} for (int i = 0; a[i]; i++) f[i] = -1;")
    assert findings == [("out-of-bounds", 2)] * (end is None)
    assert np.array_equal(f == -1, np.arange(N) < (end or N)) and taken["turns"] > 500


@each_way
@pytest.mark.parametrize("width", [3, 4])
def test_the_padding_of_3_vectors_is_spoiled(width, without, taken):
    source = f"""kernel void k(global float3 *v, global int *out) {{
        for (int i = 0; i < 1000; i++) v[i] = i;
        float x = ((global float *)v)[4 * 900 + {width - 1}];
        if (x > 5) *out = 1; }}"""
    arrays = np.zeros(4000, np.float32), np.zeros(1, np.int32)
    ours, theirs = (run(source, *arrays, size=1, without=off) for off in (without, NEITHER))
    assert ours.findings == theirs.findings and len(ours.findings) == width - 3
    assert taken.total() > 700


@each_way
@pytest.mark.parametrize("beyond", [0, 1])
def test_shared_virtual_memory_keeps_its_bounds(beyond, without, taken):
    a, f = data()
    source = kernel("for (int i = 0; i < n; i++) a[i] = i;")
    args = shared(a, 1 << 40), shared(f, (1 << 40) + a.nbytes + 4096), np.int32(N + beyond)
    assert found(run(source, *args, size=1, without=without)) == [("out-of-bounds", 2)] * beyond
    assert np.array_equal(a, np.arange(N)) and taken.total() > N // 2


FAULTS = {
    "out-of-bounds": "s += a[i == 2000 ? -1 : i == 2500 ? n + i : i]; f[i] = i;",
    "uninitialized-read": "int x; if (i != 2000) x = i; f[i] = i; if (x & 1) s++;",
    "division-by-zero": "f[i] = i; a[i] = 7 / (i - 2000);",
    "undefined-result": "f[i] = i; a[i] = i == 2000 ? f[i] * 1e9f : f[i];",
    "misaligned-access": "f[i] = i; s += *(global int *)((global char *)(a + i) + (i == 2000));",
    "assertion": "f[i] = i; SIMGPU_ASSERT(i != 2000);",
}


@each_way
@pytest.mark.parametrize("kind", FAULTS)
@pytest.mark.parametrize("faulty", [True, False])
def test_a_bug_in_one_late_turn_is_found_as_without_shortcuts(kind, faulty, without, taken):
    body = FAULTS[kind] if faulty else FAULTS[kind].replace("2000", "-9").replace("2500", "-9")
    source = kernel(f"int s = 0; for (int i = 0; i < n; i++) {{\n{body}\n}} *a = s;")
    arrays = [data(), data()]
    ours, theirs = (
        run(source, *each, np.int32(N), size=1, without=off)
        for each, off in zip(arrays, (without, NEITHER), strict=True)
    )
    assert found(ours) == [(kind, 3)] * faulty and ours.findings == theirs.findings
    assert np.array_equal(arrays[0], arrays[1]) and taken.total() > N // 2


@each_way
def test_what_a_shortcut_writes_counts_as_written_and_no_more(without):
    source = kernel("for (int i = 0; i < n; i++) if (i != 2000) a[i] = i;")
    fresh = Allocation.fresh(4 * N)
    outcome = run(source, fresh, None, np.int32(N), size=1, without=without, footprints=True)
    hole = np.arange(4 * N) // 4 == 2000
    assert np.array_equal(fresh.shadow != 0, hole)
    assert np.array_equal(outcome.footprints[0].written, ~hole)


@each_way
@pytest.mark.parametrize("second", ["if (i == 1000) s += a[i];", "if (i == 1000) a[i] += 2;"])
@pytest.mark.parametrize("readable", [False, True])
def test_the_first_read_of_a_write_only_buffer_is_the_one_named(readable, second, without, taken):
    body = f"if (i == 2000) s += a[i];\n{second}\nf[i] = i;"
    source = kernel(f"int s = 0; for (int i = 0; i < n; i++) {{ {body} }} *f = s;")
    a, f = data()
    a = whole(allocation_of(a), readable=readable)
    outcome = run(source, a, f, np.int32(N), size=1, without=without)
    assert found(outcome) == [("api-misuse", 3)] * (not readable) and taken.total() > N // 2


@pytest.mark.parametrize("size", [1, 3])
def test_the_probes_see_the_same_with_shortcuts_and_without(size):
    source = kernel(
        """int s = 0;
        for (int i = me; i < n; i += 3) s += a[i] & 1 ? i : 2;
        for (int i = me; i < n; i += 3) f[i] = s + i;"""
    )
    program, seen = compile_source(source, name="k.cl", debug=True), []
    for without in ((), NEITHER):
        a, f = map(allocation_of, data())
        engine = compile_kernel(program, "k", without=without)
        counted, covered, stepped, written = (
            engine.run(launch([a, f, np.int32(900)], size, inspect=wanted))
            for wanted in (
                Inspect(counters=WarpModel(32)),
                Inspect(coverage=True),
                Inspect(work_item=(0,)),
                Inspect(written=(f.serial, range(2400, 2404))),
            )
        )
        seen.append(
            (str(counted.counters()), covered.covered, str(stepped.steps), written.last_store)
        )
    assert seen[0] == seen[1] and 300 * size in seen[0][1].values() and seen[0][3].at.line == 4


@each_way
@pytest.mark.parametrize(
    ("after", "races"), [("", False), ("f[me] = a[1001 - me];", True), ("a[1001 - me] = -1;", True)]
)
def test_the_race_detector_hears_of_a_shortcuts_accesses(after, races, without, taken):
    source = kernel(f"for (int i = me; i < n; i += 2) a[i] = i;\n{after}")
    outcome = run(source, *data(), np.int32(N), size=2, without=without)
    assert found(outcome) == [("data-race", 3)] * races and taken.total() > N // 2


@each_way
def test_work_items_that_race_in_a_loop_stay_in_lockstep(without):
    source = kernel("for (int i = 0; i < n - 8; i++) a[i + me] = a[i + me] * 3 + me;")
    arrays = [data(), data()]
    ours, theirs = (
        run(source, *each, np.int32(N), size=8, without=off)
        for each, off in zip(arrays, (without, NEITHER), strict=True)
    )
    assert found(ours) == [("data-race", 2)] and ours.findings == theirs.findings
    assert np.array_equal(arrays[0], arrays[1])


@each_way
@pytest.mark.parametrize("size", [1, 8])
def test_the_step_limit_counts_the_turns_that_a_shortcut_runs(size, without, taken):
    source = kernel("int s = 0; for (int i = 0; i < n + me; i++) s += i * me; a[me] = s;")
    for spare, expected in ((0, []), (-1, [("no-progress", 2)])):
        options = {"size": size, "without": without, "step_limit": N + size - 1 + spare}
        assert found(run(source, *data(), np.int32(N), **options)) == expected
    assert taken.total() > N


@pytest.mark.parametrize(
    "inner",
    [
        "for (int x = a[i]; x != 1; x = x > 1 ? x / 2 : x) s++;",
        "for (int x = 0, step = a[i]; x < 9000; x += step);",
    ],
)
def test_an_inner_loop_that_never_ends_is_found(inner):
    a, f = data()
    a[2000] = 0
    source = kernel(f"int s = 0; for (int i = 0; i < n; i++)\n{inner} *a = s;")
    assert found(run(source, a, f, np.int32(N), size=1)) == [("no-progress", 3)]


def test_an_unrolled_loop_with_many_accesses_runs_in_smaller_pieces(taken):
    count, values = 1 << 14, np.arange(64 << 14, dtype=np.int32)
    body = "".join(f"a[64 * i + {k}] += {k};" for k in range(64))
    source = f"kernel void k(global int *a) {{ for (int i = 0; i < {count}; i++) {{ {body} }} }}"
    expected = values + np.tile(np.arange(64), count)
    assert not run(source, values, size=1).findings
    assert (values == expected).all() and taken["turns"] > 0.9 * count


def test_printf_in_a_late_turn_prints_in_order():
    source = kernel(
        'for (int i = 0; i < n; i++) { a[i] = i; if (i % 900 == 899) printf("%d ", i); }'
    )
    assert run(source, *data(), np.int32(N), size=1).printed == "899 1799 2699 "


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_loops_give_equal_bits_and_findings(first, taken, monkeypatch):
    random_loops.make_eager(monkeypatch.setattr)
    assert not any(random_loops.compare(seed)[1] for seed in range(first, first + 8))
    assert min(taken["turns"], taken["lone"]) > 1000
