import dataclasses
import gc
import tracemalloc

import numpy as np
import pytest

import simgpu
from simgpu.insight.traffic import WarpModel
from simgpu.lanes import CompiledKernel
from simgpu.lanes.probes import stepping
from tests.insight.inspected import debug_build, inspected
from tests.lanes.random_programs.programs import PRELUDE, generate


@pytest.fixture
def recording():
    with simgpu.Context("sim", record=True) as ctx:
        yield ctx


def launch(ctx, body, *, size=8, local=None, helpers=""):
    """The body starts on line 3, or as much later as the helpers are long."""
    source = f"""{helpers}__kernel void k(__global int *o, __global const int *a) {{
        int i = get_global_id(0);
        {body}
    }}"""
    o, a = ctx.zeros(max(size, 8), np.int32), ctx.array(np.arange(64, dtype=np.int32) * 10)
    return ctx.program(source).k(o, a, global_size=size, local_size=local), o, a


def stores(steps, name):
    return [(each.index, each.value) for step in steps for each in step.writes if each.name == name]


def test_steps_follow_one_work_item_line_by_line(recording):
    event, _, _ = launch(
        recording,
        """int sum = 0;
        for (int k = 0; k < i; k++)
            sum += a[k + 1];
        if (i & 1) sum = -sum;
        else
            o[i] = sum;""",
    )
    steps = event.steps(2)
    assert [step.line for step in steps] == [2, 3, 4, 5, 4, 5, 4, 6, 8]
    assert steps[5].source == "sum += a[k + 1];"
    assert steps[5].variables == {"o": "&o[0]", "a": "&a[0]", "i": 2, "sum": 30, "k": 1}
    assert [(each.name, each.index, each.value) for each in steps[5].reads] == [("a", 2, 20)]
    assert "k" not in steps[-1].variables and stores(steps, "o") == [(2, 30)]
    assert "read a[2] = 20, sum = 30" in str(steps)
    assert [step.line for step in event.steps((1,))][-2:] == [4, 6]


def test_variables_have_their_c_types(recording):
    event, _, _ = launch(
        recording,
        """uchar c = 300; float4 v = (float4)(1, 2, 3, i); bool b = i; long never;
        struct P { short x; float y[2]; } p; p.x = 7; p.y[i & 1] = 0.5f;
        __local int tile[2][4]; tile[i / 4][i % 4] = i; __global const int *q = a + i;
        { float i = 0.25f; v.x = i; }""",
        local=8,
    )
    before, last = event.steps(5)[-2:]
    found = last.variables
    assert (type(found["c"]), found["c"], found["b"], found["never"]) == (np.uint8, 44, True, None)
    assert found["v"].dtype == np.float32 and found["v"].tolist() == [0.25, 2, 3, 5]
    assert found["p"]["x"] == 7 and found["p"]["y"].tolist() == [None, 0.5]
    assert found["tile"].tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]] and found["q"] == "&a[5]"
    assert (found["i"], last.types["i"], before.variables["i"]) == (0.25, "float", 5)
    assert [str(each) for each in before.writes] == ["tile[1][1] = 5"]
    assert "  int tile[2][4] = {{0, 1, 2, 3}, {4, 5, 6, 7}}" in str(last).splitlines()


def test_a_call_has_steps_of_its_own_between_those_of_its_line(recording):
    helpers = "int add(int x, int *total) {\n*total += x;\nreturn *total;\n}\n"
    event, _, _ = launch(recording, "int t = 1;\nint r = add(a[i], &t);", helpers=helpers)
    steps = event.steps(3)[2:]
    assert [(x.function, x.depth, x.line) for x in steps] == [
        ("k", 0, 8),
        ("add", 1, 2),
        ("add", 1, 3),
        ("k", 0, 8),
    ]
    assert steps[1].variables == {"x": 30, "total": "&t"} and str(steps[1].writes[0]) == "t = 31"
    assert (steps[0].variables["r"], steps[3].variables["r"]) == (None, 31)


def test_a_goto_passes_over_lines_without_a_step(recording):
    event, _, _ = launch(recording, "if (i) goto out;\no[i] = 1;\nout: o[i] += 2;")
    assert [[step.line for step in event.steps(i)] for i in (0, 1)] == [[2, 3, 4, 5], [2, 3, 5]]


