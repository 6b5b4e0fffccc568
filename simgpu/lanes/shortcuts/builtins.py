"""The built-ins for a lane on its own, whose integers are Python's and whose floats are NumPy's.

A *fast form* gives the bits of the general one, or None where it is not sure, as for arguments
outside the domain. A single integer result is right modulo the size of its type. Vectors come and
go as their components, in a row.
"""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simgpu.lanes.intrinsics.math import Builtin, scalars
from simgpu.lanes.sites import DType

Fast = Callable[..., Any]
_Table = dict[str, Fast]

# On doubles, the general form of each of these is just a function of NumPy's.
_NAMED_ALIKE = "cbrt cosh exp exp2 expm1 hypot log log10 log1p log2 sinh tan tanh"
_INVERSES = "cos cosh sin sinh tan tan2 tanh"
_UFUNCS: _Table = {
    **{name: getattr(np, name) for name in _NAMED_ALIKE.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERSES.split()},
    "pow": np.float_power,
}
_TESTS: _Table = {
    "isequal": operator.eq,
    "isfinite": math.isfinite,
    "isgreater": operator.gt,
    "isgreaterequal": operator.ge,
    "isinf": math.isinf,
    "isless": operator.lt,
    "islessequal": operator.le,
    "isnan": math.isnan,
    "isnotequal": operator.ne,
    "signbit": lambda x: math.copysign(1, x) < 0,
}
_TO_WHOLE: _Table = {"rte": round, "rtz": math.trunc, "rtp": math.ceil, "rtn": math.floor}


def lookup(
    name: str, builtin: Builtin, args: Sequence[DType], results: Sequence[DType]
) -> Fast | None:
    """Return the fast form of a built-in, if it has one for these types of components."""
    first = args[0]
    if any(each.kind == "b" or each == np.float16 for each in (*args, *results)):
        return None
    if name.startswith("convert_"):
        return _conversion(name.split("_")[2:], first, results[0])
    if name.startswith("as_"):
        return _repacking(args, results)
    if builtin.chooses is not None:
        mask = -1 if builtin.chooses(args[2].type(1)) else 1 << 8 * args[2].itemsize - 1
        return lambda a, b, condition: b if condition & mask else a
    if name in ("shuffle", "shuffle2"):
        count = len(args) - len(results)
        return lambda *both: [both[pick & count - 1] for pick in both[count:]]
    if first.kind != "f":
        return _on_integers(first).get(name)
    if name in _TESTS:
        return _test(_TESTS[name], builtin, args)
    if builtin.domain is None or name == "native_powr":
        name = name.removeprefix("native_").removeprefix("half_")
    if first == np.float64 and name in _UFUNCS:
        return _UFUNCS[name]
    plain = builtin.call if isinstance(builtin.call, np.ufunc) and not builtin.stores else None
    whole = builtin.domain is None and len(set(args)) == 1
    return _on_floats(first).get(name) or builtin.on_scalars or (plain if whole else None)


