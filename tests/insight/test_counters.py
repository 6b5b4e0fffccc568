import inspect
import json
from collections import Counter

import numpy as np
import pytest

import simgpu
from benchmarks import nsight
from benchmarks.nsight_kernels import scattered
from simgpu.insight.counters import FIELDS, Counters
from simgpu.insight.traffic import WarpModel
from tests.insight.inspected import debug_build, inspected
from tests.insight.warp_programs import Program

H100 = json.loads(nsight.RECORDED.read_text())
# For the loads of these, the size of an element and the one that work-item `i` takes.
WIDE_AND_IRREGULAR = {
    "local_double_halves": (8, lambda i: i % 16),
    "local_double_gather": (8, lambda i: scattered(i) % 256),
    "local_double_interleaved": (8, lambda i: i % 16 * 2 + i // 16 % 2),
    "local_float4_gather": (16, lambda i: scattered(i) % 256),
    "local_float4_quarters": (16, lambda i: i % 8),
}
DIFFERENT = {*WIDE_AND_IRREGULAR, "local_float4_broadcast", "double4_copy"}
MODELS = [WarpModel(), WarpModel(), WarpModel(64, 64, 32), WarpModel(16, 8, 16)]


@pytest.fixture
def counting():
    with simgpu.Context("sim", counters=True) as ctx:
        yield ctx


def count(ctx, body, size=64, local=None, helpers=""):
    source = f"""{helpers}__kernel void k(__global float *o, __global float *a, __global int *c) {{
        int i = get_global_id(0), j = get_global_id(1), l = get_local_id(0);
        {body}
    }}"""
    args = ctx.zeros(1 << 14), ctx.zeros(1 << 14), ctx.zeros(1, np.int32)
    return ctx.program(source).k(*args, global_size=size, local_size=local or size).counters


@pytest.mark.parametrize("name", sorted(H100.keys() - DIFFERENT))
def test_the_counts_are_those_of_nsight_compute(name):
    assert nsight.simulated(name) == H100[name]


@pytest.mark.parametrize("name", WIDE_AND_IRREGULAR)
def test_the_gpu_differs_where_it_serves_a_wide_local_load_in_parts_of_a_warp(name):
    size, element = WIDE_AND_IRREGULAR[name]

    def passes(lanes):
        parts = [set(part) for part in element(np.arange(4096)).reshape(-1, lanes).tolist()]
        return sum(max(Counter(x % (128 // size) for x in part).values()) for part in parts)

    assert (nsight.simulated(name)[4], H100[name][4]) == (passes(32), passes(128 // size))


@pytest.mark.parametrize("seed", range(24))
def test_random_programs_count_as_by_brute_force_with_and_without_the_optimiser(seed):
    program, model = Program(seed), MODELS[seed % len(MODELS)]
    expected, _ = program.brute_force(model)
    for optimize in (True, False):
        sizes = program.global_size, program.local_size
        built = debug_build(program.source)
        outcome, _ = inspected(built, program.args(), *sizes, optimize=optimize, counters=model)
        fields = [name for name in FIELDS if name != "flops"]
        lines = {
            x.line: +Counter({f: getattr(x, f) for f in fields}) for x in outcome.counters().lines
        }
        assert {line: counts for line, counts in lines.items() if counts} == expected


def test_work_is_counted_for_each_work_item(counting):
    counters = count(
        counting,
        """float x = a[i] * 2 + 1, unused = x / 3;
        if (i < 10) { atomic_inc(c); x = fma(x, x, -x); }
        barrier(CLK_LOCAL_MEM_FENCE);
        o[i] = dot((float4)(x) * 2, (float4)(x)) + sqrt(x);""",
    )
    assert [(line.line, line.flops) for line in counters.lines if line.flops] == [
        (3, 64 * 3),
        (4, 10 * 2),
        (6, 64 * (4 + 7 + 1 + 1)),
    ]
    assert (counters.atomics, counters.barriers) == (10, 64)
    assert (counters.bytes_loaded, counters.bytes_stored) == (256, 256)


def test_a_goto_adds_no_branch_of_its_own(counting):
    counters = count(
        counting, "again: if (i >= 32) goto done; i += 32; goto again; done: o[l] = 1;"
    )
    assert (counters.branches, counters.divergent_branches) == (3, 0)
    assert counters.global_store_requests == 2


def test_a_warp_whose_lanes_go_to_two_buffers_makes_one_request(counting):
    counters = count(counting, "(i & 1 ? o : a)[i] = 1;")
    assert (counters.global_store_requests, counters.global_store_sectors) == (2, 16)


def test_an_asynchronous_copy_counts_as_the_loop_that_it_stands_for(counting):
    body = "__local float t[128]; event_t e = async_work_group_strided_copy(t, a, 128, 8, 0);"
    counters = count(counting, body + "wait_group_events(1, &e);")
    assert (counters.global_load_requests, counters.global_load_sectors) == (4, 128)
    assert (counters.local_store_requests, counters.local_store_passes) == (4, 4)


def test_a_contended_swap_counts_alike_with_and_without_the_optimiser():
    program = debug_build("""__kernel void k(__global int *c) {
        int seen = *c, old;
        do { old = seen; seen = atomic_cmpxchg(c, old, old + 1); } while (seen != old);
    }""")
    args = [np.zeros(1, np.int32)]
    runs = [inspected(program, args, 256, 64, optimize=x, counters=WarpModel()) for x in (1, 0)]
    assert runs[0][0].counters() == runs[1][0].counters()
    assert [(outcome.findings, args[0][0]) for outcome, args in runs] == [([], 256)] * 2


def test_the_sizes_are_those_of_the_profile(tmp_path):
    profile = tmp_path / "wide.toml"
    profile.write_text("version = 1\n[[device]]\nwarp_size = 64\nsector_bytes = 128\n")
    with simgpu.Context("sim", profile=profile, counters=True) as ctx:
        counters = count(ctx, "o[i] = a[i + 1];", 128)
    assert (counters.global_load_requests, counters.global_load_sectors) == (2, 6)


@pytest.mark.parametrize(
    ("body", "size", "words"),
    [
        ("o[64 * i] = 1;", 64, "the store to `o` takes 32 sectors a request, where 4 would do"),
        ("o[i] = a[64 * i];", 64, "neighbouring work-items are 256 bytes apart"),
        ("if (i % 3) return; o[i] = a[64 * i];", 64, "neighbouring work-items are 256 bytes apart"),
        ("o[i] = a[i * i * 37 % 4096];", 64, "scattered"),
        ("o[j * 64 + i] = 1;", (2, 32), "with 2 of its work-items in each"),
        ("typedef struct { float x, y, z; } P; ((__global P *)o)[i].x = 1;", 64, "12 bytes apart"),
        ("__local float t[64][32]; t[l][0] = 1;", 64, "meet in 1 of the 32 banks"),
        ("if (i & 1) a[i / 2] = 1;", 64, "disagree in 2 of 2 tests"),
    ],
)
def test_a_wasteful_line_is_explained(counting, body, size, words):
    assert words in " ".join(str(count(counting, body, size)).split())


@pytest.mark.parametrize(
    "body",
    ["o[i] = a[i + 1] + a[0];", "if (i < 100) o[i] = 1;", "__local float t[256][33]; t[l][0] = 1;"],
)
def test_a_thrifty_line_gets_no_advice(counting, body):
    assert not any(line.advice for line in count(counting, body, 256).lines)


def test_the_listing_has_the_source_beside_its_figures_and_says_what_is_left_out(counting):
    counters = count(counting, "o[i] = twice(a);", helpers=HELPER)
    rows = [row.split() for row in str(counters).splitlines()]
    assert ["8.0", "return", "a[2", "*", "get_global_id(0)];"] in [x[:1] + x[2:] for x in rows]
    assert "Caches, the compiler and time are not modelled" in str(counters)
    assert [(line.line, line.source) for line in counters.lines][1] == (6, "o[i] = twice(a);")
    (request,) = counters.lines[0].requests
    assert request.elements == tuple(range(0, 64, 2)) and request.sectors[:5] == (0, 0, 0, 0, 1)
    assert str(Counters.decoded(json.loads(json.dumps(counters.encoded())))) == str(counters)


HELPER = """float twice(__global float *a) {
    return a[2 * get_global_id(0)];
}
"""


def test_asking_for_counters_that_do_not_exist_says_why(backend):
    with simgpu.Context(backend, counters=True) as ctx:
        event = ctx.elementwise("float *a", "a[i] = 1")(ctx.empty(64))
        if backend == "opencl":
            with pytest.raises(simgpu.UnsupportedError, match='"sim" or "check"'):
                _ = event.counters
            return
        assert event.counters.global_store_sectors == 8
        with ctx.device.alloc(4) as memory, pytest.raises(simgpu.ArgumentError, match="a launch"):
            _ = ctx.device.queue.fill(memory, np.int32(0)).counters
    with simgpu.Context(backend) as ctx, pytest.raises(simgpu.ArgumentError, match="counters=True"):
        _ = ctx.elementwise("float *a", "a[i] = 1")(ctx.empty(64)).counters


SPACED = """__kernel void k(__global int *a) {

    a[get_global_id(0)] = 1;
}"""


def test_a_string_is_listed_by_the_lines_of_its_file_and_generated_text_by_its_figures(counting):
    a, first = counting.zeros(64, np.int32), inspect.currentframe().f_lineno - 7
    listing = counting.program(SPACED).k(a, global_size=64).counters.listing
    assert [at.shown for at in listing] == [("test_counters.py", first + n) for n in range(4)]
    text = str(counting.elementwise("int *a", "a[i] = 2 * i + 1")(a).counters)
    assert "a[i] = 2 * i + 1" in text and "#line" not in text
