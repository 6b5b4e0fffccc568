"""The integer functions."""

from __future__ import annotations

import functools

import numpy as np

from simgpu.lanes.intrinsics.math import scalars
from simgpu.lanes.intrinsics.math.bits import unsigned, width_in_bits
from simgpu.lanes.intrinsics.math.entry import (
    Builtin,
    CallTypes,
    Components,
    Domain,
    Entry,
    Numbers,
)
from simgpu.lanes.sites import DType

_LOW_WORD = 0xFFFFFFFF


def _is_signed(x: Numbers) -> bool:
    return bool(x.dtype.kind == "i")


def _twice_as_wide(x: Numbers) -> DType:
    return np.dtype(f"{x.dtype.kind}{x.itemsize * 2}")


def _limit_on_side_of(x: Numbers) -> Numbers:
    """Return the signed type's minimum where x is negative, else its maximum."""
    return (x >> (width_in_bits(x) - 1)) ^ np.iinfo(x.dtype).max


def _add_sat(x: Numbers, y: Numbers) -> Numbers:
    if not _is_signed(x):
        return x + np.minimum(y, ~x)
    total = x + y
    return np.where((x ^ total) & (y ^ total) < 0, _limit_on_side_of(x), total)


def _sub_sat(x: Numbers, y: Numbers) -> Numbers:
    if not _is_signed(x):
        return x - np.minimum(x, y)
    difference = x - y
    return np.where((x ^ y) & (x ^ difference) < 0, _limit_on_side_of(x), difference)


def _clz(x: Numbers) -> Numbers:
    smeared, distance = unsigned(x), 1
    while distance < width_in_bits(x):
        smeared = smeared | (smeared >> distance)
        distance *= 2
    return np.bitwise_count(~smeared).astype(x.dtype)


def _ctz(x: Numbers) -> Numbers:
    bits = unsigned(x)
    return np.bitwise_count(~bits & (bits - 1)).astype(x.dtype)


def _reverse_bits(x: Numbers) -> Numbers:
    for distance, byte in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        mask = np.iinfo(x.dtype).max // 0xFF * byte
        x = (x >> distance) & mask | (x & mask) << distance
    return x.byteswap()


def _mul_hi(x: Numbers, y: Numbers) -> Numbers:
    if x.itemsize < 8:
        return (np.multiply(x, y, dtype=_twice_as_wide(x)) >> width_in_bits(x)).astype(x.dtype)
    # The high words keep the sign, so the same schoolbook sum serves both signs.
    x_high, x_low, y_high, y_low = x >> 32, x & _LOW_WORD, y >> 32, y & _LOW_WORD
    first = x_high * y_low + (unsigned(x_low * y_low) >> 32).view(x.dtype)
    second = x_low * y_high + (first & _LOW_WORD)
    return x_high * y_high + (first >> 32) + (second >> 32)


def _mad_sat(x: Numbers, y: Numbers, z: Numbers) -> Numbers:
    limits = np.iinfo(x.dtype)
    if x.itemsize < 8:
        exact = np.multiply(x, y, dtype=_twice_as_wide(x)) + z
        return np.clip(exact, limits.min, limits.max).astype(x.dtype)
    low = x * y + z
    high = _mul_hi(x, y) + (unsigned(low) < unsigned(z))
    if not _is_signed(x):
        return np.where(high == 0, low, np.uint64(limits.max))
    high = high + (z >> 63)
    return np.where(high == low >> 63, low, _limit_on_side_of(high))


def _rotate(x: Numbers, count: Numbers) -> Numbers:
    bits, last = unsigned(x), width_in_bits(x) - 1
    left = unsigned(count) & last
    return ((bits << left) | (bits >> (-left & last))).view(x.dtype)


def _upsample(high: Numbers, low: Numbers) -> Numbers:
    return (high.astype(_twice_as_wide(high)) << width_in_bits(high)) | low


