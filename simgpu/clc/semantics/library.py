"""The overloads of every built-in function of OpenCL C 1.2.

A row gives names, a pattern, and the elements and widths over which the pattern's `T` ranges.
In a pattern, these letters stand for types that follow from `T`:

    S  its element                      s  the same, but passed on as a vector
    U  unsigned, of the same size       G  signed, of the same size
    I  int, of the same width           i  a lone int that is passed on as `I`
    R  the result of comparing two T    W  twice as wide an element
    F  floating, of the same size

`T*gl` is a pointer to T in global or local memory (`c` constant, `p` private); `!` after it makes
the target const, and `~` volatile. An image's name ends in `:r` or `:w`, for its access.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from simgpu.clc.types import (
    DOUBLE,
    EVENT,
    FLOAT,
    INT,
    INTEGERS,
    LONG,
    SAMPLER,
    SCALARS,
    SIGNED,
    UINT,
    ULONG,
    UNSIGNED,
    VECTOR_WIDTHS,
    VOID,
    Image,
    Pointer,
    Scalar,
    Space,
    Type,
    Vector,
    shaped,
)

_FLOATS = (FLOAT, DOUBLE)
_NUMBERS = (*INTEGERS, *_FLOATS)
_ALL = (1, *VECTOR_WIDTHS)
_GEOMETRIC = (1, 2, 3, 4)
_ROUNDINGS = ("", "_rte", "_rtz", "_rtp", "_rtn")
_SPACES: dict[str, Space] = {"g": "global", "l": "local", "c": "constant", "p": "private"}
_FAST = "cos exp exp2 exp10 log log2 log10 recip rsqrt sin sqrt tan"

NAMED_TYPES: dict[str, Type] = {
    **SCALARS,
    **{f"{e}{n}": Vector(e, n) for e in (*_NUMBERS, SCALARS["half"]) for n in VECTOR_WIDTHS},
    "size_t": ULONG,
    "uintptr_t": ULONG,
    "ptrdiff_t": LONG,
    "intptr_t": LONG,
    "cl_mem_fence_flags": UINT,
    "void": VOID,
    "sampler_t": SAMPLER,
    "event_t": EVENT,
}
# For each image: how many coordinates it takes, and the queries that it answers.
IMAGES = {
    "image1d_t": ("", "width"),
    "image1d_buffer_t": ("", "width"),
    "image1d_array_t": ("2", "width array_size"),
    "image2d_t": ("2", "width height dim"),
    "image2d_array_t": ("4", "width height dim array_size"),
    "image3d_t": ("4", "width height depth dim"),
}


class Overload(NamedTuple):
    returns: Type
    params: tuple[Type, ...]
    passed: tuple[Type, ...]
    """What the arguments become in the IR: `params`, with some scalars widened to vectors."""


class _Row(NamedTuple):
    names: str
    pattern: str
    elements: tuple[Scalar, ...] = (INT,)
    widths: tuple[int, ...] = (1,)


def _prefixed(prefix: str, names: str) -> str:
    return " ".join(prefix + name for name in names.split())


def _pure_rows() -> Iterator[_Row]:
    yield _Row("get_work_dim", "uint()")
    yield _Row(
        """get_global_size get_global_id get_local_size get_local_id get_num_groups get_group_id
        get_global_offset""",
        "ulong(uint)",
    )
    for names, pattern in {
        """acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt ceil cos cosh cospi erfc erf
        exp exp2 exp10 expm1 fabs floor lgamma log log2 log10 log1p logb rint round rsqrt sin sinh
        sinpi sqrt tan tanh tanpi tgamma trunc degrees radians sign""": "T(T)",
        """atan2 atan2pi copysign fdim fmax fmin fmod hypot maxmag minmag nextafter pow powr
        remainder step""": "T(T,T)",
        "fma mad mix smoothstep": "T(T,T,T)",
        "fmax fmin": "T(T,s)",
        "mix": "T(T,T,s)",
        "step": "T(s,T)",
        "smoothstep": "T(s,s,T)",
        "ilogb": "I(T)",
        "ldexp pown rootn": "T(T,I)",
        "ldexp": "T(T,i)",
        """isequal isnotequal isgreater isgreaterequal isless islessequal islessgreater isordered
        isunordered""": "R(T,T)",
        "isfinite isinf isnan isnormal signbit": "R(T)",
    }.items():
        yield _Row(names, pattern, _FLOATS, _ALL)
    yield _Row("nan", "F(T)", (UINT, ULONG), _ALL)
    for prefix in ("half_", "native_"):
        yield _Row(_prefixed(prefix, _FAST), "T(T)", (FLOAT,), _ALL)
        yield _Row(_prefixed(prefix, "divide powr"), "T(T,T)", (FLOAT,), _ALL)

    for names, pattern in {
        "abs": "U(T)",
        "abs_diff": "U(T,T)",
        "clz popcount": "T(T)",
        "add_sat hadd rhadd mul_hi rotate sub_sat": "T(T,T)",
        "mad_hi mad_sat": "T(T,T,T)",
    }.items():
        yield _Row(names, pattern, INTEGERS, _ALL)
    yield _Row("upsample", "W(T,U)", INTEGERS[:6], _ALL)
    yield _Row("mul24", "T(T,T)", (INT, UINT), _ALL)
    yield _Row("mad24", "T(T,T,T)", (INT, UINT), _ALL)
    yield _Row("any all", "int(T)", tuple(SIGNED.values()), _ALL)
    for names, patterns in {
        "min max": "T(T,T) T(T,s)",
        "clamp": "T(T,T,T) T(T,s,s)",
        "bitselect": "T(T,T,T)",
        "select": "T(T,T,G) T(T,T,U)",
    }.items():
        yield from (_Row(names, pattern, _NUMBERS, _ALL) for pattern in patterns.split())

    yield _Row("cross", "T(T,T)", _FLOATS, (3, 4))
    for prefix, elements in (("", _FLOATS), ("fast_", (FLOAT,))):
        yield _Row(f"{prefix}distance", "S(T,T)", elements, _GEOMETRIC)
        yield _Row(f"{prefix}length", "S(T)", elements, _GEOMETRIC)
        yield _Row(f"{prefix}normalize", "T(T)", elements, _GEOMETRIC)
    yield _Row("dot", "S(T,T)", _FLOATS, _GEOMETRIC)

    for n in (2, 4, 8, 16):
        yield _Row("shuffle", f"T(S{n},U)", _NUMBERS, (2, 4, 8, 16))
        yield _Row("shuffle2", f"T(S{n},S{n},U)", _NUMBERS, (2, 4, 8, 16))
    yield _Row("vload_half", "float(ulong,half*glcp!)")
    for n in VECTOR_WIDTHS:
        yield _Row(f"vload{n}", "T(ulong,S*glcp!)", _NUMBERS, (n,))
        yield _Row(f"vload_half{n} vloada_half{n}", f"float{n}(ulong,half*glcp!)")

    for image, (axes, queries) in IMAGES.items():
        for suffix, texel in TEXELS.items():
            yield _Row(f"read_image{suffix}", f"{texel}({image}:r,int{axes})")
            if image != "image1d_buffer_t":
                yield _Row(f"read_image{suffix}", f"{texel}({image}:r,sampler_t,int{axes})")
                yield _Row(f"read_image{suffix}", f"{texel}({image}:r,sampler_t,float{axes})")
        results = {"array_size": "ulong", "dim": "int4" if image == "image3d_t" else "int2"}
        for query, access in product(
            [*queries.split(), "channel_data_type", "channel_order"], "rw"
        ):
            yield _Row(f"get_image_{query}", f"{results.get(query, 'int')}({image}:{access})")


def _effect_rows() -> Iterator[_Row]:
    yield _Row("barrier mem_fence read_mem_fence write_mem_fence", "void(uint)")
    yield _Row("fract modf sincos", "T(T,T*glp)", _FLOATS, _ALL)
    yield _Row("frexp lgamma_r", "T(T,I*glp)", _FLOATS, _ALL)
    yield _Row("remquo", "T(T,T,I*glp)", _FLOATS, _ALL)

    for prefix, words in (("atomic_", (INT, UINT)), ("atom_", (INT, UINT, LONG, ULONG))):
        yield _Row(_prefixed(prefix, "add sub xchg min max and or xor"), "T(T*gl~,T)", words)
        yield _Row(_prefixed(prefix, "inc dec"), "T(T*gl~)", words)
        yield _Row(f"{prefix}cmpxchg", "T(T*gl~,T,T)", words)
    yield _Row("atomic_xchg", "T(T*gl~,T)", (FLOAT,))

    for n in _ALL:
        stems = [f"vstore_half{n}", f"vstorea_half{n}"] if n > 1 else ["vstore_half"]
        names = " ".join(stem + rounding for stem in stems for rounding in _ROUNDINGS)
        yield _Row(names, "void(T,ulong,half*glp)", _FLOATS, (n,))
    for n in VECTOR_WIDTHS:
        yield _Row(f"vstore{n}", "void(T,ulong,S*glp)", _NUMBERS, (n,))

    for ends in ("T*l,T*g!", "T*g,T*l!"):
        yield _Row("async_work_group_copy", f"event_t({ends},ulong,event_t)", _NUMBERS, _ALL)
        strided = f"event_t({ends},ulong,ulong,event_t)"
        yield _Row("async_work_group_strided_copy", strided, _NUMBERS, _ALL)
    yield _Row("wait_group_events", "void(int,event_t*p)")
    yield _Row("prefetch", "void(T*g!,ulong)", _NUMBERS, _ALL)

    for (image, (axes, _)), (suffix, texel) in product(IMAGES.items(), TEXELS.items()):
        yield _Row(f"write_image{suffix}", f"void({image}:w,int{axes},{texel})")


TEXELS = {"f": "float4", "i": "int4", "ui": "uint4"}
_ROWS: dict[str, list[_Row]] = {}
for _row in (*_pure_rows(), *_effect_rows()):
    for _name in _row.names.split():
        _ROWS.setdefault(_name, []).append(_row)
EFFECTS = frozenset(name for row in _effect_rows() for name in row.names.split())
_CONVERT = re.compile(r"convert_([a-z]+)(2|3|4|8|16|)(_sat)?(?:_rt[ezpn])?")


def canonical_name(name: str) -> str:
    return "atomic_" + name[5:] if name.startswith("atom_") else name


def _rows(name: str) -> list[_Row]:
    if match := _CONVERT.fullmatch(name):
        element, width, saturated = match.groups()
        if SCALARS.get(element) in (INTEGERS if saturated else _NUMBERS):
            return [_Row(name, f"{element}{width}(T)", _NUMBERS, (int(width or 1),))]
    return _ROWS.get(name, [])


def is_builtin(name: str) -> bool:
    return bool(_rows(name))


@cache
def overloads(name: str, fp64: bool) -> tuple[Overload, ...]:
    found: dict[tuple[Type, ...], Overload] = {}
    for row in _rows(name):
        result, *words = re.findall(r"[^(),]+", row.pattern)
        for element, width in product(row.elements, row.widths):
            (returns,) = _types(result, element, width)
            if not fp64 and DOUBLE in (element, getattr(returns, "element", returns)):
                continue
            for params in product(*(_types(word, element, width) for word in words)):
                passed = tuple(
                    shaped(param, width) if word in "si" and isinstance(param, Scalar) else param
                    for word, param in zip(words, params, strict=True)
                )
                found[params] = Overload(returns, params, passed)
    return tuple(found.values())


def _types(word: str, element: Scalar, width: int) -> list[Type]:
    """Return the types that one word of a pattern stands for."""
    if "*" in word:
        stem, marks = word.split("*")
        (target,) = _types(stem, element, width)
        spaces = (_SPACES[mark] for mark in marks if mark in _SPACES)
        return [Pointer(target, space, "!" in marks, "~" in marks) for space in spaces]
    if ":" in word:
        return [Image(word[:-2], "read_only" if word[-1] == "r" else "write_only")]
    if word in NAMED_TYPES:
        return [NAMED_TYPES[word]]
    letter, size = word[0], element.size
    if letter in "Ssi":
        width = int(word[1:] or 1)
    if letter in "Ii" or (letter == "R" and width == 1):
        element = INT
    elif letter in "GR":
        element = SIGNED[size]
    elif letter == "U":
        element = UNSIGNED[size]
    elif letter == "W":
        element = (SIGNED if element.kind == "i" else UNSIGNED)[2 * size]
    elif letter == "F":
        element = FLOAT if size == FLOAT.size else DOUBLE
    return [shaped(element, width)]
