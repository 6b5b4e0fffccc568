"""What a built-in is to the engine, and what a table of built-ins holds."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# A NumPy array or a NumPy scalar. NumPy's stubs have no useful type for that union.
Numbers = Any
Components = tuple[Numbers, ...]
DType = np.dtype[Any]


class Accuracy(enum.Enum):
    """How far a conforming device may be from our result."""

    EXACT = "exact"
    INEXACT = "within the specification's limit in ULP"
    UNBOUNDED = "the specification sets no useful limit"


@dataclass(frozen=True)
class Builtin:
    """One overload of a pure built-in."""

    call: Callable[..., Any]
    """Takes the arguments, without a result pointer. It may return an argument as it is."""
    accuracy: Accuracy = Accuracy.EXACT
    componentwise: bool = True
    """`call` takes and returns scalars: apply it to each component, repeating scalar arguments.

    Otherwise it takes and returns whole values, a vector being a tuple.
    """
    stores: bool = False
    """The last C argument is a pointer: `call` returns `(result, value to store through it)`."""
    unspecified: Callable[..., Numbers] | None = None
    """Takes what `call` takes, and is true in lanes where the result is left to the device."""
    chooses: Callable[..., Numbers] | None = None
    """For `select`: takes the third argument, and is true where the second is the result.

    The argument that is not chosen does not reach the result, so it may be uninitialised.
    """
    moves: int = 0
    """This many leading arguments are only copied to the result, as by `shuffle` and `as_int`.

    If `call` is not componentwise, it routes flags as it routes values: pass them in their place.
    """


class NumberType(NamedTuple):
    """The type of an argument or a result; a scalar has width 1."""

    dtype: DType
    width: int


class CallTypes(NamedTuple):
    """The types of one call, without a result pointer."""

    args: tuple[NumberType, ...]
    result: NumberType


Entry = Builtin | Callable[[CallTypes], Builtin]
"""A table holds the built-in itself, or a function that makes it for the types of a call."""


def components_of(value: Numbers | Components) -> Components:
    return value if isinstance(value, tuple) else (value,)


def as_value(components: Components) -> Numbers | Components:
    return components if len(components) > 1 else components[0]
