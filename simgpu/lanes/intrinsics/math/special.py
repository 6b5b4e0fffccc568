"""Functions on doubles that NumPy lacks: sinpi and its kin, erf, and gamma."""

from __future__ import annotations

import functools
import math

import numpy as np

from simgpu.lanes.intrinsics.math.entry import Numbers

_ERF_NODES_PER_UNIT = 128
_ERF_TERMS = 12
_ERFC_VANISHES = 28

_STIRLING_FROM = 9
# Bernoulli's B(2k) / (2k (2k - 1)), highest order first.
_STIRLING = (
    -3617 / 122400,
    1 / 156,
    -691 / 360360,
    1 / 1188,
    -1 / 1680,
    1 / 1260,
    -1 / 360,
    1 / 12,
)
# 22! is the last factorial that a double holds exactly.
_FACTORIALS = np.array([float(math.factorial(n)) for n in range(23)])
# Past this, gamma is infinite on one side of zero and vanishes on the other.
_GAMMA_RANGE = 200.0
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _half_turns(x: Numbers) -> Numbers:
    """Reduce x, exactly, to [-1, 1] by a multiple of 2."""
    return x - 2 * np.rint(x / 2)


def sinpi(x: Numbers) -> Numbers:
    turns = _half_turns(x)
    folded = np.where(np.abs(turns) > 0.5, np.copysign(1, turns) - turns, turns)
    return np.where(folded == 0, np.copysign(0, x), np.sin(np.pi * folded))


def cospi(x: Numbers) -> Numbers:
    return np.sin(np.pi * (0.5 - np.abs(_half_turns(x))))


def tanpi(x: Numbers) -> Numbers:
    return sinpi(x) / cospi(x)


@functools.cache
def _erf_nodes() -> Numbers:
    """Return erf, erfc and erf's slope at evenly spaced points."""
    points = np.arange(_ERFC_VANISHES * _ERF_NODES_PER_UNIT + 1) / _ERF_NODES_PER_UNIT
    slopes = 2 / math.sqrt(math.pi) * np.exp(-points * points)
    return np.array([[*map(math.erf, points)], [*map(math.erfc, points)], slopes])


def _erf_and_erfc(x: Numbers) -> tuple[Numbers, Numbers]:
    """Evaluate both at |x|, by Taylor's series about the nearest node."""
    distance = np.minimum(np.abs(x), _ERFC_VANISHES)
    index = np.rint(np.nan_to_num(distance) * _ERF_NODES_PER_UNIT)
    node = index / _ERF_NODES_PER_UNIT
    step = distance - node
    # The derivatives of exp(-x * x) follow the recurrence of Hermite's polynomials.
    linear, quadratic = -2 * node * step, -2 * step * step
    before, term, series = 0.0, 1.0, 0.0
    for n in range(1, _ERF_TERMS):
        before, term = term, (linear * term + quadratic * before) / n
        series = series + term / (n + 1)
    erf_at, erfc_at, slope = _erf_nodes().take(index.astype(np.intp), axis=1)
    rise = slope * (step + step * series)
    return erf_at + rise, erfc_at - rise


def erf(x: Numbers) -> Numbers:
    return np.copysign(_erf_and_erfc(x)[0], x)


def erfc(x: Numbers) -> Numbers:
    positive = _erf_and_erfc(x)[1]
    return np.where(x < 0, 2 - positive, positive)


def _stirling_series(x: Numbers) -> Numbers:
    return np.polyval(_STIRLING, 1 / (x * x)) / x


def _gamma_factors(x: Numbers) -> tuple[Numbers, Numbers]:
    """Return gamma(x), for x >= 0, as two factors, since reflection needs it beyond overflow."""
    x = np.minimum(x, _GAMMA_RANGE)
    steps = np.maximum(np.ceil(_STIRLING_FROM - x), 0)
    rising: Numbers = 1.0
    for step in range(1, _STIRLING_FROM):
        rising = np.where(step < steps, rising * (x + step), rising)
    moved = x + steps
    lost = x - (moved - steps)
    half_power = np.float_power(moved, (moved - 0.5) / 2)
    correction = np.exp(_stirling_series(moved) + lost * np.log(moved))
    first = _ROOT_TWO_PI * correction * (half_power * np.exp(-moved)) / rising
    return first, np.where(steps > 0, half_power / x, half_power)


def _is_pole(x: Numbers) -> Numbers:
    return (x <= 0) & (x == np.floor(x))


def tgamma(x: Numbers) -> Numbers:
    first, second = _gamma_factors(np.abs(x))
    result = np.where(x < 0, -np.pi / sinpi(x) / (x * first) / second, first * second)
    # Near zero a factor overflows before the result does.
    result = np.where(np.abs(x) < 2.0**-60, 1 / x, result)
    whole = (x == np.floor(x)) & (x >= 1) & (x <= len(_FACTORIALS))
    result = np.where(whole, _FACTORIALS[np.where(whole, x - 1, 0).astype(np.intp)], result)
    return np.where(_is_pole(x) & (x != 0), np.nan, result)


def lgamma(x: Numbers) -> Numbers:
    size = np.abs(x)
    logarithm = np.log(size)
    large = (size - 0.5) * (logarithm - 1) + (math.log(_ROOT_TWO_PI) - 0.5) + _stirling_series(size)
    reflected = np.log(np.pi / np.abs(x * sinpi(x))) - large
    far = np.where(x < 0, reflected, large)
    result = np.where(size < _STIRLING_FROM, np.log(np.abs(tgamma(x))), far)
    result = np.where(size < 2.0**-60, -logarithm, result)
    return np.where(_is_pole(x) | np.isinf(x), np.inf, result)


def gamma_sign(x: Numbers) -> Numbers:
    negative = (x < 0) & (np.floor(x) % 2 == 1)
    return np.where(_is_pole(x), 0, np.where(negative, -1, 1)).astype(np.int32)
