"""What the compiler tells the shortcuts about a loop. A plan holds no state of a launch."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from simgpu.lanes.sites import AccessSite, CheckSite, DType
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes

Ids = tuple[Callable[[Lanes], Value], ...]
"""These are the work-item functions in a loop. Their values follow the carried ones as inputs."""


class Combine(enum.Enum):
    """How a turn's term joins what the earlier turns have left."""

    ADD = np.add
    MULTIPLY = np.multiply
    AND = np.bitwise_and
    OR = np.bitwise_or
    XOR = np.bitwise_xor
    MIN = np.fmin
    MAX = np.fmax
    LAST = "the term replaces it"
    EXTREME = "a comparison keeps the larger one or the smaller"


@dataclass(frozen=True, eq=False)
class Reduction:
    """A variable that each turn combines with some terms. A term of a float may be a double."""

    check: CheckSite
    combine: Combine
    position: int
    """This is its place among the carried values."""


class Guess(enum.Enum):
    """How the values that a variable has in each turn follow from a run with wrong ones."""

    PREVIOUS = "each turn starts with what the one before it left"
    LATEST = "each starts with what the latest turn that changed it left"
    COUNT = "each adds as much as it did"


class Update(NamedTuple):
    """A load and a store that combine an element of memory with a term, as `a[i] += x` does."""

    check: CheckSite
    read: AccessSite
    write: AccessSite
    combine: Combine


class Generated(NamedTuple):
    """A function of the lanes, of some units, and of the loop's inputs."""

    function: Callable[..., Any]
    units: tuple[str, ...]
    source: str


@dataclass(frozen=True, eq=False)
class TurnsPlan:
    """A loop whose turns can be lanes, if its accesses to memory turn out to allow it."""

    ids: Ids
    guess: Generated
    """It gives each counter after one turn, and the sides of each test in the first two turns."""
    tests: tuple[str, ...]
    """The loop goes on while these comparisons hold."""
    turn: Generated
    """It gives the lanes that stay in the loop, with their counters, `lasts`, scans and guesses."""
    needed: frozenset[int]
    """A turn reads the inputs at these positions."""
    counters: tuple[int, ...]
    """Each turn adds the same to these."""
    lasts: tuple[int, ...]
    """Each turn sets these before it reads them."""
    folds: tuple[Reduction, ...]
    """No turn looks at these, so their terms are collected and combined afterwards."""
    scans: tuple[Reduction, ...]
    """Each turn's value of these is predicted from the terms before it, and then verified."""
    guesses: tuple[tuple[int, Guess], ...]
    """The turns run again and again, until each starts with the values that the last one left."""
    declared: tuple[int, ...]
    """These are the tags of the variables in memory that a turn declares."""
    in_step: bool
    """The order of its atomics shows, so all lanes must take the same number of turns."""
    has_loop: bool


@dataclass(frozen=True, eq=False)
class LonePlan:
    """A loop as a function on Python's integers and NumPy's floats."""

    ids: Ids
    function: Callable[..., Any]
    source: str
    changed: tuple[tuple[int, DType], ...]
    """These are the positions and the types of the carried values that the loop sets."""
    forgets: bool
    """A turn declares a variable that lies in memory."""
    clobbers: bool
    """A turn stores a 3-vector, which spoils the padding after it."""
    reorders: bool
    """The atomics of different work-items may come in another order."""
    swaps: bool
    """It has a compare-and-swap, so lanes in lockstep would make each other try again."""


class LoopPlan(Protocol):
    """Each plan is compiled when it is first asked for, and is None if the loop does not fit."""

    @property
    def turns(self) -> TurnsPlan | None: ...

    @property
    def lone(self) -> LonePlan | None: ...
