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
from simgpu.lanes.shortcuts import turns, unit
from tests.lanes.engine import allocation_of, found, launch, run, whole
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


def test_an_inner_loop_that_never_ends_is_found():
    inner = "for (int x = a[i]; x != 1; x = x > 1 ? x / 2 : x) s++;"
    a, f = data()
    a[2000] = 0
    source = kernel(f"int s = 0; for (int i = 0; i < n; i++)\n{inner} *a = s;")
    assert found(run(source, a, f, np.int32(N), size=1)) == [("no-progress", 3)]


def test_printf_in_a_late_turn_prints_in_order():
    source = kernel(
        'for (int i = 0; i < n; i++) { a[i] = i; if (i % 900 == 899) printf("%d ", i); }'
    )
    assert run(source, *data(), np.int32(N), size=1).printed == "899 1799 2699 "


@pytest.mark.parametrize("first", range(0, 24, 8))
def test_random_loops_give_equal_bits_and_findings(first, taken, monkeypatch):
    """The shortcuts are made eager and their pieces small, so that short runs reach every path."""
    for name in ("WARM_TURNS", "WARM_WORK", "WORTH_SPREADING", "WORTH_RUNNING_ALONE"):
        monkeypatch.setattr(unit, name, 1)
    monkeypatch.setattr(unit, "_FEWEST_TRIPS", 2)
    monkeypatch.setattr(turns, "_FEWEST_TURNS", 2)
    monkeypatch.setattr(turns, "PIECE_LANES", 400)
    assert not any(random_loops.compare(seed)[1] for seed in range(first, first + 8))
    assert min(taken["turns"], taken["lone"]) > 1000
