"""Calls of built-ins with arguments of nearly the right types resolve as they do on PoCL."""

import random

from simgpu.clc import compile_source
from simgpu.clc.dialect import Target
from simgpu.clc.semantics.library import IMAGES, overloads
from simgpu.clc.types import (
    BOOL,
    DOUBLE,
    EVENT,
    FLOAT,
    INT,
    INTEGERS,
    SAMPLER,
    Image,
    Pointer,
    Scalar,
    Vector,
)
from simgpu.errors import BuildError
from tests.clc.pocl import lines_in_error

NAMES = """abs abs_diff any async_work_group_copy atom_add atomic_cmpxchg atomic_min atomic_xchg
bitselect clamp convert_float4 convert_uchar_sat cross dot fast_length fmax fract frexp
get_image_dim get_local_id ilogb isless isnan ldexp mad24 max mix nan native_divide pow pown
prefetch read_imagef remquo rotate select shuffle shuffle2 smoothstep sqrt step upsample vload3
vload_half vstore4 vstorea_half2_rtz write_imageui"""
NUMBERS = (*INTEGERS, FLOAT, DOUBLE)
IMAGE_PARAMS = [f"{a} {name} {name}_{a}" for name in IMAGES for a in ("read_only", "write_only")]
HEAD = f"void f(sampler_t sampler_t_, event_t event_t_, {', '.join(IMAGE_PARAMS)}) {{"


def near(generator, type):
    """Return `type`, or now and then one that a careless caller would pass for it."""
    if generator.random() < 0.6:
        return type
    if isinstance(type, Pointer):
        target = generator.choice([type.target, generator.choice(NUMBERS)])
        space = generator.choice([type.space, type.space, "private", "constant"])
        return Pointer(target, space, const=generator.random() < 0.3)
    if isinstance(type, Vector) and generator.random() < 0.3:
        return Vector(generator.choice(NUMBERS), type.width)
    if isinstance(type, Scalar | Vector):
        return generator.choice([BOOL, *NUMBERS, INT, INT, FLOAT, FLOAT])
    return type


def value_of(type):
    if isinstance(type, Image):
        return f"{type.name}_{type.access}"
    return f"{type}_" if type in (SAMPLER, EVENT) else f"({type})0"


def builds(statement):
    try:
        compile_source(f"{HEAD} {statement} }}")
    except BuildError:
        return False
    return True


def test_pocl_and_we_accept_the_same_calls():
    generator = random.Random(0)
    calls = []
    for name in NAMES.split() * 20:
        params = generator.choice(overloads(name, Target().features)).params
        calls.append(f"{name}({', '.join(value_of(near(generator, p)) for p in params)});")
    rejected = lines_in_error("\n".join([HEAD, *calls, "}"]))
    assert 0 < len(rejected) < len(calls)
    assert [c for line, c in enumerate(calls, 2) if builds(c) == (line in rejected)] == []
