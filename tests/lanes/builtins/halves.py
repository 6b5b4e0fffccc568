"""The built-ins on `half`, and what they should give: a driver's float, rounded, or NumPy's."""

import dataclasses
import functools
from fractions import Fraction

import numpy as np

from simgpu.clc.types import SCALARS
from tests.lanes.builtins.calls import Call, run_calls
from tests.lanes.builtins.catalogue import NUMBERS, conversion_calls, float_calls
from tests.lanes.builtins.values import COUNT, ulps_apart

# Every half from the lowest up, with one zero.
_POSITIVE = np.arange(0x7C01, dtype=np.uint16).view(np.float16)
_ALL = np.concatenate([-_POSITIVE[:0:-1], _POSITIVE]).astype(np.float64)


def calls():
    found = [*float_calls("half", 1), *list(float_calls("half", 4))[::4]]
    found += conversion_calls("half", 1)
    for source in NUMBERS:
        for mode in ("", "_rte", "_rtz", "_rtp", "_rtn"):
            found.append(Call(f"convert_half{mode}", (source,), "half"))
    return found + [Call(name, ("half",) * 2, "half") for name in _OPERATORS]


def _rounded(x, mode):
    """Round to half by a search among all of them."""
    wide = x.astype(np.float64)
    up, down = _ALL[_ALL.searchsorted(wide) % len(_ALL)], _ALL[_ALL.searchsorted(wide, "right") - 1]
    chosen = {"rtp": up, "rtn": down, "rtz": np.where(wide < 0, up, down)}.get(mode, wide)
    return np.where(np.isnan(wide), wide, np.copysign(chosen, wide)).astype(np.float16)


def _fma(a, b, c):
    result = (a.astype(np.float64) * b + c).astype(np.float16)
    for at in np.flatnonzero(np.isfinite(result) & (result != 0)):
        exact = Fraction(float(a[at])) * Fraction(float(b[at])) + Fraction(float(c[at]))
        sides = [np.nextafter(result[at], np.float16(x)) for x in (-np.inf, np.inf)]
        options = filter(np.isfinite, [result[at], *sides])
        result[at] = min(options, key=lambda x, exact=exact: abs(Fraction(float(x)) - exact))
    return result


def _bits(x):
    return x.view(np.uint16)


_OPERATORS = {"ADD": np.add, "SUBTRACT": np.subtract, "MULTIPLY": np.multiply, "DIVIDE": np.divide}
_PREAMBLE = ["#pragma OPENCL EXTENSION cl_khr_fp16 : enable"]
_PREAMBLE += (f"#define {name}(a, b) (a {x} b)" for name, x in zip(_OPERATORS, "+-*/", strict=True))
# What these give depends on the format, so a wider one cannot say.
_OWN = {
    "bitselect": lambda a, b, c: (_bits(a) & ~_bits(c) | _bits(b) & _bits(c)).view(np.float16),
    "fma": _fma,
    "isnormal": lambda x: np.isfinite(x) & (np.abs(x) >= 2**-14),
    "nan": lambda code: np.full(COUNT, np.nan),
    "nextafter": lambda x, y: np.where(x == y, y, np.nextafter(x, y)),
    "select": lambda a, b, c: np.where(c != 0, b, a),
    **{
        name: lambda a, b, function=function: function(a, b, dtype=np.float64)
        for name, function in _OPERATORS.items()
    },
}


def _own_result(call):
    if call.name.startswith("convert_half"):
        return _rounded(call.inputs[0], call.name[-3:])
    if call.name.startswith("as_"):
        return call.inputs[0].view(SCALARS[call.result].dtype)
    if call.name == "select" and call.width > 1:
        return np.where(call.inputs[2].view(np.int16) < 0, call.inputs[1], call.inputs[0])
    return _OWN[call.name](*call.inputs) if call.name in _OWN else None


def _widened(call):
    """Return the call on scalar floats that hold the same values."""
    wide = {"half": "float", None: None}
    return dataclasses.replace(
        call,
        args=tuple("widened" if element == "half" else element for element in call.args),
        result=wide.get(call.result, "int" if call.name[:2] in ("is", "si") else call.result),
        stored=wide.get(call.stored, call.stored),
        width=1,
    )


@functools.cache
def expected(driver):
    """Return the outputs of each of the calls."""
    own = {call: _own_result(call) for call in calls()}
    wide = list(dict.fromkeys(_widened(call) for call in own if own[call] is None))
    driven = dict(zip(wide, run_calls(driver, wide), strict=True))
    results = {}
    for call, result in own.items():
        outputs = driven[_widened(call)] if result is None else [result]
        outputs = [
            x.astype(SCALARS[name].dtype) for x, name in zip(outputs, call.outputs, strict=True)
        ]
        if call.name == "fract":
            outputs[0] = np.minimum(outputs[0], np.float16(1 - 2**-11))
        if call.width > 1 and call.name.startswith(("is", "signbit")):
            outputs[0] = -outputs[0]
        results[call] = outputs
    return results


@np.errstate(all="ignore")
def disagreements(machine, driver, excused, ulps):
    """Return the calls on which a machine is off, by more than `ulps` if they may be at all."""
    wanted, wrong = expected(driver), []
    results = run_calls(machine, list(wanted), _PREAMBLE)
    for (call, outputs), found in zip(wanted.items(), results, strict=True):
        for got, want in zip(found, outputs, strict=True):
            compared = call.defined(*call.inputs) if call.defined else np.ones(COUNT, bool)
            compared &= ~excused(call, got, want)
            assert compared.sum() > 20, f"{call} is hardly compared"
            # Those that are a formula are rounded at each of its steps.
            limit = 16 if call.name in ("mad", "mix", "smoothstep") else ulps * bool(call.ulps)
            if len(at := np.flatnonzero(compared & (ulps_apart(got, want) > limit))):
                shown = [arg[at[0]] for arg in call.inputs]
                wrong.append(
                    f"{call.name} on {call.args}: {got[at[0]]}, not {want[at[0]]}, for {shown}"
                )
    return wrong
