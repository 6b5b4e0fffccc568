"""The markers of a debug build, which tell probes how the source is written.

Lowering adds them only for a probe that asks. What they refer to is not among their arguments, so
no analysis sees it, and a kernel has the same findings with them as without.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from simgpu.clc import ir
from simgpu.lanes.codegen.steps import Body, Expr, Marker, Reg


class InMemory(NamedTuple):
    """A place in memory, and the alignment that its address must have."""

    pointer: Expr
    align: int


Place = tuple[Reg, ...] | InMemory


@dataclass(eq=False, slots=True)
class Reached(Marker):
    """A statement starts."""

    statement: ir.Reached


@dataclass(eq=False, slots=True)
class Tested(Marker):
    """A condition or a `switch` has been evaluated. The next step is the one that uses `value`."""

    test: ir.Tested | ir.Switch
    value: Expr
    """For a `switch`, this is the position of the case to enter, or else the number of cases."""


@dataclass(eq=False, slots=True)
class Entered(Marker):
    """The kernel or a called function starts. Its parameters have their values."""

    function: ir.Function
    places: Mapping[ir.Variable, Place]
    """This says where its variables are."""


@dataclass(eq=False, slots=True)
class Returned(Marker):
    """A called function has ended."""


@dataclass(eq=False, slots=True)
class Copied(Marker):
    """The source copies a struct or an array, which `parts` then do member by member."""

    target: InMemory
    source: InMemory
    nbytes: int
    parts: Body
