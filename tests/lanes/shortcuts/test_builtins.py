"""Each fast form of a built-in gives the bits that the general one gives on arrays."""

import numpy as np

from simgpu.clc.types import SCALARS, Vector, element_of, width_of
from simgpu.lanes.intrinsics import math
from simgpu.lanes.intrinsics.math import scalars
from simgpu.lanes.intrinsics.math.entry import components_of
from simgpu.lanes.shortcuts import builtins

COUNT = 400
EDGES = [0, -0.0, 1, -1, 0.5, -0.5, 2.5, 0.49999997, 1e-42, -1e-30, 3e38, 1e300, 1e-300, 2.0**31]
EDGES += [np.inf, -np.inf, np.nan]
TWO = """atan2 atan2pi copysign native_divide fdim fmax fmin fmod hypot max min pow powr native_powr
    step abs_diff add_sat hadd mul24 mul_hi rhadd rotate sub_sat isequal isgreater isgreaterequal
    isless islessequal isnotequal cross distance dot fast_distance"""
THREE = "bitselect clamp fma mad mad24 mad_hi mad_sat mix smoothstep"


def named(text):
    """Return a type from a name such as `float4`."""
    scalar = text.rstrip("0123456789")
    return Vector(SCALARS[scalar], int(text[len(scalar) :])) if scalar != text else SCALARS[text]


def calls():
    """Yield the name, the types of the arguments and the type of the result."""

    def same(name, type, result=None):
        count = 3 if name in THREE.split() else 2 if name in TWO.split() else 1
        return name, [type] * count, result or type

    for type, mask in (("float", "int"), ("double", "long")):
        dtype = SCALARS[type].dtype
        names = {*builtins._on_floats(dtype), *builtins._UFUNCS, "clamp", "fmax", "min", "floor"}
        names |= {*scalars.FROM_DOUBLE, "native_powr", "half_exp"} if type == "float" else set()
        for name in sorted(names - {"divide", "recip"} | {"native_divide", "native_recip"}):
            if name in ("ldexp", "pown", "rootn"):
                yield name, [type, "int"], type
            elif name == "cross" or name.startswith("fast_"):
                yield same(name, f"{type}4")
            else:
                yield same(name, type)
        yield from (same(x, f"{type}3") for x in ("cross", "length", "distance", "normalize"))
        yield from (same(x, type + n, mask + n) for x in builtins._TESTS for n in ("", "2"))
        yield from (("select", [type + n, type + n, "u" + mask + n], type + n) for n in ("", "2"))
        for target in ("int_rte", "uchar_sat", "long_sat_rtp", "uint_rtn"):
            yield f"convert_{target}", [type], target.split("_")[0]
    for type in ("char", "ushort", "int", "uint", "long", "ulong"):
        names = set(builtins._on_integers(SCALARS[type].dtype)) - {"all", "any", "upsample"}
        names -= set() if "int" in type else {"mad24", "mul24"}
        yield from (
            same(x, type, "u" * ("abs" in x and type[0] != "u") + type) for x in sorted(names)
        )
        yield "convert_short_sat", [type], "short"
    yield from (same(name, "int4", "int") for name in ("all", "any"))
    yield "upsample", ["short", "ushort"], "int"
    yield "select", ["int2", "int2", "int2"], "int2"
    yield "shuffle2", ["float2", "float2", "uint8"], "float8"
    yield "as_char8", ["uint2"], "char8"


def numbers(chance, dtype):
    if dtype.kind == "f":
        values = chance.standard_normal(COUNT) * chance.choice([0.3, 1, 30], COUNT)
        return np.where(chance.random(COUNT) < 0.3, chance.choice(EDGES, COUNT), values).astype(
            dtype
        )
    limits = np.iinfo(dtype)
    values = chance.integers(limits.min, limits.max, COUNT, dtype, endpoint=True)
    values[:20] = chance.choice(np.array([limits.min, limits.max], dtype), 20)
    return chance.permutation(values >> chance.choice([0, limits.bits - 4], COUNT).astype(dtype))


def test_every_fast_form_gives_the_bits_of_the_general_one():
    with np.errstate(all="ignore"):
        for name, args, result in calls():
            check(name, list(map(named, args)), named(result))


def check(name, types, result):
    builtin, chance = math.lookup(name, types, result), np.random.default_rng(0)
    widths = [1 if builtin.componentwise else width_of(type) for type in types]
    vectors = [
        tuple(numbers(chance, element_of(type).dtype) for _ in range(width))
        for type, width in zip(types, widths, strict=True)
    ]
    args = [vector if len(vector) > 1 else vector[0] for vector in vectors]
    expected = [np.broadcast_to(x, COUNT) for x in components_of(builtin.call(*args))]
    outside = builtin.domain.excludes(*args) if builtin.domain else np.zeros(COUNT, bool)
    columns = [column for vector in vectors for column in vector]
    fast = builtins.lookup(name, builtin, [x.dtype for x in columns], [x.dtype for x in expected])
    rows = list(zip(*(x if x.dtype.kind == "f" else x.tolist() for x in columns), strict=True))
    answered, several = 0, builtin.stores or not builtin.componentwise
    for at, row in enumerate(rows):
        if (ours := fast(*row)) is None:
            continue
        answered += 1
        assert not outside[at], (name, row)
        for value, column in zip(ours if several else [ours], expected, strict=True):
            right = column[at]
            if column.dtype.kind == "f":
                same = value.tobytes() == right.tobytes() or (value != value and right != right)
                assert same and type(value) is type(right), (name, row, value, right)
            else:
                error = value - int(right)
                assert not (error if several else error % (1 << 8 * right.itemsize)), (name, row)
    assert answered > COUNT // 20, name
