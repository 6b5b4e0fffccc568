"""Whole kernels against NumPy, and what compiling them promises."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks import simulator_kernels
from simgpu.clc import limits
from simgpu.errors import UnsupportedError
from tests.lanes.engine import compiled, launch, run

SMALL = {
    "saxpy": 1 << 16,
    "matrix_product": 48,
    "stencil": 160,
    "reduction": 1 << 15,
    "scan": 1024,
    "histogram": 2048,
    "mandelbrot": 32,
    "n_body": 64,
    "one_item": 300,
    "straggler": 1,
    "float_bins": 1024,
}
both_ways = pytest.mark.parametrize("optimize", [True, False])


@both_ways
@pytest.mark.parametrize("name", SMALL)
def test_the_benchmarks_kernels_agree_with_numpy(name, optimize):
    case = getattr(simulator_kernels, name)(SMALL[name])
    args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in case.args]
    sizes = {"size": case.global_size, "local": case.local_size}
    assert not run(case.source, *args, **sizes, optimize=optimize).findings
    result, floats = args[case.output], args[case.output].dtype.kind == "f"
    np.testing.assert_allclose(result, case.expected, 1e-4 * floats, 1e-4 * floats)


@both_ways
def test_every_work_item_of_a_large_range_knows_its_ids(optimize):
    source = """kernel void k(global uint *out) {
        size_t at = 0;
        for (int d = 2; d >= 0; d--)
            at = at * get_global_size(d) + get_global_id(d) - get_global_offset(d);
        for (int d = 0; d < 4; d++)
            out[4 * at + d] = get_global_id(d) + 100 * get_local_id(d) + 10000 * get_group_id(d);
    }"""
    size, local, offset = (36, 35, 30), (4, 5, 3), (7, 0, 2)
    out = np.ones((*size[::-1], 4), np.uint32)
    assert not run(source, out, size=size, local=local, offset=offset, optimize=optimize).findings
    for axis, ids in enumerate(np.indices(size[::-1])[::-1]):
        expected = ids + offset[axis] + 100 * (ids % local[axis]) + 10000 * (ids // local[axis])
        assert np.array_equal(out[..., axis], expected)
    assert not out[..., 3].any()


@both_ways
def test_pointers_may_differ_by_lane_and_lie_in_memory(optimize):
    source = """typedef struct { global int *row; int *own; } Pair;
    kernel void k(global int *even, global int *odd) {
        int i = get_global_id(0), small = 1, large = 100;
        Pair pairs[2] = {{even, &small}, {odd, &large}};
        Pair ours = pairs[i % 2];
        *ours.own += i;
        ours.row[i / 2] = small + large;
    }"""
    even, odd = np.zeros((2, 4), np.int32)
    assert not run(source, even, odd, size=8, optimize=optimize).findings
    assert (even.tolist(), odd.tolist()) == ([101, 103, 105, 107], [102, 104, 106, 108])


@both_ways
def test_packed_and_large_structs_are_copied_whole(optimize):
    source = """typedef struct __attribute__((packed)) { char tag; double x; short many[70]; } S;
    S twice(S s) { s.x *= 2; s.many[69] += s.tag; return s; }
    kernel void k(global S *all, S first) {
        int i = get_global_id(0);
        all[i] = twice(i ? all[i] : first);
    }"""
    data = np.ones(3, [("tag", "i1"), ("x", "f8"), ("many", "i2", 70)])
    data["x"], first = [0, 1.5, -4], data[:1].copy()
    assert not run(source, data, first.tobytes(), size=3, optimize=optimize).findings
    assert data["x"].tolist() == [2, 3, -8] and (data["many"] == [1] * 69 + [2]).all()


def test_a_long_chain_of_else_ifs_takes_one_arm_and_may_be_jumped_into():
    arms = [f"if (tests++, i <= {k}) out[i] += {k};" for k in range(400)]
    arms[70] = "if (tests++, i <= 70) { inside: out[i] += 70; }"
    arms[90] = "if (tests++, i <= 90) continue;"
    source = f"""kernel void k(global int *out) {{
        int i = get_global_id(0), tests = 0;
        do {{
            if (i == 5) goto inside;
            {" else ".join(arms)} else out[i] = -1;
            out[i] += 1000 * tests;
        }} while (0);
    }}"""
    out, expected = np.zeros(401, np.int32), np.arange(401) * 1001 + 1000
    expected[[5, 90, 400]] = 70, 0, 399_999
    assert not run(source, out, size=401).findings
    assert np.array_equal(out, expected)


def test_long_chains_need_no_deep_python():
    chain = " else ".join(f"if (i == {k}) out[i] = {k * k};" for k in range(120))
    cases = " ".join(f"case {k}: out[i] += {k}; break;" for k in range(300))
    source = f"""kernel void k(global int *out) {{
        int i = get_global_id(0);
        {chain}
        switch (i) {{ {cases} }}
        out[i] += {" + ".join(["i"] * 600)};
    }}"""
    out, ids = np.zeros(120, np.int32), np.arange(120)
    assert not run(source, out, size=120).findings
    assert np.array_equal(out, ids * ids + 601 * ids)


@both_ways
def test_loops_nest_deeper_than_pythons(optimize):
    loops = "".join(f"for (int j = 0; j < 1 + (i == {k} || {k} == 30); j++) " for k in range(50))
    source = f"""kernel void k(global int *out) {{
        int i = get_global_id(0), s = 0;
        {loops} {{ if (++s == 3) {{ out[i] = -1; return; }} }}
        out[i] = s;
    }}"""
    out = np.zeros(64, np.int32)
    assert not run(source, out, size=64, optimize=optimize).findings
    assert out.tolist() == [-1 if i < 50 and i != 30 else 2 for i in range(64)]


@both_ways
def test_branches_nest_deeper_than_pythons(optimize):
    depth = limits.NESTING - 10
    inward = "".join(f"if (i > {k}) {{ s += {k}; " for k in range(depth))
    source = f"""kernel void k(global int *out) {{
        int i = get_global_id(0), s = 0;
        {inward} {"out[i]++; } else s = -s;" * depth}
        out[i] += 1000 * s;
    }}"""
    out, ids = np.zeros(256, np.int32), np.arange(256)
    assert not run(source, out, size=256, optimize=optimize).findings
    passed = np.minimum(ids, depth)
    sums = passed * (passed - 1) // 2 * np.where(ids < depth, -1, 1)
    assert np.array_equal(out, passed + 1000 * sums)


def test_calls_that_multiply_without_end_are_refused_quickly():
    calls = "".join(f"int f{k + 1}(int x) {{ return f{k}(f{k}(x)); }}\n" for k in range(40))
    source = f"int f0(int x) {{ return x + 1; }}\n{calls}kernel void k(int x) {{ f40(x); }}"
    with pytest.raises(UnsupportedError, match="its calls multiply"):
        compiled(source)


def test_names_and_comments_of_the_source_stay_text():
    source = '''kernel void lambda(global int *lanes, int run, int None) {
        int when = run + None, load = 2; /* """ \\N{ \f raise SystemExit */
        if (when) lanes[0] = when * load;
    }'''
    out = np.zeros(1, np.int32)
    run(source, out, np.int32(3), np.int32(4), size=1)
    assert out[0] == 14
    assert "# 3: if (when) lanes[0] = when * load;" in compiled(source).source


def test_the_optimiser_keeps_a_struct_and_a_small_branch_in_registers():
    source = """typedef struct { float x, y; } P;
    void bound(P *p) { if (p->x > p->y) p->x = p->y; }
    kernel void k(global float *out, float a) {
        P p = {get_global_id(0), a}; bound(&p); out[0] = p.x;
    }"""
    plain, optimized = (compiled(source, optimize).source for optimize in (False, True))
    assert "load(" in plain and "when(" in plain
    assert "load(" not in optimized and "when(" not in optimized


def test_no_warning_of_numpy_gets_out():
    source = """kernel void k(global float *out, int big, float zero) {
        out[0] = big * big + 1 / zero
            + convert_int_sat(zero / zero) + (float)1e300 * log(zero);
    }"""
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        outcome = run(source, np.zeros(1, np.float32), np.int32(2**30), np.float32(0), size=1)
    assert not outcome.findings


def test_threads_can_share_a_compiled_kernel():
    case = simulator_kernels.scan(2048)
    kernel = compiled(case.source)

    def scanned(factor):
        out = case.args[0].copy()
        outcome = kernel.run(launch([out, case.args[1] * factor, 1024], 2048, 256))
        return not outcome.findings and np.array_equal(out, case.expected * factor)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(scanned, range(24)))


def test_an_extern_in_a_block_hides_a_local_of_the_same_name():
    source = """
        __constant int n = 3;
        __kernel void k(__global int *out) {
            int n = 1;
            { extern __constant int n; out[0] = n; }
            out[1] = n;
        }"""
    out = np.zeros(2, np.int32)
    run(source, out, size=1)
    assert out.tolist() == [3, 1]


def test_calls_nest_as_deeply_as_the_front_end_allows():
    depth = limits.NESTING - 2
    chain = "".join(f"int f{n + 1}(int x) {{ return f{n}(x) + 1; }}" for n in range(depth))
    kernel = f"__kernel void k(__global int *out) {{ out[0] = f{depth}(out[0]); }}"
    out = np.zeros(1, np.int32)
    run("int f0(int x) { return x; }" + chain + kernel, out, size=1)
    assert out[0] == depth
