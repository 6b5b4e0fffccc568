"""Every built-in that works component by component, for every type, with the spec's limits."""

import itertools

import numpy as np

from simgpu.clc.types import INTEGERS, SCALARS, SIGNED, UNSIGNED, VECTOR_WIDTHS
from tests.lanes.builtins.calls import Call

NUMBERS = [str(scalar) for scalar in INTEGERS] + ["float", "double"]

# By limit in ULP: each function, with "f" for a floating argument and "n" for an int.
_MATH = {
    0: "ceil:f copysign:ff fabs:f fdim:ff floor:f fma:fff fmax:ff fmin:ff fmod:ff ldexp:fn logb:f"
    " maxmag:ff minmag:ff nextafter:ff remainder:ff rint:f round:f trunc:f"
    " clamp:fff max:ff min:ff sign:f step:ff bitselect:fff",
    2: "cbrt:f log1p:f rsqrt:f degrees:f radians:f",
    3: "sqrt:f exp:f exp2:f exp10:f expm1:f log:f log2:f log10:f",
    4: "sin:f cos:f sinpi:f cospi:f asin:f acos:f sinh:f cosh:f asinh:f acosh:f hypot:ff",
    5: "tan:f tanh:f atan:f atanh:f asinpi:f acospi:f atanpi:f",
    6: "atan2:ff atan2pi:ff tanpi:f",
    16: "pow:ff pown:fn powr:ff rootn:fn erf:f erfc:f tgamma:f",
}
_FAST = "cos:f divide:ff exp:f exp2:f exp10:f log:f log2:f log10:f powr:ff recip:f rsqrt:f sin:f"
_FAST += " sqrt:f tan:f"
_TESTS = (
    "isequal:ff isnotequal:ff isgreater:ff isgreaterequal:ff isless:ff islessequal:ff"
    " islessgreater:ff isordered:ff isunordered:ff isfinite:f isinf:f isnan:f isnormal:f signbit:f"
)
_INTEGER = {
    1: "clz popcount",
    2: "add_sat sub_sat hadd rhadd max min mul_hi rotate",
    3: "bitselect clamp mad_hi mad_sat",
}


def _finite(*args):
    return np.logical_and.reduce([np.isfinite(arg) for arg in args])


def _not_two_zeros(x, y):
    return (x != 0) | (y != 0)


def _positive(*args):
    """Where formulas that may be rearranged, or have no limit, are well conditioned."""
    return np.logical_and.reduce([(arg > 0.01) & (arg < 11) for arg in args])


def _mixes(x, y, share):
    return _positive(x, y - x) & (share >= 0) & (share <= 1)


def _fits_24_bits(x, y, _=None):
    low = -(2**23) if x.dtype.kind == "i" else 0
    return (np.minimum(x, y) >= low) & (np.maximum(x, y) < low + 2**24)


def _in_range(target):
    limits = np.iinfo(SCALARS[target].dtype)
    return lambda x: (np.floor(x) >= limits.min) & (np.ceil(x) < float(limits.max + 1))


_DEFINED = {
    **dict.fromkeys(["fmax", "fmin", "maxmag", "minmag"], _not_two_zeros),
    **dict.fromkeys(["max", "min"], lambda x, y: _finite(x, y) & _not_two_zeros(x, y)),
    "clamp": lambda x, a, b: (a <= b) & _not_two_zeros(x, a) & _not_two_zeros(np.fmax(x, a), b),
}


def _parse(text, element):
    for item in text.split():
        name, letters = item.split(":")
        yield name, tuple(element if letter == "f" else "int" for letter in letters)


def _partners(element):
    size = SCALARS[element].size
    return str(SIGNED[size]), str(UNSIGNED[size])


def _picks(element, width):
    for mask in _partners(element):
        yield Call("select", (element, element, mask), element, width)


