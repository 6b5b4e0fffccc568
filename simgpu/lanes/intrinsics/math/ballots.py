"""The functions on the result of `sub_group_ballot`, which is four words with a bit for each lane.

After its C arguments, each takes the work-item's id in its sub-group, and the sub-group's size.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from simgpu.lanes.intrinsics.math.entry import Builtin, Components, Domain, Numbers

_BITS = 32
_ONE = np.uint32(1)


def _between(low: Numbers, high: Numbers) -> Components:
    """Return the mask of the lanes from `low` up to, and without, `high`."""

    def below(count: Numbers, word: int) -> Numbers:
        return (1 << np.clip(np.int64(count) - word * _BITS, 0, _BITS)) - 1

    return tuple((below(high, word) & ~below(low, word)).astype(np.uint32) for word in range(4))


def _count(value: Components, low: Numbers, high: Numbers) -> Numbers:
    words = map(operator.and_, value, _between(low, high))
    return functools.reduce(operator.add, map(np.bitwise_count, words)).astype(np.uint32)


def _find(value: Components, size: Numbers, lowest: bool) -> Numbers:
    words = list(enumerate(map(operator.and_, value, _between(0, size))))
    found: Numbers = 0
    for number, word in words[::-1] if lowest else words:
        place = np.frexp(np.float64(word & -word if lowest else word))[1] - 1
        found = np.where(word != 0, number * _BITS + place, found)
    return found.astype(np.uint32)


def _entry(call: Callable[..., Numbers], domain: Domain | None = None) -> Builtin:
    return Builtin(call, componentwise=False, domain=domain)


_SOME_BIT = Domain(
    lambda value, own, size: _count(value, 0, size) == 0,
    "passes {name} a ballot with no bit set",
    "test the ballot first, with sub_group_ballot_bit_count",
    lambda value, own, size: own,
)
_INSIDE = Domain(
    lambda value, index, own, size: index >= size,
    "passes {name} the index {value}, which is outside the sub-group",
    "keep the index below get_sub_group_size()",
    lambda value, index, own, size: index,
)

TABLE = {
    "get_sub_group_eq_mask": _entry(lambda own, size: _between(own, own + _ONE)),
    "get_sub_group_ge_mask": _entry(lambda own, size: _between(own, size)),
    "get_sub_group_gt_mask": _entry(lambda own, size: _between(own + _ONE, size)),
    "get_sub_group_le_mask": _entry(lambda own, size: _between(0, own + _ONE)),
    "get_sub_group_lt_mask": _entry(lambda own, size: _between(0, own)),
    "sub_group_ballot_bit_count": _entry(lambda value, own, size: _count(value, 0, size)),
    "sub_group_ballot_bit_extract": _entry(
        lambda value, index, own, size: _count(value, index, index + _ONE).astype(np.int32), _INSIDE
    ),
    "sub_group_ballot_exclusive_scan": _entry(lambda value, own, size: _count(value, 0, own)),
    "sub_group_ballot_find_lsb": _entry(
        lambda value, own, size: _find(value, size, True), _SOME_BIT
    ),
    "sub_group_ballot_find_msb": _entry(
        lambda value, own, size: _find(value, size, False), _SOME_BIT
    ),
    "sub_group_ballot_inclusive_scan": _entry(
        lambda value, own, size: _count(value, 0, own + _ONE)
    ),
    "sub_group_inverse_ballot": _entry(
        lambda value, own, size: _count(value, own, own + _ONE).astype(np.int32)
    ),
}
