"""The built-ins that mix the components of a vector."""

import itertools

import numpy as np
import pytest

from simgpu.clc.types import INTEGERS, SCALARS, UNSIGNED, VECTOR_WIDTHS, shaped
from tests.lanes.builtins.catalogue import NUMBERS
from tests.lanes.builtins.machines import Driven, Simulated
from tests.lanes.builtins.values import COUNT, argument

LANES = COUNT // 16


def name_of(element, width):
    return str(shaped(SCALARS[str(element)], width))


def load(element, width, array):
    pointer = f"((__global const {element} *){array})"
    return f"{pointer}[i]" if width == 1 else f"vload{width}(i, {pointer})"


def evaluate(machine, expressions, a, b):
    """Return the value in each lane of each (element, width, text), where `a` and `b` are bytes."""
    lines = []
    for slot, (element, width, text) in enumerate(expressions):
        pointer = f"((__global {element} *)(out + {slot * COUNT * 8}))"
        lines.append(
            f"{pointer}[i] = {text};" if width == 1 else f"vstore{width}({text}, i, {pointer});"
        )
    source = """#pragma OPENCL EXTENSION cl_khr_fp64 : enable
        __kernel void k(__global uchar *out, __global const uchar *a, __global const uchar *b) {
            size_t i = get_global_id(0);
    """
    out = np.zeros((len(expressions), COUNT * 8), np.uint8)
    result = machine(source + "\n".join(lines) + "}").run("k", [out, a, b], LANES, 1)
    assert not result.findings, result.findings[0]
    return [
        row.view(SCALARS[str(element)].dtype)[: LANES * width].reshape(LANES, width)
        for row, (element, width, _) in zip(result.arrays[0], expressions, strict=True)
    ]


def assert_bits_agree(expressions):
    a, b = np.random.default_rng(0).integers(0, 256, (2, COUNT * 8), np.uint8)
    ours, theirs = (evaluate(machine, expressions, a, b) for machine in (Simulated, Driven))
    for (_, _, text), got, want in zip(expressions, ours, theirs, strict=True):
        assert got.tobytes() == want.tobytes(), text


def test_shuffles_agree_with_the_driver():
    expressions = []
    widths = itertools.cycle(itertools.product([2, 4, 8, 16], repeat=2))
    for element, (source, target) in zip(NUMBERS * 2, widths, strict=False):
        mask_element = UNSIGNED[SCALARS[element].size]
        x, y, mask = (
            load(element, source, "a"),
            load(element, source, "b"),
            load(mask_element, target, "b"),
        )
        fixed = f"({name_of(mask_element, target)})({', '.join(map(str, range(target, 0, -1)))})"
        expressions += [
            (element, target, f"shuffle({x}, {mask})"),
            (element, target, f"shuffle2({x}, {y}, {mask})"),
            (element, target, f"shuffle2({x}, {y}, {fixed})"),
        ]
    assert_bits_agree(expressions)


def test_any_and_all_agree_with_the_driver():
    signed = [scalar for scalar in INTEGERS if scalar.kind == "i"]
    assert_bits_agree(
        [
            ("int", 1, f"{name}({load(element, width, 'a')})")
            for name, element, width in itertools.product(
                ["any", "all"], signed, [1, *VECTOR_WIDTHS]
            )
        ]
    )


def test_reinterpreting_as_another_width_agrees_with_the_driver():
    shapes = list(itertools.product(NUMBERS, [1, 2, 4, 8, 16]))
    pairs = [
        (source, target)
        for source, target in itertools.product(shapes, repeat=2)
        if source[1] != target[1]
        and SCALARS[source[0]].size * source[1] == SCALARS[target[0]].size * target[1]
    ]
    pairs = [*pairs[::3], (("float", 4), ("int", 3)), (("uchar", 16), ("uint", 3))]
    assert_bits_agree(
        [(*target, f"as_{name_of(*target)}({load(*source, 'a')})") for source, target in pairs]
    )


