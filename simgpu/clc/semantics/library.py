"""The overloads of every built-in function of OpenCL C.

A row gives names, a pattern, and the elements and widths over which the pattern's `T` ranges,
and the features that the row needs. These letters stand for types that follow from `T`:

    S  its element                      s  the same, but passed on as a vector
    U  unsigned, of the same size       G  signed, of the same size
    I  int, of the same width           i  a lone int that is passed on as `I`
    R  the result of comparing two T    W  twice as wide an element
    F  floating, of the same size       A  the atomic type that holds a T

`T*gl` is a pointer to T in global or local memory (`c` constant, `p` private, and then generic too
where there is such a space); `!` after it makes the target const, and `~` volatile. An image's name
ends in `:r`, `:w` or `:rw`, for its access. Overloads on `half` or `double` need that type.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

from simgpu.clc.dialect import C_2, EVERYTHING, FP16, FP64, GENERIC, READ_WRITE_IMAGES, SUB_GROUPS
from simgpu.clc.ir import ORDERS, SCOPES
from simgpu.clc.types import (
    ATOMIC_FLAG,
    ATOMICS,
    CHAR,
    DOUBLE,
    EVENT,
    FLOAT,
    HALF,
    INT,
    INTEGERS,
    LONG,
    SAMPLER,
    SCALARS,
    SHORT,
    SIGNED,
    UCHAR,
    UINT,
    ULONG,
    UNSIGNED,
    USHORT,
    VECTOR_WIDTHS,
    VOID,
    Access,
    Image,
    Pointer,
    Scalar,
    Space,
    Type,
    Vector,
    shaped,
)

_FLOATS = (FLOAT, DOUBLE, HALF)
_WIDE = (INT, UINT, LONG, ULONG)
_NARROW = (CHAR, UCHAR, SHORT, USHORT)
_NUMBERS = (*INTEGERS, *_FLOATS)
_ALL = (1, *VECTOR_WIDTHS)
_GEOMETRIC = (1, 2, 3, 4)
_ROUNDINGS = ("", "_rte", "_rtz", "_rtp", "_rtn")
_SPACES: dict[str, Space] = {"g": "global", "l": "local", "c": "constant", "p": "private"}
_ACCESSES: dict[str, Access] = {"r": "read_only", "w": "write_only", "rw": "read_write"}
_FAST = "cos exp exp2 exp10 log log2 log10 recip rsqrt sin sqrt tan"

NAMED_TYPES: dict[str, Type] = {
    **SCALARS,
    **{f"{e}{n}": Vector(e, n) for e in _NUMBERS for n in VECTOR_WIDTHS},
    "size_t": ULONG,
    "uintptr_t": ULONG,
    "ptrdiff_t": LONG,
    "intptr_t": LONG,
    "cl_mem_fence_flags": UINT,
    "void": VOID,
    "sampler_t": SAMPLER,
    "event_t": EVENT,
}
LATER_TYPES: dict[str, Type] = {
    **{str(type): type for type in (*ATOMICS.values(), ATOMIC_FLAG)},
    **dict.fromkeys(("atomic_size_t", "atomic_uintptr_t"), ATOMICS[ULONG]),
    **dict.fromkeys(("atomic_ptrdiff_t", "atomic_intptr_t"), ATOMICS[LONG]),
    "memory_order": UINT,
    "memory_scope": UINT,
}
"""These names are the program's own before OpenCL C 2.0."""
LATER_CONSTANTS = {
    **{f"memory_order_{name}": (value, C_2) for name, value in ORDERS.items()},
    **{f"memory_scope_{name}": (value, C_2) for name, value in SCOPES.items()},
    "memory_order_seq_cst": (ORDERS["seq_cst"], "__opencl_c_atomic_order_seq_cst"),
    "memory_scope_device": (SCOPES["device"], "__opencl_c_atomic_scope_device"),
    "memory_scope_sub_group": (SCOPES["sub_group"], SUB_GROUPS),
    **dict.fromkeys(
        ("memory_scope_all_devices", "memory_scope_all_svm_devices"),
        (SCOPES["all_devices"], "__opencl_c_atomic_scope_all_devices"),
    ),
}
"""Each of these has its value, and the feature that it needs."""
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
    needs: tuple[str, ...] = ()


