"""Reductions, scalars, DLPack, differences of stats, and what a type checker sees."""

import array
import collections
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import simgpu

DOT = ("const float *x, const float *y", "x[i] * y[i]", "a + b", "0", np.float32)


def test_a_reduction_counts_every_element_once_at_any_size(ctx):
    total = ctx.reduction("const int *x, int k", "k * x[i]", "a + b", "0", np.int64)
    for count in (0, 1, 255, 257, 4096, 4097, 70_001):
        data = np.random.default_rng(count).integers(-1000, 1000, count, np.int32)
        result = total(ctx.array(data), 3)
        assert (result.shape, result.dtype) == ((), np.int64)
        assert int(result) == 3 * data.sum()


def test_a_reduction_takes_longer_spans_once_it_has_all_its_groups():
    count = 256 * 2048 * 16 + 77
    with simgpu.Context("opencl") as ctx:
        total = ctx.reduction("const char *x", "x[i] + (long)i", "a + b", "0", np.int64)
        assert total(ctx.full(count, 1, np.int8)).item() == count * (count + 1) // 2


def test_the_result_stays_on_the_device_and_feeds_a_kernel(ctx):
    data = np.random.default_rng(0).random((90, 100), np.float32)
    x = ctx.array(data)[::2, 1:]
    norm = ctx.reduction(*DOT)(x, x, queue=ctx.device.new_queue(out_of_order=True))
    ctx.elementwise("float *x, const float *norm", "x[i] /= *norm")(x, norm)
    assert norm.device_dirty and ctx.stats.bytes_to_host == 0
    part = data[::2, 1:].astype(np.float64)
    np.testing.assert_allclose(x.numpy(), part / (part * part).sum(), rtol=1e-5)


def test_a_sum_of_floats_is_the_same_for_every_seed_and_on_a_driver():
    data = np.random.default_rng(1).normal(size=30_000).astype(np.float32)
    results = set()
    for backend, seed in (("sim", 0), ("sim", 1), ("sim", 2), ("opencl", 0)):
        with simgpu.Context(backend, seed=seed) as ctx:
            total = ctx.reduction("const float *x", "x[i]", "a + b", "0", np.float32)
            results.add(float(total(ctx.array(data))))
    assert [*results] == [pytest.approx(math.fsum(data), abs=1e-3)]


BEST = """typedef struct { float value; int index; } Best;
Best best(float value, int index) { Best made = {value, index}; return made; }"""
VALUES = np.array([3, -7, 9, 0.5], np.float32)
PAIR = np.dtype([("value", "f4"), ("index", "i4")])


@pytest.mark.parametrize(
    ("texts", "dtype", "expected"),
    [
        (("fabs(x[i]) // a comment", "fmin(a, b)", "INFINITY"), np.float64, 0.5),
        (("x[i]", "a && b", "1"), bool, True),
        (("x[i] > 9", "a || b", "0"), bool, False),
        (("(float2)(x[i], i)", "a + b", "0"), np.complex64, 5.5 + 6j),
        (("best(x[i], i)", "a.value > b.value ? a : b", "best(-INFINITY, -1)"), PAIR, (9, 2)),
        (("x[i] > LIMIT", "a + b", "0"), np.uint8, 2),
    ],
)
def test_a_reduction_gives_each_kind_of_value(sim, texts, dtype, expected):
    reduce = sim.reduction("const float *x", *texts, dtype, preamble=BEST, options="-D LIMIT=1")
    assert reduce(sim.array(VALUES)).item() == expected


def test_a_reduction_fits_a_device_with_small_groups(tmp_path):
    (tmp_path / "small.toml").write_text("version = 1\n[[device]]\nmax_work_group_size = 48\n")
    with simgpu.Context("sim", profile=tmp_path / "small.toml") as ctx:
        ones = ctx.full(2000, 1)
        assert ctx.reduction(*DOT)(ones, ones).item() == 2000


def test_mistakes_in_a_reduction_point_at_the_users_text(sim):
    with pytest.raises(simgpu.BuildError, match=r"a \+ c"):
        sim.reduction("const float *x", "x[i]", "a + c", "0", np.float32)
    with pytest.raises(simgpu.HazardError, match=r"(?s)out-of-bounds.*\d +x\[i\] \* y\[i\]"):
        sim.reduction(*DOT)(sim.zeros(9), sim.zeros(8)).item()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.reduction("float k", "k", "a + b", "0", "f4"), "needs a pointer"),
        (lambda ctx: ctx.reduction("float *x", "x[i]", "a + b", 0, "f4"), "takes text"),
        (lambda ctx: ctx.reduction(*DOT[:4], np.float16), "cannot give float16"),
        (lambda ctx: ctx.reduction(*DOT[:4], PAIR), "no typedef"),
        (lambda ctx: ctx.reduction(*DOT)(ctx.zeros(1)), "takes 2 arguments, but got 1"),
        (lambda ctx: ctx.zeros(2).item(), r"shape \(2,\)"),
        (lambda ctx: float(ctx.zeros(0)), "one element"),
        (lambda ctx: np.from_dlpack(ctx.zeros(1), copy=False), "without a copy"),
        (lambda ctx: ctx.zeros(1, name=3), "name must be text"),
    ],
)
def test_bad_input_is_refused(sim, call, message):
    with pytest.raises(simgpu.ArgumentError, match=message):
        call(sim)


def test_one_element_is_a_number_and_only_it_moves(ctx):
    data = ctx.empty((8, 8))
    data.fill(2.5)
    before = ctx.stats
    assert (data[3, 4].item(), float(data[3:4, 4]), int(data[3, 4])) == (2.5, 2.5, 2)
    change = ctx.stats - before
    assert (change.bytes_to_host, change.allocations, change.live_bytes) == (4, 0, 0)


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


def test_dlpack_copies_both_ways(ctx):
    data = np.arange(12, dtype=np.int32).reshape(3, 4)
    buffer = ctx.array(Foreign(data.T))
    ctx.elementwise("int *a", "a[i] += STEP", options=["-D", "STEP=5"])(buffer)
    exported = np.from_dlpack(buffer[1:])
    buffer.fill(0)
    np.testing.assert_array_equal(exported, data.T[1:] + 5, strict=True)
    with pytest.raises(simgpu.ArgumentError, match="through DLPack"):
        ctx.array(Foreign(np.zeros(1, PAIR)))


@pytest.mark.parametrize("kind", [collections.deque, iter, lambda s: array.array("i", s)])
def test_the_lengths_of_an_fft_are_any_sequence(sim, kind):
    data = np.random.default_rng(0).random((4, 6))
    result = simgpu.fft.fftn(sim.array(data), kind([3, 8]), kind([0, 1]))
    np.testing.assert_allclose(result.numpy(), np.fft.fftn(data, [3, 8], [0, 1]), atol=1e-9)


def test_a_type_checker_knows_the_modules_and_refuses_a_misspelt_name(tmp_path):
    code = "import simgpu\nreveal_type(simgpu.fft.fft(simgpu.Context().zeros(4)))\nsimgpu.Contxt"
    (tmp_path / "user.py").write_text(code)
    command = [sys.executable, "-m", "mypy", "--no-error-summary", tmp_path / "user.py"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    revealed, error = done.stdout.splitlines()
    assert "Buffer" in revealed and 'has no attribute "Contxt"' in error
