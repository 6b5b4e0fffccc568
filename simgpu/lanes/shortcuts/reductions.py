"""Combining the terms of many turns, strictly in their order. These functions are pure."""

from __future__ import annotations

import array
from typing import Any

import numpy as np

from simgpu.lanes.shortcuts.plans import Combine, Guess
from simgpu.lanes.shortcuts.transaction import Declined
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices
from simgpu.lanes.values.taint import WORDS

Terms = tuple[Indices, Any]
"""These are some terms, and before them the lane that each belongs to, in ascending order."""


def in_order(parts: list[Terms]) -> Terms:
    """Join terms so that each lane's come together, and keep the order among those."""
    if len(parts) == 1:
        return parts[0]
    if len({terms.dtype for _, terms in parts}) > 1:  # a sum in double rounds otherwise
        raise Declined
    lanes = parts[0][0]
    if all(keys is lanes for keys, _ in parts):
        return lanes.repeat(len(parts)), np.stack([terms for _, terms in parts], 1).ravel()
    keys, terms = map(np.concatenate, zip(*parts, strict=True))
    order = keys.argsort(kind="stable")
    return keys.take(order), terms.take(order)


def fold(combine: Combine, initial: Value, count: int, owners: Indices, terms: Any) -> Any:
    """Return for each of `count` lanes its `initial` value, combined with the terms it owns."""
    result = np.full(count, initial)
    if combine is Combine.LAST:
        result[owners] = terms
        return result
    function: Any = combine.value
    if result.dtype.kind != "f" and count == 1:
        return function(result, function.reduce(terms, dtype=result.dtype))
    if terms.dtype != result.dtype and combine is Combine.ADD and count == 1:
        result[0] = _rounded_sums(result.item(), terms)[-1]
    else:
        function.at(result, owners, terms)  # unlike a sum, this takes one term after the other
    if result.dtype.kind == "f":
        # Which NaN comes out, and which of two zeros is the larger, hangs on the operands' order.
        extreme = combine in (Combine.MIN, Combine.MAX) and not result.all()
        if np.isnan(result.min()) or (extreme and any(map(_has_minus_zero, (initial, terms)))):
            raise Declined
    return result


def scan(combine: Combine, rows: Any, initial: Value) -> Any:
    """Return what each row has before each of its terms, if it starts from `initial`."""
    dtype = initial.dtype
    if rows.dtype != dtype:
        starts = np.broadcast_to(initial, len(rows)).tolist()
        return np.array(
            [_rounded_sums(*each)[:-1] for each in zip(starts, rows, strict=True)], dtype
        )
    before = np.empty(rows.shape, dtype)
    before[:, 0], before[:, 1:] = initial, rows[:, :-1]
    function: Any = combine.value
    return function.accumulate(before, axis=1, dtype=dtype)


def next_guess(how: Guess, starts: Any, ends: Any, firsts: Indices) -> Any:
    """Return what each turn should start with, if those that began with `starts` left `ends`.

    `firsts` has for each turn the first one of the same lane, whose start is right.
    """
    if how is Guess.COUNT:
        added = ends - starts
        before = added.cumsum(dtype=added.dtype) - added
        return starts.take(firsts) + (before - before.take(firsts))
    sources = np.arange(len(ends))
    if how is Guess.LATEST:
        word = WORDS[ends.itemsize]
        sources[1:] *= (ends.view(word) != starts.view(word))[:-1]
        sources = np.maximum.accumulate(sources)
    return np.where(sources > firsts, ends.take(sources - 1), starts.take(firsts))


def _rounded_sums(start: float, doubles: Any) -> array.array[float]:
    """Return the running sums of a float that takes doubles, and is rounded after each."""
    sums = array.array("f", [start])
    append = sums.append
    for term in doubles.tolist():
        append(sums[-1] + term)
    return sums


def _has_minus_zero(values: Value) -> bool:
    return bool(np.any((values == 0) & np.signbit(values)))