def float_calls(element, width):
    signed, unsigned = _partners(element)
    one, two, three = ((element,) * count for count in (1, 2, 3))
    for ulps, text in _MATH.items():
        for name, args in _parse(text, element):
            yield Call(name, args, element, width, ulps, defined=_DEFINED.get(name))
    for name, args in _parse(_TESTS, element):
        yield Call(name, args, "int" if width == 1 else signed, width)
    if element == "float":
        for prefix, (name, args) in itertools.product(["half_", "native_"], _parse(_FAST, element)):
            yield Call(prefix + name, args, element, width, 8192, defined=_positive)
    yield from _picks(element, width)
    yield Call("fract", one, element, width, stored=element)
    yield Call("frexp", one, element, width, stored="int")
    yield Call("modf", one, element, width, stored=element)
    yield Call("remquo", two, element, width, stored="int")
    yield Call("sincos", one, element, width, 4, stored=element)
    yield Call("ilogb", one, "int", width, defined=lambda x: (x != 0) & ~np.isnan(x))
    yield Call("nan", (unsigned,), element, width)
    yield Call("lgamma", one, element, width, 64, defined=_clear_of_gamma_one)
    yield Call("lgamma_r", one, element, width, 64, "int", _clear_of_gamma_one)
    yield Call("mad", three, element, width, 1, defined=_positive)
    yield Call("mix", three, element, width, 2, defined=_mixes)
    yield Call(
        "smoothstep",
        three,
        element,
        width,
        16,
        defined=lambda a, b, x: _positive(b - a) & _finite(x),
    )


def _clear_of_gamma_one(x):
    """Near the zeros of lgamma, a distance in ULP says nothing."""
    return ~((x > -20) & (x < 3)) | (x == np.floor(x)) | (np.abs(x) < 0.5)


def integer_calls(element, width):
    scalar, unsigned = SCALARS[element], _partners(element)[1]
    for count, names in _INTEGER.items():
        for name in names.split():
            defined = (lambda x, low, high: low <= high) if name == "clamp" else None
            yield Call(name, (element,) * count, element, width, defined=defined)
    yield from _picks(element, width)
    yield Call("abs", (element,), unsigned, width)
    yield Call("abs_diff", (element, element), unsigned, width)
    if scalar.size < 8:
        wider = (SIGNED if scalar.kind == "i" else UNSIGNED)[scalar.size * 2]
        yield Call("upsample", (element, unsigned), str(wider), width)
    if scalar.size == 4:
        yield Call("mul24", (element,) * 2, element, width, defined=_fits_24_bits)
        yield Call("mad24", (element,) * 3, element, width, defined=_fits_24_bits)


def conversion_calls(source, width):
    from_float = SCALARS[source].kind == "f"
    for target in NUMBERS:
        to_float = SCALARS[target].kind == "f"
        shape = target + (str(width) if width > 1 else "")
        # Between integers nothing rounds, so one mode shows that the names exist.
        modes = ["", "_rte", "_rtz", "_rtp", "_rtn"] if from_float or to_float else ["", "_rtp"]
        for sat, mode in itertools.product([""] if to_float else ["", "_sat"], modes):
            defined = _in_range(target) if from_float and not to_float and not sat else None
            yield Call(f"convert_{shape}{sat}{mode}", (source,), target, width, defined=defined)
        if SCALARS[target].size == SCALARS[source].size:
            yield Call(f"as_{shape}", (source,), target, width)


def calls_on(element):
    """Return the calls whose first argument is an `element`: on scalars, and on one vector."""
    vector = VECTOR_WIDTHS[(NUMBERS.index(element) + 3) % len(VECTOR_WIDTHS)]
    own = float_calls if SCALARS[element].kind == "f" else integer_calls
    calls = [call for width in (1, vector) for call in own(element, width)]
    calls += conversion_calls(element, 1)
    return calls + list(conversion_calls(element, vector))[::3]


def _gives_zero(call, ours):
    return ours == 0


def _at_a_pole(call, ours):
    x = call.inputs[0]
    return (x <= 0) & (x == np.floor(x))


def _beside_a_huge_component(call, ours):
    huge = ~(np.abs(call.inputs[0]) < 1e5)
    return np.repeat(huge.reshape(-1, call.width).any(axis=1), call.width) & ~huge


# Where PoCL 3.1 breaks the specification. test_specification.py holds our values there.
DRIVER_FAULTS = {
    **dict.fromkeys(["atanpi", "cospi", "fract", "sinpi", "tanpi", "tgamma"], _gives_zero),
    **dict.fromkeys(["cos", "sin", "sincos", "tan"], _beside_a_huge_component),
    "lgamma_r": _at_a_pole,
    "log1p": lambda call, ours: ours == -np.finfo(ours.dtype).smallest_subnormal,
}


def excused(call, ours, theirs):
    """Say where the driver is at fault. An excused zero must still be a zero, of either sign."""
    if call.name not in DRIVER_FAULTS:
        return np.False_
    faulty = DRIVER_FAULTS[call.name](call, ours)
    return faulty & ~((ours == 0) & (theirs != 0) & (call.name != "lgamma_r"))
