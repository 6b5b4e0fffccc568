"""Operators on Python's integers. A result is right modulo the size of its type."""

from __future__ import annotations

from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.shortcuts.transaction import Declined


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