def _prefixed(prefix: str, names: str) -> str:
    return " ".join(prefix + name for name in names.split())


def _pure_rows() -> Iterator[_Row]:
    yield _Row("get_work_dim", "uint()")
    yield _Row(
        """get_global_size get_global_id get_local_size get_local_id get_num_groups get_group_id
        get_global_offset""",
        "ulong(uint)",
    )
    yield _Row("get_enqueued_local_size", "ulong(uint)", needs=(C_2,))
    yield _Row("get_global_linear_id get_local_linear_id", "ulong()", needs=(C_2,))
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
    yield _Row("nan", "F(T)", (USHORT, UINT, ULONG), _ALL)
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
    yield _Row("ctz", "T(T)", INTEGERS, _ALL, (C_2,))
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
    for signs in ("uu", "ss", "us", "su"):
        sum_, needs = "uint" if signs == "uu" else "int", ("cl_khr_integer_dot_product",)
        vectors = ",".join("uchar4" if sign == "u" else "char4" for sign in signs)
        for suffix, factors in (("", vectors), (f"_4x8packed_{signs}_{sum_}", "uint,uint")):
            yield _Row(f"dot{suffix}", f"{sum_}({factors})", needs=needs)
            yield _Row(f"dot_acc_sat{suffix}", f"{sum_}({factors},{sum_})", needs=needs)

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
            yield _Row(f"read_image{suffix}", f"{texel}({image}:rw,int{axes})")
            if image != "image1d_buffer_t":
                yield _Row(f"read_image{suffix}", f"{texel}({image}:r,sampler_t,int{axes})")
                yield _Row(f"read_image{suffix}", f"{texel}({image}:r,sampler_t,float{axes})")
        results = {"array_size": "ulong", "dim": "int4" if image == "image3d_t" else "int2"}
        for query, access in product(
            [*queries.split(), "channel_data_type", "channel_order"], _ACCESSES
        ):
            yield _Row(f"get_image_{query}", f"{results.get(query, 'int')}({image}:{access})")


def _effect_rows() -> Iterator[_Row]:
    yield _Row("barrier mem_fence read_mem_fence write_mem_fence", "void(uint)")
    yield _Row("fract modf sincos", "T(T,T*glp)", _FLOATS, _ALL)
    yield _Row("frexp lgamma_r", "T(T,I*glp)", _FLOATS, _ALL)
    yield _Row("remquo", "T(T,T,I*glp)", _FLOATS, _ALL)

    for names, pattern, level in [
        ("add sub xchg", "T(T*gl~,T)", "base"),
        ("inc dec", "T(T*gl~)", "base"),
        ("cmpxchg", "T(T*gl~,T,T)", "base"),
        ("min max and or xor", "T(T*gl~,T)", "extended"),
    ]:
        yield _Row(
            f"{_prefixed('atomic_', names)} {_prefixed('atom_', names)}", pattern, (INT, UINT)
        )
        needs: tuple[str, ...] = (f"cl_khr_int64_{level}_atomics",)
        yield _Row(_prefixed("atom_", names), pattern, (LONG, ULONG), needs=needs)
    yield _Row("atomic_xchg", "T(T*gl~,T)", (FLOAT,))

    for n in _ALL:
        stems = [f"vstore_half{n}", f"vstorea_half{n}"] if n > 1 else ["vstore_half"]
        names = " ".join(stem + rounding for stem in stems for rounding in _ROUNDINGS)
        yield _Row(names, "void(T,ulong,half*glp)", (FLOAT, DOUBLE), (n,))
    for n in VECTOR_WIDTHS:
        yield _Row(f"vstore{n}", "void(T,ulong,S*glp)", _NUMBERS, (n,))

    for ends in ("T*l,T*g!", "T*g,T*l!"):
        yield _Row("async_work_group_copy", f"event_t({ends},ulong,event_t)", _NUMBERS, _ALL)
        strided = f"event_t({ends},ulong,ulong,event_t)"
        yield _Row("async_work_group_strided_copy", strided, _NUMBERS, _ALL)
    yield _Row("wait_group_events", "void(int,event_t*p)")
    yield _Row("prefetch", "void(T*g!,ulong)", _NUMBERS, _ALL)

    for (image, (axes, _)), (suffix, texel) in product(IMAGES.items(), TEXELS.items()):
        needs = ("cl_khr_3d_image_writes",) * (image == "image3d_t")
        for access in ("w", "rw"):
            pattern = f"void({image}:{access},int{axes},{texel})"
            yield _Row(f"write_image{suffix}", pattern, needs=needs)


