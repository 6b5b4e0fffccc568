"""Calls of pure built-ins, on values that may be linear or tainted."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from simgpu.lanes.flow.divergence import blend
from simgpu.lanes.intrinsics.math.entry import Builtin, Flow, components_of
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Affine, Value, Values
from simgpu.lanes.values.taint import Tainted, derived, plain, taint_of, tainted, where, worst

_WRAPPED = frozenset({Affine, Tainted})
_NO_SCALARS = _WRAPPED | {np.ndarray}


def _unboxed(result: Value) -> Value:
    return result[()] if type(result) is np.ndarray and not result.ndim else result


class Grouping:
    """Puts a row of components back together as scalars and vectors of some widths."""

    def __init__(self, widths: Sequence[int]) -> None:
        ends = itertools.accumulate(widths)
        self._pickers = [
            end - 1 if n == 1 else slice(end - n, end) for n, end in zip(widths, ends, strict=True)
        ]

    def __call__(self, components: Values) -> list[Value]:
        components = tuple(components)
        return [components[picker] for picker in self._pickers]


class PureCall:
    """One call of a pure built-in. Vectors come and go as their components, in a row."""

    def __init__(self, builtin: Builtin, widths: Sequence[int], origin: int = 0) -> None:
        """`origin` is the number of the site to blame for arguments outside the domain."""
        self._builtin, self._widths, self._origin = builtin, widths, origin
        self._call, self._on_scalars = builtin.call, builtin.on_scalars
        self._on_vectors: Callable[..., Values | None] | None = (
            None if builtin.componentwise else builtin.on_scalars
        )
        self._grouped = Grouping(widths)
        self._total = builtin.domain is None

    def unary(self, x: Value) -> Value:
        """Do as `one` does, faster, for the most common number of arguments."""
        if self._on_scalars is None and self._total and type(x) not in _WRAPPED:
            return _unboxed(self._call(x))
        return self.one(x)

    def one(self, *args: Value) -> Value:
        """Apply a built-in from scalars to a scalar."""
        kinds = set(map(type, args))
        if _WRAPPED.isdisjoint(kinds):
            if self._on_scalars and np.ndarray not in kinds:
                result = self._on_scalars(*args)
                if result is not None:
                    return result
            if self._total:
                return _unboxed(self._call(*args))
        return self.many(*args)[0]

    def many(self, *args: Value) -> Values:
        """Apply any built-in, and return the components of all its results."""
        kinds = set(map(type, args))
        if self._on_vectors and _NO_SCALARS.isdisjoint(kinds) and (fast := self._on_vectors(*args)):
            return fast
        numbers = args if _WRAPPED.isdisjoint(kinds) else tuple(map(plain, args))
        results = self._with_taint(args) if Tainted in kinds else self._on_numbers(*numbers)
        if (domain := self._builtin.domain) is not None:
            grouped = self._grouped(numbers)
            if taints.anywhere(outside := domain.excludes(*grouped)):
                taint = taints.made_at(taints.UNDEFINED, self._origin, domain.evidence(*grouped))
                return [tainted(result, where(outside, taint)) for result in results]
        return results

    def _on_numbers(self, *numbers: Value) -> list[Value]:
        return list(map(_unboxed, components_of(self._call(*self._grouped(numbers)))))

    def _with_taint(self, args: Values) -> list[Value]:
        flow = self._builtin.flow
        if flow is Flow.SELECT:
            assert self._builtin.chooses is not None
            chosen = blend(_unboxed(self._builtin.chooses(plain(args[2]))), args[1], args[0])
            return [tainted(chosen, taint_of(derived(plain(chosen), taint_of(args[2]))))]
        if flow is Flow.CROSS:
            return self._cross(args)
        if flow in (Flow.SMOOTH, Flow.STEPPED):
            return taints.through(self._on_numbers, args, stepped=flow is Flow.STEPPED)
        results = self._on_numbers(*map(plain, args))
        if flow is Flow.BITSELECT:
            bits = plain(args[2]).view(taints.WORDS[results[0].dtype.itemsize])
            first, second, mask = map(taint_of, args)
            return [derived(results[0], worst((first * (~bits != 0), second * (bits != 0), mask)))]
        if flow is Flow.SHUFFLE:
            return self._shuffled(args, results)
        return _repacked(args, results)

    def _cross(self, args: Values) -> list[Value]:
        """The cross product ignores the fourth components, and gives 0 for its own."""
        width = self._widths[0]
        used = [plain(arg) if at % width == 3 else arg for at, arg in enumerate(args)]
        results = taints.through(self._on_numbers, used)
        return [*results[:3], *map(plain, results[3:])]

    def _shuffled(self, args: Values, results: Values) -> list[Value]:
        """Send each taint the way that its value goes."""
        sources, masks = args[: -len(results)], args[-len(results) :]
        routed = self._on_numbers(*map(taint_of, sources), *map(plain, masks))
        return [
            tainted(derived(result, taint_of(mask)), taint)
            for result, taint, mask in zip(results, routed, masks, strict=True)
        ]


def _repacked(args: Values, results: Values) -> list[Value]:
    """Give each result of `as_type` the taint of the arguments that its bytes come from."""
    source, target = plain(args[0]).dtype, results[0].dtype
    tainted_results = []
    for number, result in enumerate(results):
        start = number * target.itemsize
        overlapping = range(
            start // source.itemsize, -(-(start + target.itemsize) // source.itemsize)
        )
        parts = {at * source.itemsize - start: taint_of(args[at]) for at in overlapping}
        shifted = (
            (taint & taints.BYTES) << max(at, 0) >> max(-at, 0) for at, taint in parts.items()
        )
        unwritten = functools.reduce(operator.or_, shifted) & taints.all_bytes(target)
        taint = taints.with_bytes(worst(parts.values()), unwritten)
        tainted_results.append(
            tainted(result, taint if source == target else taints.as_bits(taint))
        )
    return tainted_results