def _limits(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


@functools.cache
def _on_integers(dtype: DType) -> _Table:
    bits, (lowest, highest) = 8 * dtype.itemsize, _limits(dtype)
    mask, least = (1 << bits) - 1, -(dtype.kind == "i") << 23

    def rotate(x: int, count: int) -> int:
        x, count = x & mask, count & bits - 1
        return x << count | x >> bits - count

    def saturated(x: int) -> int:
        return lowest if x < lowest else highest if x > highest else x

    def mad24(x: int, y: int, z: int = 0) -> int | None:
        return None if (x - least | y - least) >> 24 else x * y + z

    return {
        "abs": abs,
        "abs_diff": lambda x, y: abs(x - y),
        "add_sat": lambda x, y: saturated(x + y),
        "all": lambda *x: [int(max(x) < 0)],
        "any": lambda *x: [int(min(x) < 0)],
        "bitselect": lambda a, b, chosen: a ^ (a ^ b) & chosen,
        "clamp": scalars.clamp,
        "clz": lambda x: bits - (x & mask).bit_length(),
        "ctz": lambda x: (x & -x).bit_length() - 1 if x else bits,
        "hadd": lambda x, y: x + y >> 1,
        "mad24": mad24,
        "mad_hi": lambda x, y, z: (x * y >> bits) + z,
        "mad_sat": lambda x, y, z: saturated(x * y + z),
        "max": lambda x, y: x if x > y else y,
        "min": lambda x, y: x if x < y else y,
        "mul24": mad24,
        "mul_hi": lambda x, y: x * y >> bits,
        "popcount": lambda x: (x & mask).bit_count(),
        "rhadd": lambda x, y: x + y + 1 >> 1,
        "rotate": rotate,
        "sub_sat": lambda x, y: saturated(x - y),
        "upsample": lambda high, low: high << bits | low,
    }


@functools.cache
def _on_floats(dtype: DType) -> _Table:
    """A product with `one` turns Python's float into NumPy's, and is the fastest way to."""
    zero, one, two, three = map(dtype.type, range(4))
    almost_one, isfinite = 1 - np.finfo(dtype).epsneg, math.isfinite

    def smoothstep(start: Any, end: Any, x: Any) -> Any:
        t = scalars.clamp((x - start) / (end - start), zero, one) if start < end else None
        return None if t is None else t * t * (three - two * t)

    def rounded(x: Any) -> Any:
        if not isfinite(x):
            return None
        part, whole = math.modf(x)
        return one * (whole + math.copysign(abs(part) >= 0.5, whole))

    def fract(x: Any) -> Any:
        if not (x and isfinite(x)):
            return None
        part = x - (whole := np.floor(x))
        return part if part < almost_one else almost_one, whole

    def frexp(x: Any) -> Any:
        fraction, exponent = math.frexp(x)
        return (one * fraction, exponent) if isfinite(x) else None

    def cross(*both: Any) -> list[Any]:
        width = len(both) // 2
        (a, b, c), (x, y, z) = both[:3], both[width : width + 3]
        return [b * z - c * y, c * x - a * z, a * y - b * x, zero][:width]

    def fast_length(*p: Any) -> tuple[Any]:
        return (np.sqrt(scalars.dot(*p, *p)[0]),)

    def fast_normalize(*p: Any) -> Any:
        (length,) = fast_length(*p)
        return [each / length for each in p] if length and isfinite(length) else None

    table: _Table = {
        "copysign": lambda x, y: one * math.copysign(x, y) if isfinite(x) else None,
        "cross": cross,
        "degrees": lambda x: x * (180 / math.pi),
        "divide": operator.truediv,
        "fabs": abs,
        "fast_distance": lambda *x: fast_length(*map(operator.sub, x, x[len(x) // 2 :])),
        "fast_length": fast_length,
        "fast_normalize": fast_normalize,
        "fdim": lambda x, y: zero if x <= y else x - y,
        "fmod": lambda x, y: one * math.fmod(x, y) if y and isfinite(x) and isfinite(y) else None,
        "fract": fract,
        "frexp": frexp,
        "ldexp": lambda x, n: one * (float(x) * 2.0**n) if abs(n) < 500 and isfinite(x) else None,
        "mad": lambda a, b, c: a * b + c,
        "mix": lambda x, y, share: x + (y - x) * share if zero <= share <= one else None,
        "modf": lambda x: [one * each for each in math.modf(x)] if isfinite(x) else None,
        "radians": lambda x: x * (math.pi / 180),
        "recip": lambda x: one / x,
        "round": rounded,
        "rsqrt": lambda x: one / np.sqrt(x),
        "sign": lambda x: one if x > zero else -one if x < zero else x if x == zero else zero,
        "sincos": lambda x: (np.sin(x), np.cos(x)),
        "smoothstep": smoothstep,
        "step": lambda edge, x: zero if x < edge else one,
    }
    if dtype == np.float32:
        return table | {"powr": scalars.FROM_DOUBLE["powr"]}
    return table | {
        "exp10": lambda x: np.float_power(10.0, x),
        "fma": _fma_of_doubles,
        "pown": lambda x, n: np.float_power(x, float(n)),
        "powr": lambda x, y: np.float_power(x, y) if 0 < x < math.inf and isfinite(y) else None,
    }


def _fma_of_doubles(a: Any, b: Any, c: Any) -> Any:
    """Dekker's split gives the product as four exact terms, and `fsum` rounds only once."""
    a, b = float(a), float(b)
    if not (1e-100 < abs(a) < 1e100 and 1e-100 < abs(b) < 1e100 and abs(c) < 1e300):
        return None
    a_high, b_high = (x := a * 134217729.0) - (x - a), (y := b * 134217729.0) - (y - b)
    a_low, b_low = a - a_high, b - b_high
    total = math.fsum((a_high * b_high, a_high * b_low, a_low * b_high, a_low * b_low, c))
    return np.float64(total) if total else None


def _test(holds: Fast, builtin: Builtin, args: Sequence[DType]) -> Fast:
    """True is 1 for a scalar and -1 in a vector, and only the general form knows which this is."""
    examples = [[x, 0][: len(args)] for x in (-1, 0, 1, math.inf, math.nan)]
    example = next(each for each in examples if holds(*each))
    true = int(builtin.call(*map(args[0].type, example)))
    return lambda *numbers: true if holds(*numbers) else 0


def _conversion(modifiers: list[str], source: DType, target: DType) -> Fast | None:
    if target.kind == "f":
        return None
    (lowest, highest), saturates = _limits(target), "sat" in modifiers
    to_whole = next((_TO_WHOLE[each] for each in modifiers if each in _TO_WHOLE), math.trunc)

    def from_integer(x: int) -> int | None:
        if lowest <= x <= highest:
            return x
        return (lowest if x < 0 else highest) if saturates else None

    def from_float(x: Any) -> int | None:
        return from_integer(to_whole(float(x))) if math.isfinite(x) else None

    return from_float if source.kind == "f" else from_integer


def _repacking(args: Sequence[DType], results: Sequence[DType]) -> Fast | None:
    if "f" in (args[0].kind, results[0].kind):
        return None
    source, target = (struct.Struct(f"{len(x)}{x[0].char}") for x in (args, results))
    if source.size != target.size:
        return None
    return lambda *parts: target.unpack(source.pack(*map(int, parts)))
