"""What a built-in is to the engine, and what a table of built-ins holds."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from simgpu.lanes.sites import DType

# This is a NumPy array or a NumPy scalar. NumPy's stubs have no useful type for that union.
Numbers = Any
Components = tuple[Numbers, ...]

UNBOUNDED = math.inf
"""This is the error of a function for which the specification sets no useful limit."""


class Flow(enum.Enum):
    """How the arguments of a built-in reach its result, which is how their taint does."""

    SMOOTH = "a small change of a float argument changes the result a little"
    STEPPED = "the last bit of a float argument may make the result jump"
    SELECT = "the result is the first argument or the second, as the third says"
    BITSELECT = "each bit comes from the first argument or the second, as the third says"
    SHUFFLE = "each component is copied from where the last argument says"
    REPACK = "the result has the bytes of the argument"
    CROSS = "the fourth components are ignored"


class Domain(NamedTuple):
    """The arguments for which the specification leaves the result of a built-in to the device."""

    excludes: Callable[..., Numbers]
    """This takes what the built-in takes, and is true in the lanes that have no sure result."""
    what: str
    """In a finding this follows "work-item 3". It may hold `{name}` and `{value}`."""
    fix: str
    evidence: Callable[..., Numbers] = lambda *args: args[0]
    """This takes what the built-in takes, and gives the number that `{value}` shows."""


@dataclass(frozen=True)
class Builtin:
    """One overload of a pure built-in."""

    call: Callable[..., Any]
    """This takes the arguments, without a result pointer. It may return an argument as it is."""
    ulps: float = 0
    """A conforming device may be off by this many units in the last place."""
    magnitude: Callable[..., Numbers] | None = None
    """Where terms may cancel, this takes the arguments and gives the size that `ulps` refers to."""
    componentwise: bool = True
    """`call` takes and returns scalars, and is applied to each component.

    Otherwise it takes and returns whole values, and a vector is a tuple.
    """
    stores: bool = False
    """The last C argument is a pointer, and `call` returns a second result to store through it."""
    domain: Domain | None = None
    unspecified: Callable[..., Numbers] | None = None
    """This is true in lanes where devices differ and yet a program may rely on the result."""
    flow: Flow = Flow.SMOOTH
    chooses: Callable[..., Numbers] | None = None
    """For `select`, this takes the third argument and is true where the second is the result."""
    on_scalars: Callable[..., Numbers] | None = None
    """This is a fast path for NumPy scalars. It returns None where it is not sure."""


class NumberType(NamedTuple):
    """The type of an argument or a result. A scalar has width 1."""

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
