"""Calls of pure built-ins and of printf, on values that may be linear or suspect."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from simgpu.lanes.findings import CheckSite
from simgpu.lanes.flow.divergence import Values, blend
from simgpu.lanes.intrinsics.math import Accuracy, Builtin
from simgpu.lanes.intrinsics.math.entry import components_of
from simgpu.lanes.intrinsics.math.scalars import ON_SCALARS
from simgpu.lanes.intrinsics.printf import Formatter
from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import Affine, Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import CLEAN, Tainted, derived, mark, plain, taint_of, where, worst

_WRAPPED = frozenset({Affine, Tainted})
# The last bit of an argument may make these jump.
_STEPPED = frozenset(
    {"ceil", "copysign", "floor", "fmod", "fract", "frexp", "logb", "maxmag", "minmag", "modf"}
    | {"remainder", "remquo", "rint", "round", "sign", "step", "trunc"}
)


def _unboxed(result: Value) -> Value:
    return result[()] if type(result) is np.ndarray and not result.ndim else result


def _pickers(widths: Sequence[int]) -> list[int | slice]:
    """Return what takes each scalar or vector out of a tuple of all their components."""
    ends = itertools.accumulate(widths)
    return [end - 1 if n == 1 else slice(end - n, end) for n, end in zip(widths, ends, strict=True)]


def _grouped(components: tuple[Value, ...], pickers: list[int | slice]) -> list[Value]:
    return [components[picker] for picker in pickers]


class Pure:
    """One call of a pure built-in. Vectors come and go as their components, in a row."""

    def __init__(
        self, site: CheckSite, builtin: Builtin, widths: Sequence[int], track: bool
    ) -> None:
        self.site, self.builtin, self.widths, self.track = site, builtin, widths, track
        self.call, self.pickers = builtin.call, _pickers(widths)
        self.on_scalars = ON_SCALARS.get(site.name)

    def unary(self, x: Value) -> Value:
        """`one`, for the most common number of arguments."""
        if self.track or type(x) in _WRAPPED:
            return self.many(x)[0]
        return _unboxed(self.call(x))

    def one(self, *args: Value) -> Value:
        """Apply a built-in from scalars to a scalar."""
        kinds = set(map(type, args))
        if self.track or not _WRAPPED.isdisjoint(kinds):
            return self.many(*args)[0]
        result = self.on_scalars(*args) if self.on_scalars and np.ndarray not in kinds else None
        return _unboxed(self.call(*args)) if result is None else result

    def many(self, *args: Value) -> Values:
        builtin = self.builtin
        wrapped = not _WRAPPED.isdisjoint(map(type, args))
        values = _grouped(tuple(map(plain, args)) if wrapped else args, self.pickers)
        results = list(map(_unboxed, components_of(self.call(*values))))
        if wrapped and Tainted in map(type, args):
            results = self._carry_marks(args, results)
        if self.track:
            doubt = where(builtin.accuracy is Accuracy.UNBOUNDED, marks.UNSPECIFIED)
            if builtin.unspecified is not None:
                doubt = worst((doubt, where(builtin.unspecified(*values), marks.UNSPECIFIED)))
            results = [mark(result, doubt) for result in results]
        return results

    def _carry_marks(self, args: Values, results: Values) -> list[Value]:
        name, builtin = self.site.name, self.builtin
        if builtin.chooses is not None:
            chosen = blend(_unboxed(builtin.chooses(plain(args[2]))), args[1], args[0])
            return [derived(chosen, taint_of(args[2]), smooth=False)]
        if name == "bitselect":
            bits = plain(args[2]).view(marks.WORDS[results[0].dtype.itemsize])
            first, second, mask = map(taint_of, args)
            return [derived(results[0], worst((first * (~bits != 0), second * (bits != 0), mask)))]
        if builtin.moves:
            return self._route(args, results)
        if name == "cross":  # which ignores the fourth components
            width = self.widths[0]
            suspect = worst(map(taint_of, (*args[:3], *args[width : width + 3])))
            return [*(derived(result, suspect) for result in results[:3]), *results[3:]]
        suspect = worst(map(taint_of, args))
        return [derived(result, suspect, name not in _STEPPED) for result in results]

    def _route(self, args: Values, results: Values) -> list[Value]:
        """Send the shadow of the arguments that are only moved the way their bytes go."""
        moved = sum(self.widths[: self.builtin.moves])
        dtype = plain(args[0]).dtype
        shadows = [
            marks.to_shadow(taint_of(arg), dtype.itemsize).view(dtype) for arg in args[:moved]
        ]
        routed = self.call(*_grouped((*shadows, *map(plain, args[moved:])), self.pickers))
        highest = marks.highest(worst(map(taint_of, args)))
        origin = (highest & marks.ORIGIN) >> marks.ORIGIN_SHIFT
        marked = []
        for each, (result, shadow) in enumerate(zip(results, components_of(routed), strict=True)):
            shadow = _unboxed(shadow).view(marks.WORDS[result.dtype.itemsize])
            steering = taint_of(args[moved + each]) if moved < len(args) else CLEAN
            result = marks.from_shadow(result, shadow, origin, origin)
            marked.append(derived(result, steering, smooth=False))
        return marked


class Print:
    """One call of printf."""

    def __init__(self, site: CheckSite, printer: Formatter, widths: Sequence[int]) -> None:
        self.site, self.printer, self.pickers = site, printer, _pickers(widths)

    def show(self, lanes: Lanes, *args: Value) -> None:
        run = lanes.run
        run.reports.bad_value(lanes, worst(map(taint_of, args)), self.site, "is printed")
        texts = self.printer(_grouped(tuple(map(plain, args)), self.pickers), lanes.count)
        order = run.group_turns(lanes).argsort(kind="stable")
        run.printed += [texts[position] for position in order.tolist()]
