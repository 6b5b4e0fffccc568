"""The relational functions, and the shuffles: everything that tests or picks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from simgpu.lanes.intrinsics.math.bits import signed, unsigned
from simgpu.lanes.intrinsics.math.entry import (
    Builtin,
    CallTypes,
    Components,
    Entry,
    Flow,
    Numbers,
    components_of,
)

_TESTS: dict[str, Callable[..., Numbers]] = {
    "isequal": np.equal,
    "isfinite": np.isfinite,
    "isgreater": np.greater,
    "isgreaterequal": np.greater_equal,
    "isinf": np.isinf,
    "isless": np.less,
    "islessequal": np.less_equal,
    "islessgreater": lambda x, y: (x < y) | (x > y),
    "isnan": np.isnan,
    "isnormal": lambda x: np.isfinite(x) & (np.abs(x) >= np.finfo(x.dtype).smallest_normal),
    "isnotequal": np.not_equal,
    "isordered": lambda x, y: ~(np.isnan(x) | np.isnan(y)),
    "isunordered": lambda x, y: np.isnan(x) | np.isnan(y),
    "signbit": np.signbit,
}


def _test(holds: Callable[..., Numbers], overload: CallTypes) -> Builtin:
    dtype, width = overload.result
    if width == 1:
        return Builtin(lambda *args: holds(*args).astype(dtype))
    return Builtin(lambda *args: -holds(*args).astype(dtype))


def _top_bits(combine: Callable[[Numbers, Numbers], Numbers]) -> Builtin:
    return Builtin(
        lambda x: (functools.reduce(combine, components_of(x)) < 0).astype(np.int32),
        componentwise=False,
    )


def _select(overload: CallTypes) -> Builtin:
    def chooses(condition: Numbers) -> Numbers:
        return condition != 0 if overload.result.width == 1 else signed(condition) < 0

    return Builtin(
        lambda a, b, condition: np.where(chooses(condition), b, a),
        flow=Flow.SELECT,
        chooses=chooses,
    )


def _bitselect(a: Numbers, b: Numbers, mask: Numbers) -> Numbers:
    return (unsigned(a) ^ ((unsigned(a) ^ unsigned(b)) & unsigned(mask))).view(a.dtype)


def _shuffle(x: Components, mask: Components) -> Components:
    picks = (each.astype(np.intp) & (len(x) - 1) for each in mask)
    return tuple(np.choose(pick, x) if pick.ndim else x[pick] for pick in picks)


TABLE: dict[str, Entry] = {
    **{name: functools.partial(_test, holds) for name, holds in _TESTS.items()},
    "all": _top_bits(operator.and_),
    "any": _top_bits(operator.or_),
    "bitselect": Builtin(_bitselect, flow=Flow.BITSELECT),
    "select": _select,
    "shuffle": Builtin(_shuffle, componentwise=False, flow=Flow.SHUFFLE),
    "shuffle2": Builtin(
        lambda x, y, mask: _shuffle(x + y, mask), componentwise=False, flow=Flow.SHUFFLE
    ),
}
