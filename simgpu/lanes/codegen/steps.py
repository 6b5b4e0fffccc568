"""The form in which a kernel is analysed and optimised: steps on scalar registers.

Calls are inlined, vectors are split into components, and aggregates lie in memory. The only jump
is an `Exit` to the end of an enclosing `Scope`, so lanes always meet again at a known place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simgpu.clc.source import Position
from simgpu.lanes.exec.binding import MemoryObject
from simgpu.lanes.findings import CheckSite
from simgpu.lanes.memory.segments import address_of
from simgpu.lanes.races.history import AccessKind
from simgpu.lanes.values.affine import DType

BOOL = np.dtype(np.bool_)


@dataclass(eq=False, slots=True)
class Reg:
    dtype: DType
    name: str = "t"
    declared: CheckSite | None = None


@dataclass(eq=False, slots=True)
class Lit:
    dtype: DType
    value: Any
    home: MemoryObject | None = None
    """What it points into, if it is an address."""

    @property
    def offset(self) -> int:
        assert self.home is not None
        return int(self.value) - address_of(self.home.number)


@dataclass(eq=False, slots=True)
class Undef:
    """The value of a variable that was never written."""

    dtype: DType
    declared: CheckSite


@dataclass(eq=False, slots=True)
class Op:
    """An operation with no effect and no finding: a Python operator, or a call of `function`."""

    dtype: DType
    name: str
    args: tuple[Expr, ...]
    function: Callable[..., Any] | None = None
    extra: tuple[Any, ...] = ()
    """Plain Python arguments that follow `args`."""
    takes_lanes: bool = False
    cost: int = 1
    """Roughly, in passes over the lanes."""


Expr = Reg | Lit | Undef | Op


def number(dtype: DType, value: Any) -> Lit:
    return Lit(dtype, dtype.type(value))


@dataclass(eq=False, slots=True)
class Step:
    """Sets `targets` from `args`."""

    pos: Position
    targets: tuple[Reg, ...]
    args: tuple[Expr, ...]


@dataclass(eq=False, slots=True)
class Set(Step):
    pass


@dataclass(eq=False, slots=True)
class Forget(Step):
    """Makes the private variable at `args[0]` never-written."""


@dataclass(eq=False, slots=True)
class Choose(Step):
    """A branch on `args[0]` between the first half of the other arguments and the second."""

    site: CheckSite


@dataclass(eq=False, slots=True)
class Call(Step):
    """`function` takes the lanes and `args`, unless it is `pure`, when it takes only `args`."""

    name: str
    function: Callable[..., Any]
    unpack: bool = False
    """It returns a sequence, even for one target."""
    pure: bool = False
    kind: AccessKind | None = None
    """How it accesses the memory that `args[0]` points to."""
    convergent: bool = False
    """The whole group must make the call together."""


@dataclass(eq=False, slots=True)
class Touch(Step):
    """Accesses `count` elements at `args[0]`; the other arguments are what it stores."""

    site: CheckSite
    kind: AccessKind
    dtype: DType
    count: int
    align: int
    phase: int = 0
    operation: str = ""
    """Of an atomic."""

    def is_sound(self, at: int, size: int) -> bool:
        """Say whether it is aligned, and inside `size` bytes, if it starts at byte `at`."""
        inside = 0 <= at <= size - self.count * self.dtype.itemsize
        return inside and not (at - self.phase) % self.align


@dataclass(eq=False, slots=True)
class Join(Step):
    """A construct at whose end lanes meet. Liveness fills in what they must carry."""

    changed: list[Reg] = field(default_factory=list, kw_only=True)
    """Set inside, and needed afterwards."""
    kept: list[Reg] = field(default_factory=list, kw_only=True)
    """Needed afterwards, and not set inside, though it may be narrowed there."""


@dataclass(eq=False, slots=True)
class If(Join):
    """Runs `first` in the lanes where `args[0]` equals `sense`, and `second` in the others."""

    site: CheckSite
    first: Body
    second: Body
    sense: bool = True
    needs: tuple[list[Reg], list[Reg]] = field(default_factory=lambda: ([], []))


@dataclass(eq=False, slots=True)
class Scope(Join):
    body: Body = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Loop(Step):
    """Runs `body` until every lane has left by an `Exit`."""

    site: CheckSite
    body: Body
    carried: list[Reg] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Exit(Step):
    block: Scope = field(repr=False)


Body = list[Step]


def bodies(step: Step) -> tuple[Body, ...]:
    if isinstance(step, If):
        return step.first, step.second
    return (step.body,) if isinstance(step, Scope | Loop) else ()


def walk(body: Body) -> Iterator[Step]:
    """Yield every step, in the order of the source."""
    stack = body[::-1]
    while stack:
        step = stack.pop()
        yield step
        for inner in reversed(bodies(step)):
            stack += reversed(inner)


def all_bodies(body: Body) -> list[Body]:
    """Return `body` and every body inside it, the inner ones first."""
    return [body, *(inner for step in walk(body) for inner in bodies(step))][::-1]


def leaves(exprs: Iterable[Expr]) -> Iterator[Reg | Lit | Undef]:
    stack = list(exprs)
    while stack:
        expr = stack.pop()
        if isinstance(expr, Op):
            stack += expr.args
        else:
            yield expr


def registers(exprs: Iterable[Expr]) -> list[Reg]:
    return [leaf for leaf in leaves(exprs) if isinstance(leaf, Reg)]


def cost_of(expr: Expr) -> int:
    return expr.cost + sum(map(cost_of, expr.args)) if isinstance(expr, Op) else 0


def rewritten(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, from the leaves up."""
    if isinstance(expr, Op) and expr.args:
        args = tuple(rewritten(arg, rule) for arg in expr.args)
        expr = Op(
            expr.dtype, expr.name, args, expr.function, expr.extra, expr.takes_lanes, expr.cost
        )
    return rule(expr)


def kind_of(step: Step) -> AccessKind | None:
    """Return how a step accesses memory, if it does."""
    return step.kind if isinstance(step, Touch | Call) else None
