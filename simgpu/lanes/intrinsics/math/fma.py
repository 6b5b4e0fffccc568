"""a * b + c with one rounding, from operations that round each time.

All precisions rest on rounding to odd: an inexact sum that keeps its last bit set can be
rounded again, to fewer bits, as if it were exact.
"""

from __future__ import annotations

import numpy as np

from simgpu.lanes.intrinsics.math.entry import Numbers

_SPLITTER = 2.0**27 + 1
# A double can be halfway between two floats only if these bits are clear.
_BELOW_FLOAT_TIE = (1 << 28) - 1
# A term this many binary places below another can only break a tie.
_NEGLIGIBLE = 200
_TINIEST_EXPONENT = -1074


def fma(a: Numbers, b: Numbers, c: Numbers) -> Numbers:
    if a.dtype == np.float16:
        product = np.multiply(a, b, dtype=np.float64)
        return _add_to_odd(product, c.astype(np.float64)).astype(np.float16)
    return _fma_float(a, b, c) if a.dtype == np.float32 else _fma_double(a, b, c)


def _fma_float(a: Numbers, b: Numbers, c: Numbers) -> Numbers:
    product = np.multiply(a, b, dtype=np.float64)
    total = product + c
    if not (total.view(np.int64) & _BELOW_FLOAT_TIE).all():
        total = _add_to_odd(product, c.astype(np.float64))
    return total.astype(np.float32)


def _fma_double(a: Numbers, b: Numbers, c: Numbers) -> Numbers:
    # Work on the fractions, where nothing overflows or underflows.
    (a_part, a_exponent), (b_part, b_exponent), (c_part, c_exponent) = map(np.frexp, (a, b, c))
    exponent = a_exponent + b_exponent
    gap = c_exponent - exponent
    high, low = _exact_product(a_part, b_part)
    head, tail = _exact_sum(high, np.ldexp(c_part, np.clip(gap, -_NEGLIGIBLE, _NEGLIGIBLE)))
    result = _scale(*_exact_sum(head, _add_to_odd(tail, low)), exponent)

    result = np.where((gap > _NEGLIGIBLE) | ~np.isfinite(c), c, result)
    result = np.where(c == 0, a * b, result)
    product_is_exact = (a == 0) | (b == 0) | ~np.isfinite(a) | ~np.isfinite(b)
    return np.where(product_is_exact, a * b + c, result)


def _scale(value: Numbers, error: Numbers, exponent: Numbers) -> Numbers:
    """Round (value + error) * 2**exponent; a subnormal result may meet a tie that error breaks."""
    result = np.ldexp(value, exponent)
    dropped = value - np.ldexp(result, -exponent)
    tie = np.abs(dropped) == np.ldexp(0.5, _TINIEST_EXPONENT - exponent)
    beyond = tie & (np.sign(dropped) * np.sign(error) > 0) & np.isfinite(result)
    return np.where(beyond, result + np.copysign(2.0**_TINIEST_EXPONENT, dropped), result)


def _exact_sum(a: Numbers, b: Numbers) -> tuple[Numbers, Numbers]:
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def _add_to_odd(a: Numbers, b: Numbers) -> Numbers:
    total, error = _exact_sum(a, b)
    inexact = np.abs(error) > 0
    rounded_outward = inexact & (np.signbit(error) != np.signbit(total))
    return ((total.view(np.int64) - rounded_outward) | inexact).view(np.float64)


def _halves(x: Numbers) -> tuple[Numbers, Numbers]:
    spread = x * _SPLITTER
    high = spread - (spread - x)
    return high, x - high


def _exact_product(a: Numbers, b: Numbers) -> tuple[Numbers, Numbers]:
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
