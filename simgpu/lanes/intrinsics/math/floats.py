"""The math functions, and the common functions on floats."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from simgpu.lanes.intrinsics.math import scalars, special
from simgpu.lanes.intrinsics.math.bits import unsigned
from simgpu.lanes.intrinsics.math.entry import (
    UNBOUNDED,
    Builtin,
    CallTypes,
    Domain,
    Entry,
    Flow,
    Numbers,
)
from simgpu.lanes.intrinsics.math.fma import fma
from simgpu.lanes.intrinsics.math.integers import CLAMP_DOMAIN

Function = Callable[..., Numbers]

_INT = np.iinfo(np.int32)
# remquo gives this many low values of the quotient: seven bits.
_QUOTIENTS = 128


def _in_double(function: Function) -> Function:
    """Compute a float result in double.

    NumPy's own float routines miss some of OpenCL's limits, and by how much depends on the CPU.
    """

    def call(*args: Numbers) -> Numbers:
        return args[0].dtype.type(function(*map(np.float64, args)))

    return call


def _round(x: Numbers) -> Numbers:
    whole = np.trunc(x)
    return np.copysign(np.abs(whole) + (np.abs(x - whole) >= 0.5), x)


def _fdim(x: Numbers, y: Numbers) -> Numbers:
    return np.where(x <= y, x.dtype.type(0), x - y)


def _by_magnitude(prefer: Function, on_tie: Function, x: Numbers, y: Numbers) -> Numbers:
    size_x, size_y = np.abs(x), np.abs(y)
    return np.where(prefer(size_x, size_y), x, np.where(prefer(size_y, size_x), y, on_tie(x, y)))


def _fract(x: Numbers) -> tuple[Numbers, Numbers]:
    whole = np.floor(x)
    part = np.minimum(x - whole, 1 - np.finfo(x.dtype).epsneg)
    return np.where(np.isinf(x) | (x == 0), np.copysign(0, x), part), whole


def _frexp(x: Numbers) -> tuple[Numbers, Numbers]:
    fraction, exponent = np.frexp(x)
    return fraction, exponent * np.isfinite(x)


def _ilogb(x: Numbers) -> Numbers:
    exponent = np.where(np.isfinite(x), np.frexp(x)[1] - 1, np.int32(_INT.max))
    return np.where(x == 0, np.int32(_INT.min), exponent)


def _logb(x: Numbers) -> Numbers:
    exponent = np.where(np.isfinite(x), (np.frexp(x)[1] - 1).astype(x.dtype), np.abs(x))
    return np.where(x == 0, x.dtype.type(-np.inf), exponent)


def _nan(code: Numbers) -> Numbers:
    quiet = np.dtype(f"f{code.itemsize}").type(np.nan)
    return (code | unsigned(quiet)).view(quiet.dtype)


def _nextafter(x: Numbers, y: Numbers) -> Numbers:
    # Between the two zeros of a half, NumPy gives the first.
    return np.where(x == y, y, np.nextafter(x, y))


def _remquo(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
    if x.dtype == np.float16:  # whose range is too small for the steps below
        rest, quotient = _remquo(x.astype(np.float32), y.astype(np.float32))
        return rest.astype(np.float16), quotient
    divisor = np.abs(y)
    reduced = np.fmod(np.abs(x), divisor * _QUOTIENTS)
    rest = np.fmod(reduced, divisor)
    quotient = np.nan_to_num(np.rint((reduced - rest) / divisor)).astype(np.int32)
    round_up = (2 * rest > divisor) | ((2 * rest == divisor) & (quotient % 2 == 1))
    rest = np.where(round_up, rest - divisor, rest)
    quotient = (quotient + round_up) % _QUOTIENTS
    return (
        np.where(np.signbit(x), -rest, rest),
        np.where(np.signbit(x) != np.signbit(y), -quotient, quotient),
    )


def _powr(x: Numbers, y: Numbers) -> Numbers:
    # exp(y * log(x)) is NaN in just the cases where powr differs from pow.
    return np.where(np.isnan(y * np.log(x)), np.nan, np.float_power(np.abs(x), y))


def _rootn(x: Numbers, n: Numbers) -> Numbers:
    # Take whole multiples of n out of the exponent, or the rounding of 1 / n would be magnified.
    whole = np.nan_to_num(np.trunc(np.frexp(x)[1] / n), posinf=0, neginf=0)
    reduced = np.ldexp(np.abs(x), (-whole * n).astype(np.int32))
    root = np.ldexp(np.float_power(reduced, 1 / n), whole.astype(np.int32))
    odd = n % 2 == 1
    undefined = (n == 0) | ((x < 0) & ~odd)
    return np.where(undefined, np.nan, np.where(odd, np.copysign(root, x), root))


def _sign(x: Numbers) -> Numbers:
    return np.where(np.isnan(x), x.dtype.type(0), np.copysign(x != 0, x))


def _clamp(x: Numbers, low: Numbers, high: Numbers) -> Numbers:
    return np.fmin(np.fmax(x, low), high)


def _smoothstep(start: Numbers, end: Numbers, x: Numbers) -> Numbers:
    t = _clamp((x - start) / (end - start), 0, 1)
    return t * t * (3 - 2 * t)


def _smoothstep_for(overload: CallTypes) -> Builtin:
    """OpenCL 1.2 sets it no limit, and NVIDIA's for doubles is only as good as a float."""
    ulps = UNBOUNDED if overload.result.dtype == np.float64 else 84  # 1e-5, as in later versions
    return Builtin(_smoothstep, ulps, lambda *args: args[0].dtype.type(1), domain=_EDGES)