def test_steps_see_the_inputs_as_they_were(recording):
    event, o, a = launch(recording, "o[i] += a[i] + 1;")
    event.wait()
    a.fill(-1)
    recording.elementwise("int *o", "o[i] = 77")(o)
    assert o.numpy()[3] == 77
    recording.close()
    assert [each.value for each in event.steps(3)[-1].reads] == [0, 30]


@pytest.mark.parametrize("seed", range(12))
def test_the_last_store_of_a_random_program_is_its_result_and_no_probe_changes_that(seed):
    program = generate(seed)
    built = debug_build(PRELUDE + program.source)
    sizes = program.global_size, program.local_size, program.offset
    _, expected = inspected(built, program.args, *sizes)
    item = len(expected[0]) * 2 // 3
    ids = np.unravel_index(item, program.global_size, order="F") + np.array(program.offset)
    asked = {"work_item": tuple(ids.tolist()), "counters": WarpModel(), "coverage": True}
    outcome, arrays = inspected(built, program.args, *sizes, **asked)
    assert not outcome.findings and all(map(np.array_equal, arrays[:4], expected[:4]))
    assert stores(outcome.steps, "out")[-1] == (item, expected[0][item])
    assert str(outcome.steps)


@pytest.mark.parametrize("counters", [False, True])
@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("o[i + 1] = atomic_inc(o);", 40_000),
        ("atomic_inc(o); if (i > 20000) o[i + 1] = atomic_xchg(o + 1, i);", 40_000),
        ("int x = *o, y; do { y = x; x = atomic_cmpxchg(o, y, y + 1); } while (x != y);"
         " o[i + 1] = x;", 200),
    ],
)  # fmt: skip
def test_a_replay_gives_atomics_the_order_that_the_launch_gave_them(body, size, counters):
    with simgpu.Context("sim", record=True, counters=counters, seed=5) as ctx:
        source = f"__kernel void k(__global int *o) {{ int i = get_global_id(0); {body} }}"
        o = ctx.zeros(size + 1, np.int32)
        event = ctx.program(source).k(o, global_size=size, local_size=100)
        for item in (size * 5 // 8, size - 1):
            assert stores(event.steps(item), "o")[-1] == (item + 1, o.numpy()[item + 1])


def test_a_long_run_is_cut_in_the_middle(recording, monkeypatch):
    monkeypatch.setattr(stepping, "KEPT_STEPS", 100)
    event, _, _ = launch(recording, "int s = 0;\nfor (int k = 0; k < 999; k++) s += k;\no[i] = s;")
    steps = event.steps(0)
    assert (len(steps), steps.omitted, steps[-1].number) == (200, 803, 1002)
    assert steps[2].variables["k"] == 0 and stores(steps, "o") == [(0, sum(range(999)))]
    assert "1,003 steps" in str(steps) and "... 883 steps ..." in str(steps)


def test_a_finding_shows_the_variables_of_the_turn_that_went_wrong(recording):
    event, _, _ = launch(recording, "int s = 0;\nfor (int k = 0; k < 99; k++)\ns += a[k + 9 * i];")
    with pytest.raises(simgpu.HazardError) as error:
        event.wait()
    assert error.value.finding.work_item == (7,)
    assert "variables of work-item 7 after" in str(error.value)
    assert "i = 7, s = 630, k = 1" in str(error.value)
    assert [each.index for each in event.steps(7)[5].reads] == [64]


def test_a_launch_that_was_stopped_has_steps(recording):
    event, _, _ = launch(recording, "int x = a[i];\nwhile (x != 5) x = x / 10 * 10;", size=1)
    with pytest.raises(simgpu.HazardError, match=r"(?s)no-progress.*i = 0, x = 0"):
        event.wait()
    assert "the launch was stopped" in str(event.steps(0))


def test_the_oldest_records_are_dropped_to_keep_within_the_bound(monkeypatch):
    monkeypatch.setenv("SIMGPU_RECORD_MIB", "4")
    with simgpu.Context("sim", record=True) as ctx:
        step, a = ctx.elementwise("float *a", "a[i] += 1"), ctx.zeros(1 << 18)
        step(a).wait()
        tracemalloc.start()
        events = [step(a) for _ in range(20)]
        assert events[-1].steps(5)[-1].writes[0].value == 21
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert kept < 5 << 20
        with pytest.raises(simgpu.ArgumentError, match=r"dropped.*4 MiB.*SIMGPU_RECORD_MIB"):
            events[0].steps(5)
        with pytest.raises(simgpu.ArgumentError, match="dropped"):
            step(ctx.zeros(1 << 21)).steps(0)
        assert events[-1].steps(5)


@pytest.mark.parametrize("item", [8, -1, (0, 1), (), "0", 1.5, None])
def test_a_work_item_that_the_launch_lacks_is_refused(recording, item):
    with pytest.raises(simgpu.ArgumentError, match="work-item"):
        launch(recording, "")[0].steps(item)


def test_a_backend_that_cannot_replay_takes_the_flag_and_refuses_the_question(backend):
    with simgpu.Context(backend, record=True) as ctx:
        event, o, _ = launch(ctx, "o[i] = a[i];")
        for ask in (lambda: event.steps(2), lambda: o.origin(2).steps):
            if backend == "opencl":
                with pytest.raises(simgpu.UnsupportedError):
                    ask()
            else:
                assert stores(ask(), "o") == [(2, 20)]


def test_without_a_record_the_error_says_how_to_get_one(sim):
    event, o, _ = launch(sim, "")
    for ask in (event.steps, o.origin):
        with pytest.raises(simgpu.ArgumentError, match="record=True"):
            ask(0)


def test_a_loop_that_took_a_shortcut_is_replayed_turn_by_turn(recording):
    body = "int s = 0;\nfor (int k = 0; k < 2000; k++) s += a[k % 64] + i;\no[i] = s;"
    event, o, _ = launch(recording, body, size=2)
    expected = sum(k % 64 * 10 + 1 for k in range(2000))
    assert stores(event.steps(1), "o") == [(1, expected)] and len(event.steps(1)) == 2004
    assert (o.origin(1).value, o.origin(1).line) == (expected, 5)


@pytest.mark.parametrize("target", ["o[i + 1]", "o[1 + i / 2]"], ids=["atomics", "a race too"])
def test_a_replay_that_ends_otherwise_than_its_launch_is_refused(target, monkeypatch):
    def in_another_order(kernel, launch, alone, replay=CompiledKernel.replay):
        return replay(kernel, dataclasses.replace(launch, seed=launch.seed + 1), alone=alone)

    with simgpu.Context("sim", record=True, on_finding="collect") as ctx:
        event, o, _ = launch(ctx, f"if (i < 60) {target} = atomic_inc(o);", size=64)
        origin = o.origin(5)
        assert stores(origin.steps, "o")[-1] == (5, origin.value)
        monkeypatch.setattr(CompiledKernel, "replay", in_another_order)
        with pytest.raises(simgpu.UnsupportedError, match="another order"):
            event.steps(0)


MODERN = """#pragma OPENCL EXTENSION cl_khr_fp16 : enable
global int seven = 7;
void put(int *p, int v) { *p = v; }
kernel void k(global int *o, global atomic_int *c, global half *h) {
    int i = get_global_id(0);
    half twice = h[i] * 2.0h;
    vstore_half(vload_half(i, h) + twice, i, h);
    int sum = sub_group_reduce_add(i);
    atomic_store(c + i, sum);
    atomic_fetch_sub_explicit(c + i, 2, memory_order_relaxed);
    put(o + i, atomic_load(c + i) + seven);
}"""


def test_halves_sub_groups_c11_atomics_and_a_short_last_group_are_seen():
    with simgpu.Context("sim", profile="modern", record=True, counters=True) as ctx:
        o, c = ctx.zeros(64, np.int32), ctx.zeros(64, np.int32)
        h = ctx.array(np.arange(64, dtype=np.float16))
        kernel = ctx.program(MODERN, options="-cl-std=CL3.0").k
        event = kernel(o, c, h, global_size=64, local_size=48)
        steps, total = event.steps(61), sum(range(48, 64))
        assert [(x.name, x.value) for step in steps for x in step.reads] == [
            *[("h", 61)] * 2,
            *[("c", total), ("c", total - 2), ("seven", 7)],
        ]
        assert stores(steps, "c") == [(61, total), (61, total - 2)]
        assert stores(steps, "h") == [(61, 183)] and steps[1].variables["twice"].dtype == np.float16
        assert [(x.origin(61).line, x.origin(61).value) for x in (o, c, h)] == [
            (3, total + 5),
            (10, total - 2),
            (7, 183),
        ]
        counters = event.counters
        assert (counters.warps, counters.atomics, counters.flops) == (3, 3 * 64, 2 * 64)
        assert (counters.global_store_requests, counters.global_store_sectors) == (6, 8 + 4)