def _dot(signs: str, overload: CallTypes) -> Builtin:
    """Return a product of four bytes with four. With `signs`, they come packed in a word."""
    dtype = overload.result.dtype

    def unpacked(word: Numbers, sign: str) -> Components:
        byte = np.int8 if sign == "s" else np.uint8
        return tuple((word >> shift).astype(byte) for shift in range(0, 32, 8))

    def call(p: Numbers, q: Numbers, *start: Numbers) -> Numbers:
        if signs:
            p, q = map(unpacked, (p, q), signs)
        total = sum(x.astype(dtype) * y.astype(dtype) for x, y in zip(p, q, strict=True))
        return _add_sat(total, *start) if start else total

    return Builtin(call, componentwise=False)


def _beyond_24_bits(x: Numbers) -> Numbers:
    return (x << 8) >> 8 != x


_24_BITS = Domain(
    lambda x, y, *_: _beyond_24_bits(x) | _beyond_24_bits(y),
    "passes {value} to {name}, which takes only 24 bits",
    "use the operator `*`; some devices drop the upper bits of the factors, and some do not",
    lambda x, y, *_: np.where(_beyond_24_bits(x), x, y)[()],
)
_NOT_ZERO = Domain(
    lambda x: x == 0,
    "passes 0 to {name}",
    "test for 0 first, or use clz and ctz, which are defined there",
)
CLAMP_DOMAIN = Domain(
    lambda x, low, high: low > high,
    "passes clamp a lower bound, {value}, that is above the upper one",
    "keep the bounds in order, or write min(max(x, low), high) to say which of them wins",
    lambda x, low, high: low,
)

TABLE: dict[str, Entry] = {
    "__builtin_bitreverse": Builtin(_reverse_bits),
    "__builtin_bswap": Builtin(lambda x: x.byteswap()),
    "__builtin_clz": Builtin(_clz, domain=_NOT_ZERO),
    "__builtin_ctz": Builtin(_ctz, domain=_NOT_ZERO),
    "__builtin_ffs": Builtin(lambda x: (_ctz(x) + 1) * (x != 0)),
    "abs": Builtin(lambda x: unsigned(np.abs(x))),
    "abs_diff": Builtin(lambda x, y: unsigned(np.maximum(x, y) - np.minimum(x, y))),
    "add_sat": Builtin(_add_sat),
    "clamp": Builtin(
        lambda x, low, high: np.minimum(np.maximum(x, low), high),
        domain=CLAMP_DOMAIN,
        on_scalars=scalars.clamp,
    ),
    "clz": Builtin(_clz),
    "ctz": Builtin(_ctz),
    **dict.fromkeys(("dot", "dot_acc_sat"), functools.partial(_dot, "")),
    **{
        f"{stem}_4x8packed_{kind}": functools.partial(_dot, kind[:2])
        for stem in ("dot", "dot_acc_sat")
        for kind in ("uu_uint", "ss_int", "us_int", "su_int")
    },
    "hadd": Builtin(lambda x, y: (x & y) + ((x ^ y) >> 1)),
    "mad24": Builtin(lambda x, y, z: x * y + z, domain=_24_BITS),
    "mad_hi": Builtin(lambda x, y, z: _mul_hi(x, y) + z),
    "mad_sat": Builtin(_mad_sat),
    "max": Builtin(np.maximum, on_scalars=scalars.maximum),
    "min": Builtin(np.minimum, on_scalars=scalars.minimum),
    "mul24": Builtin(np.multiply, domain=_24_BITS),
    "mul_hi": Builtin(_mul_hi),
    "popcount": Builtin(lambda x: np.bitwise_count(unsigned(x)).astype(x.dtype)),
    "rhadd": Builtin(lambda x, y: (x | y) - ((x ^ y) >> 1)),
    "rotate": Builtin(_rotate),
    "sub_sat": Builtin(_sub_sat),
    "upsample": Builtin(_upsample),
}
