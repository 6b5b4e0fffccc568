"""Compares the layouts of dtypes, at a cost that does not grow with the length of their arrays."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

_CLASSES = {"f": "float", "c": "float", "i": "int", "u": "int", "b": "int", "S": "int"}
_MAX_MAPPED = 1 << 24
"""Structs up to this size are compared byte by byte. Larger ones must have the same members."""
_Scalar = tuple[str, int]
"""The class and the size of a scalar. Signedness makes no difference."""


def scalar_of(dtype: np.dtype[Any]) -> _Scalar:
    """Return what a dtype with no fields is made of."""
    size = {"c": dtype.itemsize // 2, "S": 1}.get(dtype.kind, dtype.itemsize)
    return _CLASSES.get(dtype.kind, "") if dtype.isnative else "swapped", size


def members_of(dtype: np.dtype[Any]) -> list[tuple[np.dtype[Any], int]]:
    return [dtype.fields[name][:2] for name in dtype.names or () if dtype.fields]


def _once(function: Callable[[np.dtype[Any]], T]) -> Callable[[np.dtype[Any]], T]:
    """Remember results by identity. Nested structs share their parts, and are slow to hash."""
    known: dict[int, tuple[np.dtype[Any], T]] = {}

    @functools.wraps(function)
    def remembering(dtype: np.dtype[Any]) -> T:
        if (entry := known.get(id(dtype))) is None:
            if len(known) >= 1024:
                known.clear()
            entry = known[id(dtype)] = dtype, function(dtype)
        return entry[1]

    return remembering


@_once
def census(dtype: np.dtype[Any]) -> Counter[_Scalar]:
    """Count the scalars of each kind."""
    if dtype.shape:
        count = math.prod(dtype.shape)
        return Counter({scalar: n * count for scalar, n in census(dtype.base).items()})
    if dtype.fields is None:
        return Counter({scalar_of(dtype): dtype.itemsize // max(scalar_of(dtype)[1], 1)})
    return sum((census(member) for member, _ in members_of(dtype)), Counter())


def _mark(
    row: NDArray[np.bool_], dtype: np.dtype[Any], marks: Callable[[_Scalar, int], Any]
) -> None:
    """Set, for each run of scalars in `dtype`, the bytes of `row` that `marks` picks from it."""
    base = dtype.base
    if base.fields is None:
        row[marks(scalar_of(base), dtype.itemsize)] = True
        return
    one = np.zeros(base.itemsize, np.bool_)
    for member, offset in members_of(base):
        _mark(one[offset : offset + member.itemsize], member, marks)
    row |= np.tile(one, math.prod(dtype.shape))


def _bytes_of(dtype: np.dtype[Any], marks: Callable[[_Scalar, int], Any]) -> NDArray[np.bool_]:
    row = np.zeros(dtype.itemsize, np.bool_)
    _mark(row, dtype, marks)
    return row


def _starts(dtype: np.dtype[Any], wanted: _Scalar) -> NDArray[np.bool_]:
    return _bytes_of(dtype, lambda scalar, n: np.s_[: n * (scalar == wanted) : max(scalar[1], 1)])


def _same_members(given: np.dtype[Any], declared: np.dtype[Any]) -> bool:
    if given is declared or given.itemsize != declared.itemsize:
        return given is declared
    given, declared = given.base, declared.base
    if given.fields is None or declared.fields is None:
        return given.fields is declared.fields and scalar_of(given) == scalar_of(declared)
    mine, theirs = members_of(given), members_of(declared)
    return (given.itemsize, len(mine)) == (declared.itemsize, len(theirs)) and all(
        one[1] == other[1] and _same_members(one[0], other[0])
        for one, other in zip(mine, theirs, strict=True)
    )


def struct_matches(given: np.dtype[Any], declared: np.dtype[Any]) -> bool:
    """Say whether each declared member is there, and all else that is given lies in padding."""
    if _same_members(given, declared):
        return True
    if given.itemsize != declared.itemsize or given.itemsize > _MAX_MAPPED:
        return False
    taken, covered = (_bytes_of(dtype, lambda _, n: np.s_[:n]) for dtype in (declared, given))
    # A union's members overlap, so one of them may stand for all.
    union = taken.sum() < sum(size * count for (_, size), count in census(declared).items())
    if not union and (_bytes_of(declared, lambda _, n: np.s_[:1]) & ~covered).any():
        return False
    return not any(
        (_starts(given, scalar) & taken & ~_starts(declared, scalar)).any()
        for scalar in census(given)
    )