def _atomic_rows() -> Iterator[_Row]:
    """Yield C11's atomic functions, each of which may leave out its scope, or its orders too."""
    device, strongest = "__opencl_c_atomic_scope_device", "__opencl_c_atomic_order_seq_cst"
    floats, held = ("cl_ext_float_atomics",), (*_WIDE, FLOAT, DOUBLE)
    for names, pattern, elements, needs in [
        ("load", "T(A*glp~", held, ()),
        ("load", "T(A*glp~", (HALF,), floats),
        ("store", "void(A*glp~,T", held, ()),
        ("store", "void(A*glp~,T", (HALF,), floats),
        ("exchange", "T(A*glp~,T", held, ()),
        ("exchange", "T(A*glp~,T", (HALF,), floats),
        (_prefixed("fetch_", "add sub or xor and min max"), "T(A*glp~,T", _WIDE, ()),
        (_prefixed("fetch_", "add sub min max"), "T(A*glp~,T", _FLOATS, floats),
        (_prefixed("compare_exchange_", "strong weak"), "bool(A*glp~,T*glp,T", held, ()),
        ("flag_test_and_set", "bool(atomic_flag*glp~", (INT,), ()),
        ("flag_clear", "void(atomic_flag*glp~", (INT,), ()),
    ]:
        short = _prefixed("atomic_", names)
        explicit = " ".join(f"{name}_explicit" for name in short.split())
        orders = ",uint" * (2 if "compare" in names else 1)
        yield _Row(short, f"{pattern})", elements, needs=(C_2, *needs, device, strongest))
        yield _Row(explicit, f"{pattern}{orders})", elements, needs=(C_2, *needs, device))
        yield _Row(explicit, f"{pattern}{orders},uint)", elements, needs=(C_2, *needs))
    yield _Row("atomic_init", "void(A*glp~,T)", (*held, HALF), needs=(C_2,))
    yield _Row("atomic_work_item_fence", "void(uint,uint,uint)", needs=(C_2,))
    for pattern in ("void(uint)", "void(uint,uint)"):
        yield _Row("work_group_barrier", pattern, needs=(C_2,))


def _combining(prefix: str, operations: str) -> str:
    reaches = ("reduce", "scan_inclusive", "scan_exclusive")
    return " ".join(f"{prefix}{x}_{name}" for x in reaches for name in operations.split())


def _sub_group_query_rows() -> Iterator[_Row]:
    names = "sub_group_size max_sub_group_size num_sub_groups sub_group_id sub_group_local_id"
    yield _Row(_prefixed("get_", names), "uint()", needs=(SUB_GROUPS,))
    yield _Row("get_enqueued_num_sub_groups", "uint()", needs=(SUB_GROUPS, C_2))
    for names, pattern in {
        " ".join(f"get_sub_group_{x}_mask" for x in ("eq", "ge", "gt", "le", "lt")): "uint4()",
        "sub_group_inverse_ballot": "int(uint4)",
        "sub_group_ballot_bit_extract": "int(uint4,uint)",
        _prefixed(
            "sub_group_ballot_", "bit_count inclusive_scan exclusive_scan find_lsb find_msb"
        ): "uint(uint4)",
    }.items():
        yield _Row(names, pattern, needs=("cl_khr_subgroup_ballot",))


