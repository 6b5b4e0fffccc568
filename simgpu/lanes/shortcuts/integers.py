"""Operators and built-ins on Python's integers. A result is right modulo the size of its type."""

from __future__ import annotations

from collections.abc import Callable

from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.shortcuts.transaction import Declined
from simgpu.lanes.sites import DType


def offset(pointer: int, distance: int) -> int:
    if (pointer + distance) >> TAG_SHIFT != pointer >> TAG_SHIFT:
        raise Declined
    return pointer + distance


def quotient(left: int, right: int, lowest: int) -> int:
    """Divide as C does, toward zero."""
    if left == lowest and right == -1:
        raise Declined
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def remainder(left: int, right: int, lowest: int) -> int:
    return left % right if left >= 0 < right else left - right * quotient(left, right, lowest)


def builtin(name: str, dtype: DType) -> Callable[..., int] | None:
    """Return a built-in whose arguments have this type, if it is a common one."""
    bits = 8 * dtype.itemsize
    mask, least = (1 << bits) - 1, -(dtype.kind == "i") << 23

    def rotate(x: int, count: int) -> int:
        x, count = x & mask, count & bits - 1
        return x << count | x >> bits - count

    def clamp(x: int, low: int, high: int) -> int:
        if low > high:
            raise Declined
        return low if x < low else high if x > high else x

    def mad24(x: int, y: int, z: int = 0) -> int:
        if (x - least | y - least) >> 24:
            raise Declined
        return x * y + z

    table: dict[str, Callable[..., int]] = {
        "abs": abs,
        "abs_diff": lambda x, y: abs(x - y),
        "clamp": clamp,
        "clz": lambda x: bits - (x & mask).bit_length(),
        "hadd": lambda x, y: x + y >> 1,
        "mad24": mad24,
        "mad_hi": lambda x, y, z: (x * y >> bits) + z,
        "max": lambda x, y: x if x > y else y,
        "min": lambda x, y: x if x < y else y,
        "mul24": mad24,
        "mul_hi": lambda x, y: x * y >> bits,
        "popcount": lambda x: (x & mask).bit_count(),
        "rhadd": lambda x, y: x + y + 1 >> 1,
        "rotate": rotate,
    }
    return table.get(name)
