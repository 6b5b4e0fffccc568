"""Results that the specification fixes, held against it and against exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from simgpu.clc.types import DOUBLE, FLOAT, INT
from simgpu.lanes.intrinsics import math as builtins
from tests.lanes.builtins.values import argument, ulps_apart

INF, NAN = math.inf, math.nan
both_precisions = pytest.mark.parametrize("scalar", [FLOAT, DOUBLE], ids=str)

# Name, arguments (a Python int is an int), results.
EDGE_CASES = [
    ("sinpi", [1.0], [0.0]),
    ("sinpi", [-3.0], [-0.0]),
    ("sinpi", [-0.0], [-0.0]),
    ("sinpi", [INF], [NAN]),
    ("cospi", [0.5], [0.0]),
    ("cospi", [-2.5], [0.0]),
    ("cospi", [1e30], [1.0]),
    ("tanpi", [2.0], [0.0]),
    ("tanpi", [1.0], [-0.0]),
    ("tanpi", [-1.0], [0.0]),
    ("tanpi", [0.5], [INF]),
    ("tanpi", [1.5], [-INF]),
    ("atanpi", [-0.0], [-0.0]),
    ("atanpi", [INF], [0.5]),
    ("atan2pi", [0.0, -0.0], [1.0]),
    ("atan2pi", [-INF, -INF], [-0.75]),
    ("fract", [-0.0], [-0.0, -0.0]),
    ("fract", [-INF], [-0.0, -INF]),
    ("fract", [NAN], [NAN, NAN]),
    ("frexp", [INF], [INF, 0]),
    ("lgamma_r", [0.0], [INF, 0]),
    ("lgamma_r", [-2.0], [INF, 0]),
    ("lgamma_r", [2.0], [0.0, 1]),
    ("tgamma", [-0.0], [-INF]),
    ("tgamma", [-1.0], [NAN]),
    ("tgamma", [-200.5], [-0.0]),
    ("tgamma", [11.0], [3628800.0]),
    ("pow", [-INF, 0.5], [INF]),
    ("pow", [-0.0, 0.5], [0.0]),
    ("pow", [-0.0, -INF], [INF]),
    ("pown", [NAN, 0], [1.0]),
    ("pown", [-0.0, -3], [-INF]),
    ("powr", [1.0, INF], [NAN]),
    ("powr", [0.0, 0.0], [NAN]),
    ("powr", [-0.0, -1.0], [INF]),
    ("rootn", [-8.0, 3], [-2.0]),
    ("rootn", [-4.0, 2], [NAN]),
    ("rootn", [4.0, 0], [NAN]),
    ("remquo", [7.0, 2.0], [-1.0, 4]),
    ("remquo", [1.0, 0.0], [NAN, 0]),
    ("round", [-0.25], [-0.0]),
    ("round", [2.5], [3.0]),
    ("rint", [2.5], [2.0]),
    ("sign", [NAN], [0.0]),
    ("sign", [-0.0], [-0.0]),
]


@np.errstate(all="ignore")
def evaluate(name, scalar, *args):
    types = [INT if arg.dtype == np.int32 else scalar for arg in args]
    return builtins.lookup(name, types, scalar).call(*args)


@both_precisions
@pytest.mark.parametrize(("name", "args", "results"), EDGE_CASES, ids=str)
def test_edge_cases_have_the_values_that_the_specification_lists(scalar, name, args, results):
    def typed(values):
        return [np.array([v], np.int32 if isinstance(v, int) else scalar.dtype) for v in values]

    got = evaluate(name, scalar, *typed(args))
    for ours, want in zip(got if len(results) > 1 else [got], typed(results), strict=True):
        assert ours.dtype == want.dtype
        assert not ulps_apart(ours, want).any(), ours


@both_precisions
def test_log1p_keeps_the_smallest_number(scalar):
    tiny = -np.finfo(scalar.dtype).smallest_subnormal
    assert evaluate("log1p", scalar, tiny) == tiny


def rounded(exact, dtype):
    """Round a Fraction to the nearest value of `dtype`, ties to even."""
    limits = np.finfo(dtype)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    nearest = round(exact / unit) * unit
    return float(nearest) if abs(nearest) <= float(limits.max) else INF * (1 if exact > 0 else -1)


def fma_arguments(dtype):
    """Short fractions meet many ties; the exponents put the sum near both ends of the range."""
    rng, limits, count = np.random.default_rng(1), np.finfo(dtype), 4000
    bits = limits.nmant

    def fractions():
        sparse = 1 + sum(2.0 ** -rng.integers(1, bits + 1, count) for _ in range(2)) / 2
        return np.where(rng.random(count) < 0.7, sparse, rng.uniform(1, 2, count)).astype(dtype)

    product = rng.choice([0, limits.minexp - bits // 2, limits.minexp - bits, limits.maxexp], count)
    product += rng.integers(-4, 2, count)
    a, b = np.ldexp(fractions(), product // 2), np.ldexp(fractions(), product - product // 2)
    gap = rng.choice([0, 1, -bits, bits, bits + 1, -2 * bits, -5 * bits, 5 * bits], count)
    exponent = np.clip(product + gap, limits.minexp - bits, limits.maxexp - 2)
    c = np.ldexp(fractions(), exponent) * rng.choice([-1, 1], count).astype(dtype)
    with np.errstate(over="ignore"):
        return a, b, np.where((rng.random(count) < 0.1) & np.isfinite(a * b), -a * b, c)


@both_precisions
def test_fma_rounds_once(scalar):
    args = fma_arguments(scalar.dtype)
    exact = [
        Fraction(a) * Fraction(b) + Fraction(c)
        for a, b, c in zip(*(arg.tolist() for arg in args), strict=True)
    ]
    want = np.array([rounded(value, scalar.dtype) for value in exact], scalar.dtype)
    np.testing.assert_array_equal(evaluate("fma", scalar, *args), want)
    with np.errstate(all="ignore"):
        assert (args[0] * args[1] + args[2] != want).sum() > 100


@pytest.mark.parametrize(
    ("name", "reference", "low", "high", "ulps"),
    [
        ("erf", math.erf, -6, 6, 3),
        ("erf", math.erf, -0.02, 0.02, 3),
        ("erfc", math.erfc, -6, 28, 6),
        ("tgamma", math.gamma, -180, 171, 14),
        ("tgamma", math.gamma, -10, 10, 14),
        ("lgamma", math.lgamma, 4, 1000, 8),
    ],
)
def test_special_functions_follow_pythons_over_their_range(name, reference, low, high, ulps):
    x = np.random.default_rng(2).uniform(low, high, 20_000)
    want = np.array([reference(value) for value in x])
    assert ulps_apart(evaluate(name, DOUBLE, x), want).max() <= ulps


@pytest.mark.parametrize("n", [2, 3, -5, 17])
def test_rootn_is_close_at_every_magnitude(n):
    x = np.abs(argument("double", 0))
    x = x[np.isfinite(x) & (x > 0)][-400:]
    for value, root in zip(x.tolist(), evaluate("rootn", DOUBLE, x, np.int32(n)), strict=True):
        assert abs(Fraction(root) ** n / Fraction(value) - 1) < abs(n) * Fraction(3, 2**52)