def _collective_rows() -> Iterator[_Row]:
    """Yield the functions by which the work-items of a group or a sub-group exchange values."""
    usual = (*_WIDE, *_FLOATS)
    needs = ("__opencl_c_work_group_collective_functions",)
    yield _Row("work_group_all work_group_any", "int(int)", needs=needs)
    yield _Row(_combining("work_group_", "add min max"), "T(T)", usual, needs=needs)
    for axes in (1, 2, 3):
        yield _Row("work_group_broadcast", f"T(T{',ulong' * axes})", usual, needs=needs)

    needs, extended = (SUB_GROUPS,), (SUB_GROUPS, "cl_khr_subgroup_extended_types")
    yield _Row("sub_group_all sub_group_any", "int(int)", needs=needs)
    yield _Row("sub_group_barrier", "void(uint)", needs=needs)
    yield _Row("sub_group_barrier", "void(uint,uint)", needs=(SUB_GROUPS, C_2))
    yield _Row("sub_group_broadcast", "T(T,uint)", usual, needs=needs)
    yield _Row("sub_group_broadcast", "T(T,uint)", _NUMBERS, _ALL, extended)
    yield _Row(_combining("sub_group_", "add min max"), "T(T)", usual, needs=needs)
    yield _Row(_combining("sub_group_", "add min max"), "T(T)", _NARROW, needs=extended)

    def khr(extension: str, names: str, pattern: str, *types: tuple[Any, ...]) -> _Row:
        row = _Row(_prefixed("sub_group_", names), pattern, *types)
        return row._replace(needs=(f"cl_khr_subgroup_{extension}",))

    yield khr("non_uniform_vote", "elect", "int()")
    yield khr("non_uniform_vote", "non_uniform_all non_uniform_any", "int(int)")
    yield khr("non_uniform_vote", "non_uniform_all_equal", "int(T)", _NUMBERS)
    yield khr("ballot", "ballot", "uint4(int)")
    yield khr("ballot", "non_uniform_broadcast", "T(T,uint)", _NUMBERS, _ALL)
    yield khr("ballot", "broadcast_first", "T(T)", _NUMBERS)
    yield khr("shuffle", "shuffle shuffle_xor", "T(T,uint)", _NUMBERS)
    yield khr("shuffle_relative", "shuffle_up shuffle_down", "T(T,uint)", _NUMBERS)
    for operations, elements in {
        "add mul min max": _NUMBERS,
        "and or xor": INTEGERS,
        _prefixed("logical_", "and or xor"): (INT,),
    }.items():
        yield khr(
            "non_uniform_arithmetic", _combining("non_uniform_", operations), "T(T)", elements
        )
        yield khr(
            "clustered_reduce", _prefixed("clustered_reduce_", operations), "T(T,uint)", elements
        )


def _intel_rows() -> Iterator[_Row]:
    base, wide = "cl_intel_subgroups", (1, 2, 4, 8)
    for extension, elements, widths in [
        (base, (INT, UINT, FLOAT), _ALL),
        (base, (LONG, ULONG, DOUBLE, HALF), (1,)),
        (f"{base}_char", (CHAR, UCHAR), _ALL),
        (f"{base}_short", (SHORT, USHORT), _ALL),
        (f"{base}_long", (LONG, ULONG), _ALL),
    ]:
        rows = {"shuffle shuffle_xor": "T(T,uint)", "shuffle_down shuffle_up": "T(T,T,uint)"}
        if elements[0] in _NARROW:
            rows["broadcast"] = "T(T,uint)"
            yield _Row(
                _combining("intel_sub_group_", "add min max"), "T(T)", elements, (1,), (extension,)
            )
        for names, pattern in rows.items():
            yield _Row(
                _prefixed("intel_sub_group_", names), pattern, elements, widths, (extension,)
            )
    for extension, suffix, element, counts in [
        (base, "", UINT, wide),
        (base, "_ui", UINT, wide),
        (f"{base}_char", "_uc", UCHAR, (*wide, 16)),
        (f"{base}_short", "_us", USHORT, wide),
        (f"{base}_long", "_ul", ULONG, wide),
    ]:
        for count, (verb, pattern) in product(counts, _BLOCK_PATTERNS.items()):
            name = f"intel_sub_group_block_{verb}{suffix}{count if count > 1 else ''}"
            yield _Row(name, pattern, (element,), (count,), (extension,))