def first_not_finite(x: Numbers, y: Numbers) -> Numbers:
    chosen: Numbers = np.where(np.isfinite(x), y, x)
    return chosen[()]


def _rsqrt(x: Numbers) -> Numbers:
    if x.dtype == np.float16:  # which may be off by only one unit
        return (1 / np.sqrt(x, dtype=np.float32)).astype(np.float16)
    return 1 / np.sqrt(x)


_EXACT: dict[str, Function] = {
    "ceil": np.ceil,
    "copysign": np.copysign,
    "fabs": np.abs,
    "fdim": _fdim,
    "floor": np.floor,
    "fmod": np.fmod,
    "ldexp": np.ldexp,
    "logb": _logb,
    "maxmag": functools.partial(_by_magnitude, np.greater, np.fmax),
    "minmag": functools.partial(_by_magnitude, np.less, np.fmin),
    "nan": _nan,
    "nextafter": _nextafter,
    "remainder": lambda x, y: _remquo(x, y)[0],
    "rint": np.rint,
    "round": _round,
    "sign": _sign,
    "step": lambda edge, x: (~(x < edge)).astype(x.dtype),
    "trunc": np.trunc,
}

# np.power takes short cuts for some scalar exponents, which lose C's edge cases.
_COMPUTED_IN_DOUBLE: dict[str, Function] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "acospi": lambda x: np.arccos(x) / np.pi,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "asinpi": lambda x: np.arcsin(x) / np.pi,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "atan2pi": lambda y, x: np.arctan2(y, x) / np.pi,
    "atanh": np.arctanh,
    "atanpi": lambda x: np.arctan(x) / np.pi,
    "cbrt": np.cbrt,
    "cosh": np.cosh,
    "cospi": special.cospi,
    "erf": special.erf,
    "erfc": special.erfc,
    "exp": np.exp,
    "exp10": lambda x: np.float_power(10, x),
    "exp2": np.exp2,
    "expm1": np.expm1,
    "hypot": np.hypot,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "pow": np.float_power,
    "pown": np.float_power,
    "powr": _powr,
    "rootn": _rootn,
    "sinh": np.sinh,
    "sinpi": special.sinpi,
    "tan": np.tan,
    "tanh": np.tanh,
    "tanpi": special.tanpi,
    "tgamma": special.tgamma,
}

_INEXACT: dict[str, Function] = {
    **{name: _in_double(function) for name, function in _COMPUTED_IN_DOUBLE.items()},
    "cos": np.cos,
    "degrees": lambda x: x * (180 / np.pi),
    "radians": lambda x: x * (np.pi / 180),
    "rsqrt": _rsqrt,
    "sin": np.sin,
    "sqrt": np.sqrt,
}

_ALSO_NATIVE = "cos exp exp2 exp10 log log2 log10 powr rsqrt sin sqrt tan"
_NATIVE: dict[str, Function] = {
    **{name: _INEXACT[name] for name in _ALSO_NATIVE.split()},
    "divide": np.divide,
    "recip": np.reciprocal,
}

_lgamma = _in_double(special.lgamma)

