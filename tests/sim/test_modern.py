"""OpenCL C 3.0 through the public API, where the profile and the host take part."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import simgpu

LATEST = "-cl-std=CL3.0"
EXAMPLE = Path(__file__).parents[2] / "examples" / "portability" / "test_vendors.py"
COUNTER = """
constant int STEPS[2] = {1, 100};
int counts[2] = {5};
global int *current = counts;
constant int *by = STEPS;
kernel void count(global int *out) {
    static int calls;
    out[0] = *current += *by;
    out[1] = ++calls;
}
kernel void advance() { current++; by = &STEPS[1]; }
"""


@pytest.fixture
def modern():
    with simgpu.Context("sim", profile="modern") as ctx:
        yield ctx


def test_variables_last_as_long_as_their_program(modern):
    program, other = (modern.program(COUNTER, options=LATEST) for _ in range(2))

    def count(program):
        out = modern.empty(2, np.int32)
        program["count"](out, global_size=1)
        return out.numpy().tolist()

    assert [count(program), count(program), count(other)] == [[6, 1], [7, 2], [6, 1]]
    program["advance"](global_size=1)
    modern.finish()
    assert count(program) == [100, 3]


def test_only_the_constants_that_a_kernel_reaches_count_against_the_limit(modern):
    table = "constant double T[10000] = {1}; kernel void k(global double *x) { *x = %s; }"
    assert modern.program(table % "1")["k"]
    with pytest.raises(simgpu.BuildError, match="80000 bytes of __constant"):
        modern.program(table % "T[(int)*x]")


@pytest.mark.parametrize("ordered", [False, True])
def test_two_queues_race_on_a_variable_unless_an_event_orders_them(ordered):
    with simgpu.Context("sim", profile="modern", on_finding="collect") as ctx:
        kernel = ctx.program("int n; kernel void k() { n++; }", options=LATEST)["k"]
        first = kernel(global_size=1, queue=ctx.device.new_queue())
        kernel(global_size=1, queue=ctx.device.new_queue(), after=[first] * ordered)
        ctx.finish()
        assert [finding.kind for finding in ctx.findings] == ["queue-race"] * (not ordered)


def test_check_leaves_each_side_its_own_variables():
    source = "float sum = 1; kernel void k(global float *out) { *out = sum += sqrt(sum); }"
    with simgpu.Context("check:sim", profile="modern") as ctx:
        kernel, out = ctx.program(source, options=LATEST)["k"], ctx.empty(1)
        for _ in range(2):
            kernel(out, global_size=1)
        assert out.item() == pytest.approx(2 + 2**0.5)
        assert ctx.stats.bytes_compared >= 8


@pytest.mark.parametrize(
    ("profile", "required", "size"),
    [
        ("modern", 0, 32),
        ("amd", 0, 64),
        ("amd", 8, 64),
        ("intel", 0, 16),
        ("intel", 8, 8),
        ("mali", 0, 16),
    ],
)
def test_a_sub_group_has_the_profiles_size_unless_the_kernel_may_choose(profile, required, size):
    source = f"__attribute__((intel_reqd_sub_group_size({required})))" * bool(required)
    source += "kernel void k(global int *n) { n[get_global_id(0)] = sub_group_reduce_add(1); }"
    with simgpu.Context("sim", profile=profile) as ctx:
        counts = ctx.empty(128, np.int32)
        ctx.program(source, options=LATEST)["k"](counts, global_size=128, local_size=128)
        assert set(counts.numpy()) == {size}


def test_only_a_later_standard_lets_the_last_group_be_smaller(modern):
    source = "kernel void k(global int *n) { n[get_global_id(0)] = get_local_size(0); }"
    sizes = modern.empty(5, np.int32)
    modern.program(source, options=LATEST)["k"](sizes, global_size=5, local_size=3)
    assert sizes.numpy().tolist() == [3, 3, 3, 2, 2]
    for options in ("", f"{LATEST} -cl-uniform-work-group-size"):
        with pytest.raises(simgpu.ArgumentError, match="does not divide"):
            modern.program(source, options=options)["k"](sizes, global_size=5, local_size=3)


def test_counters_and_replay_follow_the_new_functions():
    source = """half scale = 0.5h;
    kernel void k(global half *out, global atomic_int *n) {
        half sum = sub_group_reduce_add(scale * get_global_id(0));
        int before = atomic_load(n);
        atomic_store(n + 1, 7);
        sub_group_barrier(CLK_GLOBAL_MEM_FENCE);
        out[get_global_id(0)] = sum + before;
    }"""
    with simgpu.Context("sim", profile="modern", counters=True, record=True) as ctx:
        out, n = ctx.empty(40, np.float16), ctx.array(np.array([2, 0], np.int32))
        event = ctx.program(source, options=LATEST)["k"](out, n, global_size=40, local_size=32)
        steps = {step.line: step for step in event.steps(33)}
        assert steps[3].variables["sum"] == sum(range(32, 40)) / 2
        assert [len(steps[line].writes) for line in (4, 5)] == [0, 1]
        assert (event.counters.atomics, out.origin(33).work_item, n.origin(1).line) == (
            80,
            (33,),
            5,
        )


@pytest.mark.parametrize(
    ("profile", "failing", "error", "words"),
    [
        ("discrete", None, None, None),
        ("amd", "test_each_warp_counts_its_positive_values", AssertionError, "not equal"),
        ("apple", "test_a_checksum_has_64_bits", simgpu.BuildError, "int64_extended_atomics"),
        ("mali", "test_each_group_adds_up_its_values", simgpu.Error, "out-of-bounds"),
    ],
)
def test_the_example_shows_another_bug_on_each_vendor(profile, failing, error, words, monkeypatch):
    tests = {name: x for name, x in runpy.run_path(str(EXAMPLE)).items() if name.startswith("test")}
    for name, test in tests.items():
        with monkeypatch.context() as patch, simgpu.Context("sim", profile=profile) as ctx:
            if name == failing:
                with pytest.raises(error, match=words):
                    test(ctx)
            else:
                test(ctx)
            patch.setenv("FIXED", "1")
            test(ctx)