TEXELS = {"f": "float4", "i": "int4", "ui": "uint4", "h": "half4"}
_BLOCK_PATTERNS = {"read": "T(S*g!)", "write": "void(S*g,T)"}
_EFFECT_ROWS = (*_effect_rows(), *_atomic_rows(), *_collective_rows(), *_intel_rows())
_ROWS: dict[str, list[_Row]] = {}
for _row in (*_pure_rows(), *_sub_group_query_rows(), *_EFFECT_ROWS):
    for _name in _row.names.split():
        _ROWS.setdefault(_name, []).append(_row)
EFFECTS = frozenset(name for row in _EFFECT_ROWS for name in row.names.split())
_CONVERT = re.compile(r"convert_([a-z]+)(2|3|4|8|16|)(_sat)?(?:_rt[ezpn])?")


def canonical_name(name: str) -> str:
    return "atomic_" + name[5:] if name.startswith("atom_") else name


def _rows(name: str) -> list[_Row]:
    rows = _ROWS.get(name, [])
    if match := _CONVERT.fullmatch(name):
        element, width, saturated = match.groups()
        if SCALARS.get(element) in (INTEGERS if saturated else _NUMBERS):
            rows = [_Row(name, f"{element}{width}(T)", _NUMBERS, (int(width or 1),))]
    if name.startswith("convert_half") or name.endswith("_imageh"):
        return [row._replace(needs=(FP16, *row.needs)) for row in rows]
    return rows


@lru_cache(maxsize=4096)
def is_builtin(name: str, features: frozenset[str] = EVERYTHING) -> bool:
    return any(features.issuperset(row.needs) for row in _rows(name))


def missing_feature(name: str, features: frozenset[str], count: int | None = None) -> str | None:
    """Return a feature that would add overloads of a built-in, with `count` parameters if given."""
    rows = (row for row in _rows(name) if count in (None, len(_words(row)) - 1))
    lacking = (need for row in rows for need in row.needs[::-1] if need not in features)
    return next(lacking, None)


def _words(row: _Row) -> list[str]:
    return re.findall(r"[^(),]+", row.pattern)


@cache
def overloads(name: str, features: frozenset[str]) -> tuple[Overload, ...]:
    lacked = {type for type, needed in ((DOUBLE, FP64), (HALF, FP16)) if needed not in features}
    found: dict[tuple[Type, ...], Overload] = {}
    for row in _rows(name):
        if not features.issuperset(row.needs):
            continue
        if ":rw" in row.pattern and READ_WRITE_IMAGES not in features:
            continue
        result, *words = _words(row)
        generic = GENERIC in features
        for element, width in product(row.elements, row.widths):
            (returns,) = _types(result, element, width)
            if lacked.intersection((element, getattr(returns, "element", returns))):
                continue
            for params in product(*(_types(word, element, width, generic) for word in words)):
                passed = tuple(
                    shaped(param, width) if word in "si" and isinstance(param, Scalar) else param
                    for word, param in zip(words, params, strict=True)
                )
                found[params] = Overload(returns, params, passed)
    return tuple(found.values())


def _types(word: str, element: Scalar, width: int, generic: bool = False) -> list[Type]:
    """Return the types that one word of a pattern stands for."""
    if "*" in word:
        stem, marks = word.split("*")
        (target,) = _types(stem, element, width)
        spaces = [_SPACES[mark] for mark in marks if mark in _SPACES]
        if generic and "p" in marks:
            spaces.append("generic")
        return [Pointer(target, space, "!" in marks, "~" in marks) for space in spaces]
    if ":" in word:
        name, access = word.split(":")
        return [Image(name, _ACCESSES[access])]
    if named := NAMED_TYPES.get(word) or LATER_TYPES.get(word):
        return [named]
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
        element = next(each for each in _FLOATS if each.size == size)
    elif letter == "A":
        element = ATOMICS[element]
    return [shaped(element, width)]