def test_a_scalar_argument_serves_every_component():
    ints, floats = load("short", 8, "a"), f"convert_float4({load('char', 4, 'a')})"
    scalar = f"(float){load('char', 1, 'b')}"
    on_floats = [f"{name}({floats}, {scalar})" for name in ("fmin", "fmax", "min", "max")]
    on_floats += [f"clamp({floats}, -3.0f, 50.0f)", f"mix({floats}, (float4)({scalar}), 0.25f)"]
    on_floats += [f"step({scalar}, {floats})", f"smoothstep(0.0f, 16.0f, {floats})"]
    on_floats += [f"ldexp({floats}, (int)i % 9)"]
    on_ints = [f"min({ints}, (short)i)", f"max({ints}, (short)i)"]
    on_ints += [f"clamp({ints}, (short)-i, (short)i)"]
    assert_bits_agree(
        [("float", 4, text) for text in on_floats] + [("short", 8, text) for text in on_ints]
    )


def _length(p):
    return np.hypot.reduce(np.abs(p), axis=1, keepdims=True)


def _normalize(p):
    infinite = np.isinf(p).any(axis=1, keepdims=True)
    p = np.where(infinite, np.where(np.isinf(p), np.sign(p), 0 * p), p)
    largest = np.abs(p).max(axis=1, keepdims=True)
    return np.where(largest == 0, p, p / largest / _length(p / largest))


def geometric(element):
    for width in (1, 2, 3, 4):
        p, q = load(element, width, "a"), load(element, width, "b")
        yield element, 1, f"dot({p}, {q})"
        for prefix in ["", "fast_"] if element == "float" else [""]:
            yield element, 1, f"{prefix}length({p})"
            yield element, 1, f"{prefix}distance({p}, {q})"
            yield element, width, f"{prefix}normalize({p})"
        if width >= 3:
            yield element, width, f"cross({p}, {q})"


@pytest.mark.parametrize("element", ["float", "double"])
def test_geometric_functions_agree_with_the_driver(element):
    dtype = SCALARS[element].dtype
    a, b = np.random.default_rng(0).uniform(-2, 2, (2, COUNT)).astype(dtype)
    a[:12] = 0
    expressions = list(geometric(element))
    ours, theirs = (evaluate(machine, expressions, a, b) for machine in (Simulated, Driven))
    for (_, _, text), got, want in zip(expressions, ours, theirs, strict=True):
        tolerance = np.finfo(dtype).eps * (8192 if "fast_" in text else 16)
        np.testing.assert_allclose(got, want, atol=tolerance, err_msg=text)


@pytest.mark.parametrize("element", ["float", "double"])
@np.errstate(all="ignore")
def test_geometric_functions_agree_with_the_driver_on_nan_infinity_and_zeros(element):
    dtype = SCALARS[element].dtype
    edges = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -2, 3], dtype)
    a, b = np.random.default_rng(0).choice(edges, (2, COUNT))
    expressions = [each for each in geometric(element) if "fast_" not in each[2]]
    ours, theirs = (evaluate(machine, expressions, a, b) for machine in (Simulated, Driven))
    for (_, width, text), got, want in zip(expressions, ours, theirs, strict=True):
        if width == 1 and text.startswith("normalize"):
            want[np.isnan(a[:LANES])] = np.nan  # so says the specification; PoCL has 0
        np.testing.assert_allclose(got, want, rtol=16 * np.finfo(dtype).eps, err_msg=text)


@pytest.mark.parametrize("element", ["float", "double"])
@pytest.mark.parametrize("width", [1, 2, 3, 4])
@np.errstate(all="ignore")
def test_length_and_normalize_survive_huge_tiny_and_infinite_components(element, width):
    a = np.random.default_rng(0).permutation(argument(element, 0))
    p = load(element, width, "a")
    expressions = [(element, 1, f"length({p})"), (element, width, f"normalize({p})")]
    length, unit = evaluate(Simulated, expressions, a, a)
    vectors = a[: LANES * width].reshape(LANES, width)
    limits = np.finfo(a.dtype)
    close = {"rtol": 4 * limits.eps, "atol": 2 * limits.smallest_subnormal}
    numbers = ~np.isnan(vectors).any(axis=1)
    np.testing.assert_allclose(length[numbers], _length(vectors)[numbers], **close)
    np.testing.assert_allclose(unit, _normalize(vectors), **close)
