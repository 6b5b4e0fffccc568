"""Chooses among overloads as drivers do: by C++'s ranking, where a tie is an error."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

from simgpu.clc.semantics.convert import holds, is_integer, promoted
from simgpu.clc.semantics.library import Overload, overloads
from simgpu.clc.types import DOUBLE, EVENT, FLOAT, SAMPLER, VOID, Pointer, Scalar, Type, Vector


class _Fit(IntEnum):
    EXACT = 0
    PROMOTION = 1
    CONVERSION = 2
    SPLAT = 3
    FROM_VOID_POINTER = 4
    OTHER_POINTER = 5


@lru_cache(maxsize=4096)
def best_builtins(name: str, args: tuple[Type, ...], features: frozenset[str]) -> list[Overload]:
    return best(overloads(name, features), args)


def best(candidates: Iterable[Overload], args: tuple[Type, ...]) -> list[Overload]:
    """Return the viable candidates that no other beats: one, unless the call is in error."""
    viable = []
    for candidate in candidates:
        if len(candidate.params) != len(args):
            continue
        fits = []
        for arg, param in zip(args, candidate.params, strict=True):
            if (fit := _fit(arg, param)) is None:
                break
            fits.append(fit)
        else:
            if candidate.params == args:
                return [candidate]
            viable.append((fits, candidate))
    # An overload that needs the wrong kind of pointer is the last resort.
    viable = [entry for entry in viable if _Fit.OTHER_POINTER not in entry[0]] or viable
    if exact := [candidate for fits, candidate in viable if not any(fits)]:
        return [min(exact, key=_qualifiers)]
    viable.sort(key=lambda entry: sum(entry[0]))
    unbeaten: list[tuple[list[_Fit], Overload]] = []
    for fits, candidate in viable:
        if not any(_beats(other, fits) for other, _ in unbeaten):
            unbeaten.append((fits, candidate))
    return [candidate for _, candidate in unbeaten]


def _qualifiers(candidate: Overload) -> int:
    return sum(x.const + x.volatile for x in candidate.params if isinstance(x, Pointer))


def _beats(first: list[_Fit], second: list[_Fit]) -> bool:
    return first != second and all(a <= b for a, b in zip(first, second, strict=True))


def _fit(arg: Type, param: Type) -> _Fit | None:
    if isinstance(arg, Scalar):
        if arg is param:
            return _Fit.EXACT
        if isinstance(param, Scalar):
            widens = param is promoted(arg) or (arg is FLOAT and param is DOUBLE)
            return _Fit.PROMOTION if widens else _Fit.CONVERSION
        if isinstance(param, Vector):
            return _Fit.SPLAT
        return _Fit.CONVERSION if is_integer(arg) and param in (SAMPLER, EVENT) else None
    if isinstance(arg, Pointer) and isinstance(param, Pointer) and holds(param.space, arg.space):
        keeps = arg.const <= param.const and arg.volatile <= param.volatile
        if keeps and arg.target == param.target:
            return _Fit.EXACT if arg.space == param.space else _Fit.PROMOTION
        if keeps and param.target is VOID:
            return _Fit.CONVERSION
        fit = _Fit.FROM_VOID_POINTER if arg.target is VOID else _Fit.OTHER_POINTER
        return fit if arg.space == param.space else None
    return _Fit.EXACT if arg == param else None
