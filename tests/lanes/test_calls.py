"""Calls that stay calls give the results and the findings of inlined ones."""

import dataclasses
import re

import numpy as np
import pytest

from benchmarks import large
from simgpu.clc import compile_source
from simgpu.errors import UnsupportedError
from simgpu.lanes import compile_kernel
from simgpu.lanes.allocation import UNSPECIFIED, Allocation
from simgpu.lanes.codegen import pipeline
from simgpu.lanes.codegen.lower import callgraph
from simgpu.lanes.codegen.pipeline import Technique
from tests.lanes.builtins.machines import Driven, Simulated
from tests.lanes.engine import compiled, found, launch, run
from tests.lanes.planted.catalogue import BUGS, CORRECT, VALUE_BUGS, Case
from tests.lanes.random_programs import compare
from tests.lanes.random_programs.programs import PRELUDE, generate


def keep_every_call(monkeypatch):
    monkeypatch.setattr(callgraph, "ORDINARY_KERNEL", 0)
    monkeypatch.setattr(callgraph, "SMALL_FUNCTION", 0)


def doubling(leaf, kernel, parameters="global int *p", arguments="p"):
    """Return a program in which a million paths of calls lead to `leaf`, on line 1."""
    lines = [f"int f0(int v, {parameters}) {{ {leaf} }}"]
    for n in range(1, 21):
        first, second = (f"f{n - 1}({v}, {arguments})" for v in ("v + 1", "v"))
        body = f"if (v & {1 << n}) return {first}; return {second};"
        lines.append(f"int f{n}(int v, {parameters}) {{ {body} }}")
    return "\n".join([*lines, f"kernel void k(global int *p) {{ {kernel} }}"])


def test_calls_that_would_explode_stay_calls():
    source = doubling("return 3 * v;", "int i = get_global_id(0); p[i] = f20(p[i], p);")
    data = np.random.default_rng(0).integers(0, 1 << 21, 50, np.int32)
    expected = data.copy()
    for n in range(20, 0, -1):
        expected += expected >> n & 1
    assert not run(source, data, size=50).findings
    assert np.array_equal(data, 3 * expected)
    with pytest.raises(UnsupportedError, match="with its calls inlined"):
        compiled(source, without=(Technique.CALLS,))


def test_a_finding_shows_the_calls_that_lead_to_it():
    source = doubling("return p[v];", "f20(1, p);")
    (finding,) = run(source, np.zeros(1, np.int32), size=1).findings
    assert (finding.kind, finding.line) == ("out-of-bounds", 1)
    lines = [int(line) for line in re.findall(r"from +k\.cl:(\d+)", str(finding))]
    assert lines[:3] == [2, 3, 4] and lines[-1] == 22


@pytest.mark.parametrize("fence", ["barrier(CLK_GLOBAL_MEM_FENCE);", ""])
def test_a_barrier_deep_in_the_calls_orders_accesses(fence):
    leaf = f"int i = get_local_id(0); p[i] = i; {fence} return p[i ^ 1];"
    outcome = run(doubling(leaf, "f20(0, p);"), np.zeros(8, np.int32), size=8)
    assert found(outcome) == ([] if fence else [("data-race", 1)])


def test_a_loop_whose_state_only_a_call_changes_is_not_stuck():
    source = doubling("return ++*p < 3000;", "while (f20(0, p)) {}")
    data = np.zeros(1, np.int32)
    assert not run(source, data, size=1).findings and data[0] == 3000


def test_a_constant_has_one_address_in_every_function():
    kernel = "p[0] = f20(0, TABLE + 1);"
    source = doubling("return 10 * (q - TABLE) + *q;", kernel, "constant int *q", "q")
    data = np.zeros(1, np.int32)
    assert not run("constant int TABLE[] = {4, 5};" + source, data, size=1).findings
    assert data[0] == 15


@pytest.mark.parametrize(
    ("leaf", "kernel"),
    [
        ("if (native_sin((float)v) > 0) p[0] = 1; return 0;", "f20(p[0], p);"),
        ("p[0] = 1; return 0;", "if (native_sin((float)p[0]) > 0) f20(0, p);"),
    ],
)
def test_what_a_device_may_decide_otherwise_is_unspecified_across_a_call(leaf, kernel):
    memory = Allocation(np.zeros(4, np.uint8))
    run(doubling(leaf, kernel), memory, size=1, track_unspecified=True)
    assert np.all(memory.shadow & UNSPECIFIED)


def test_a_function_is_compiled_when_it_is_first_reached(monkeypatch):
    keep_every_call(monkeypatch)
    lowered, lower = [], pipeline.lower_routine
    monkeypatch.setattr(
        pipeline, "lower_routine", lambda x, *more: lowered.append(x.name) or lower(x, *more)
    )
    source = """int f(int x) { return x + 1; } int g(int x) { return x + 2; }
        kernel void k(global int *p) { *p = *p ? g(*p) : f(*p); }"""
    kernel, data = compile_kernel(compile_source(source), "k"), np.zeros(1, np.int32)
    for expected in (["f"], ["f", "g"], ["f", "g"]):
        kernel.run(launch([data], 1))
        assert lowered == expected
    assert data[0] == 5


class CalledCase(Case):
    """The body of the kernel is a function that the kernel calls."""

    def source(self, fixed):
        text = super().source(fixed)
        head = re.search(r"__kernel void k(\([^)]*\))", text)[1]
        call = f"body({', '.join(re.findall(r'([a-z]+)[,)]', head))});"
        return text.replace("__kernel void k", "void body") + f"\nkernel void k{head} {{ {call} }}"


def test_planted_bugs_and_their_twins_fare_alike_in_a_function_that_stays_a_call(monkeypatch):
    every = BUGS + VALUE_BUGS + CORRECT
    chosen = [x for n, x in enumerate(every) if x.helpers or x.promise or n % 4 == 0]
    cases = [
        CalledCase(**dataclasses.asdict(case))
        for case in chosen
        if not (re.search(r"\b_*(local|constant) \w+ \w", case.body) or case.left_to_driver)
    ]

    def verdicts():
        return {
            (case.name, fixed): {(x.kind, x.line) for x in case.findings(fixed)}
            for case in cases
            for fixed in ((False, True) if case.kind else (True,))
        }

    inlined = verdicts()
    keep_every_call(monkeypatch)
    assert verdicts() == inlined


def test_random_programs_give_the_same_bits_with_calls_inlined_or_not(monkeypatch):
    def results():
        for program in map(generate, range(12)):
            result = compare.run(Simulated(PRELUDE + program.source), program)
            yield [array.tobytes() for array in result.arrays if array is not None], result.findings

    inlined = list(results())
    keep_every_call(monkeypatch)
    assert list(results()) == inlined


def test_a_generated_program_with_guarded_headers_agrees_with_the_driver(tmp_path, monkeypatch):
    keep_every_call(monkeypatch)
    source = large.generate(tmp_path, lines=300, depth=4).read_text()
    args = [np.zeros(4, np.uint32), np.random.default_rng(0).integers(0, 1 << 32, 256, np.uint32)]
    options = f"-I{tmp_path}"
    ours = Simulated(source, options=[options]).run("walk", args, 4, 4)
    theirs = Driven(source, f"{options} -cl-opt-disable").run("walk", args, 4, 4)
    assert not ours.findings and np.array_equal(ours.arrays[0], theirs.arrays[0])