_NAMES_BY_ULPS = {
    2: "cbrt degrees log1p radians rsqrt",
    3: "exp exp10 exp2 expm1 log log10 log2 sqrt",
    4: "acos acosh asin asinh cos cosh cospi hypot sin sinh sinpi",
    5: "acospi asinpi atan atanh atanpi tan tanh",
    6: "atan2 atan2pi tanpi",
    16: "erf erfc pow pown powr rootn tgamma",
}
_STEPPED = "ceil copysign floor fmod logb maxmag minmag remainder rint round sign step trunc"

_FINITE = Domain(
    lambda x, y: ~(np.isfinite(x) & np.isfinite(y)),
    "passes {value} to {name}, which is defined only for finite numbers",
    "use fmin or fmax, which take infinities and skip a NaN",
    first_not_finite,
)
_SHARE = Domain(
    lambda x, y, share: ~((share >= 0) & (share <= 1)),
    "passes mix a share of {value}, which is not from 0 to 1",
    "clamp the share, or write x + (y - x) * share to go beyond the ends",
    lambda x, y, share: share,
)
_EDGES = Domain(
    lambda start, end, x: ~(start < end) | np.isnan(x),
    "passes smoothstep a NaN, or a first edge ({value}) that is not below the second",
    "keep the edges in order and apart; for a falling step, use 1 - smoothstep(...)",
)
_SMALL_ANGLE = Domain(
    lambda x: np.abs(x) > 2**16,
    "passes {value} to {name}, which is defined only from -65536 to 65536",
    "reduce the angle first, or drop the prefix half_",
)
_NATURAL_BASE = Domain(
    lambda x, y: x < 0,
    "passes {name} a negative base, {value}",
    "use pow or pown, which take a negative base with a whole exponent",
)
_FAST_DOMAINS = {
    **dict.fromkeys(("half_cos", "half_sin", "half_tan"), _SMALL_ANGLE),
    **dict.fromkeys(("half_powr", "native_powr"), _NATURAL_BASE),
}

TABLE: dict[str, Entry] = {
    **{name: Builtin(function) for name, function in _EXACT.items()},
    **{name: Builtin(_EXACT[name], flow=Flow.STEPPED) for name in _STEPPED.split()},
    **{
        name: Builtin(_INEXACT[name], ulps, on_scalars=scalars.FROM_DOUBLE.get(name))
        for ulps, names in _NAMES_BY_ULPS.items()
        for name in names.split()
    },
    **{
        prefix + name: Builtin(function, UNBOUNDED, domain=domain, on_scalars=fast)
        for name, function in _NATIVE.items()
        for prefix in ("native_", "half_")
        for domain in [_FAST_DOMAINS.get(prefix + name)]
        for fast in [None if domain else scalars.FROM_DOUBLE.get(name)]
    },
    "clamp": Builtin(
        _clamp,
        domain=CLAMP_DOMAIN,
        unspecified=lambda x, low, high: np.isnan(low) | np.isnan(high),
        on_scalars=scalars.clamp,
    ),
    "fma": Builtin(fma, on_scalars=scalars.fma),
    "fmax": Builtin(np.fmax, on_scalars=scalars.maximum),
    "fmin": Builtin(np.fmin, on_scalars=scalars.minimum),
    "fract": Builtin(_fract, stores=True, flow=Flow.STEPPED),
    "frexp": Builtin(_frexp, stores=True, flow=Flow.STEPPED),
    # FP_ILOGB0 and FP_ILOGBNAN are the device's choice.
    "ilogb": Builtin(_ilogb, unspecified=lambda x: (x == 0) | np.isnan(x)),
    "lgamma": Builtin(_lgamma, UNBOUNDED),
    "lgamma_r": Builtin(lambda x: (_lgamma(x), special.gamma_sign(x)), UNBOUNDED, stores=True),
    "mad": Builtin(lambda a, b, c: a * b + c, 2, lambda a, b, c: np.abs(a * b) + np.abs(c)),
    "max": Builtin(np.fmax, domain=_FINITE, on_scalars=scalars.finite_maximum),
    "min": Builtin(np.fmin, domain=_FINITE, on_scalars=scalars.finite_minimum),
    "mix": Builtin(
        lambda x, y, share: x + (y - x) * share,
        4,
        lambda x, y, share: np.abs(x) + np.abs(y),
        domain=_SHARE,
    ),
    "modf": Builtin(np.modf, stores=True, flow=Flow.STEPPED),
    "remquo": Builtin(_remquo, stores=True, flow=Flow.STEPPED),
    "sincos": Builtin(lambda x: (np.sin(x), np.cos(x)), 4, stores=True),
    "smoothstep": _smoothstep_for,
}
