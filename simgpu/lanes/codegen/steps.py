"""The form in which a kernel is analysed and optimised: steps on scalar registers.

Most calls are inlined, vectors are split into components, and aggregates lie in memory. The only
jump is an `Exit` to the end of an enclosing `Scope`, so lanes always reconverge at a known place.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simgpu.lanes.intrinsics.math import Builtin
from simgpu.lanes.memory.addresses import address_of, object_tag
from simgpu.lanes.sites import (
    AccessKind,
    AccessSite,
    CheckSite,
    DType,
    Effects,
    Location,
    MemoryObject,
    MemoryScope,
    Ordering,
)

BOOL = np.dtype(np.bool_)


class Opcode(enum.Enum):
    """What an `Op` or a `Call` does."""

    # These are Python's operators, which NumPy gives C's meaning on operands of one type.
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    FLOAT_DIVIDE = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    SHIFT_LEFT = enum.auto()
    SHIFT_RIGHT = enum.auto()
    NEGATE = enum.auto()
    INVERT = enum.auto()
    EQUAL = enum.auto()
    NOT_EQUAL = enum.auto()
    LESS = enum.auto()
    LESS_EQUAL = enum.auto()
    GREATER = enum.auto()
    GREATER_EQUAL = enum.auto()
    # These have no effect, and are removed if nothing uses their result.
    DIVIDE = enum.auto()
    REMAINDER = enum.auto()
    CAST = enum.auto()
    BITCAST = enum.auto()
    OFFSET = enum.auto()
    DISTANCE = enum.auto()
    CANONICAL = enum.auto()
    FIND_CASE = enum.auto()
    BUILTIN = enum.auto()
    IMAGE_QUERY = enum.auto()
    GLOBAL_ID = enum.auto()
    LOCAL_ID = enum.auto()
    GROUP_ID = enum.auto()
    GLOBAL_SIZE = enum.auto()
    LOCAL_SIZE = enum.auto()
    NUM_GROUPS = enum.auto()
    GLOBAL_OFFSET = enum.auto()
    WORK_DIM = enum.auto()
    SUB_GROUP_QUERY = enum.auto()
    SPACE_TEST = enum.auto()
    RETAINT = enum.auto()
    """The result is the first argument, with another taint or in another form."""
    # These have an effect, or may report a finding.
    SUBSCRIPT = enum.auto()
    BARRIER = enum.auto()
    COLLECTIVE = enum.auto()
    """Work-items of a sub-group or a group exchange values."""
    COPY = enum.auto()
    WAIT = enum.auto()
    OUTLAST_BARRIER = enum.auto()
    IMAGE_READ = enum.auto()
    IMAGE_WRITE = enum.auto()
    IMAGE_FENCE = enum.auto()
    PRINT = enum.auto()
    FAIL = enum.auto()
    CALL = enum.auto()
    """This calls a function of the program that is compiled on its own."""
    SHORTCUT = enum.auto()
    """This stands only in the copy of a loop from which a shortcut is compiled."""
    PROBE = enum.auto()
    """A probe has added this, and only that probe knows what it means."""


class Operator(NamedTuple):
    symbol: str
    function: Callable[..., Any]


COMPARISONS = {
    Opcode.EQUAL: Operator("==", operator.eq),
    Opcode.NOT_EQUAL: Operator("!=", operator.ne),
    Opcode.LESS: Operator("<", operator.lt),
    Opcode.LESS_EQUAL: Operator("<=", operator.le),
    Opcode.GREATER: Operator(">", operator.gt),
    Opcode.GREATER_EQUAL: Operator(">=", operator.ge),
}
BINARY = COMPARISONS | {
    Opcode.ADD: Operator("+", operator.add),
    Opcode.SUBTRACT: Operator("-", operator.sub),
    Opcode.MULTIPLY: Operator("*", operator.mul),
    Opcode.FLOAT_DIVIDE: Operator("/", operator.truediv),
    Opcode.AND: Operator("&", operator.and_),
    Opcode.OR: Operator("|", operator.or_),
    Opcode.XOR: Operator("^", operator.xor),
    Opcode.SHIFT_LEFT: Operator("<<", operator.lshift),
    Opcode.SHIFT_RIGHT: Operator(">>", operator.rshift),
}
OPERATORS = BINARY | {
    Opcode.NEGATE: Operator("-", operator.neg),
    Opcode.INVERT: Operator("~", operator.invert),
}
CONVERGENT = frozenset({Opcode.BARRIER, Opcode.COLLECTIVE, Opcode.COPY, Opcode.WAIT})
"""Work-items of a group make these calls together, so nothing may split the group before one."""
IDS = frozenset({Opcode.GLOBAL_ID, Opcode.LOCAL_ID, Opcode.GROUP_ID})
STORES = (AccessKind.WRITE, AccessKind.REWRITE, AccessKind.ATOMIC)
# These calls access the memory that their first argument points to.
_ACCESSES = {
    Opcode.COPY: AccessKind.WRITE,
    Opcode.IMAGE_READ: AccessKind.READ,
    Opcode.IMAGE_WRITE: AccessKind.WRITE,
}


class Callee(NamedTuple):
    """The Python function behind an operation, which takes `lanes, site, *args, *extra`."""

    function: Callable[..., Any]
    label: str = ""
    """Generated code calls the function by this name, if not by its own."""
    takes_lanes: bool = False
    unit: str = ""
    """If this is not empty, the function is a method of that unit of the launch."""
    site: Any = None
    """This record is passed unless it is None."""
    extra: tuple[Any, ...] = ()
    builtin: Builtin | None = None
    wrapped: bool = False
    """A probe has wrapped the function, so it may do more than the opcode says."""


def method(unit: str, function: Callable[..., Any], site: Any = None, *extra: Any) -> Callee:
    """Return a method of one of the launch's units, such as `memory` or `barriers`."""
    return Callee(function, takes_lanes=True, unit=unit, site=site, extra=extra)


@dataclass(eq=False, slots=True)
class Reg:
    """A variable of the generated code. It may be set any number of times."""

    dtype: DType
    name: str = "t"
    declared: CheckSite | None = None


@dataclass(eq=False, slots=True)
class Lit:
    """A constant."""

    dtype: DType
    value: Any
    object: MemoryObject | None = None
    """If the constant is an address, it points into this."""

    @property
    def offset(self) -> int:
        assert self.object is not None
        return int(self.value) - address_of(object_tag(self.object.number))


@dataclass(eq=False, slots=True)
class Undef:
    """The value of a variable that was never written."""

    dtype: DType
    declared: CheckSite


@dataclass(eq=False, slots=True)
class Op:
    """An operation with one result, no effect and no finding."""

    dtype: DType
    opcode: Opcode
    args: tuple[Expr, ...]
    callee: Callee | None = None
    """This is None for one of Python's operators."""
    at: Location | None = None
    """The source writes the operation here. It is None if lowering needs it for its own ends."""

    def with_args(self, args: tuple[Expr, ...]) -> Op:
        return Op(self.dtype, self.opcode, args, self.callee, self.at)


Expr = Reg | Lit | Undef | Op


def function_of(op: Op) -> Callable[..., Any]:
    return op.callee.function if op.callee else OPERATORS[op.opcode].function


def number(dtype: DType, value: Any) -> Lit:
    return Lit(dtype, dtype.type(value))


@dataclass(eq=False, slots=True)
class Step:
    """Sets `targets` from `args`."""

    at: Location
    targets: tuple[Reg, ...]
    args: tuple[Expr, ...]


@dataclass(eq=False, slots=True)
class Set(Step):
    """Sets one register to one expression."""


@dataclass(eq=False, slots=True)
class Forget(Step):
    """Makes the private variable at `args[0]` never-written."""


@dataclass(eq=False, slots=True)
class Choose(Step):
    """Branches on `args[0]` between the first half of the other arguments and the second."""

    site: CheckSite


@dataclass(eq=False, slots=True)
class Call(Step):
    """An operation with an effect, or with several results."""

    opcode: Opcode
    callee: Callee
    unpack: bool = False
    """The callee returns a sequence, even for one target."""


@dataclass(eq=False, slots=True)
class Access(Step):
    """Accesses the memory at `args[0]`. The other arguments are what it stores."""

    site: AccessSite


@dataclass(eq=False, slots=True)
class Marker(Step):
    """Says something about the source. Markers are gone before the optimiser runs."""


@dataclass(eq=False, slots=True)
class Fence(Marker):
    """A fence for the address spaces in `args[0]`. Lockstep needs none, but a race check does."""

    ordering: Ordering
    team: MemoryScope
    """Each work-item makes it alone, or each sub-group or group as one, at a barrier."""


@dataclass(eq=False, slots=True)
class SubGroupBarrier(Marker):
    """Whole sub-groups pass a barrier for the address spaces in `args[0]`."""


@dataclass(eq=False, slots=True)
class Expire(Marker):
    """The lifetime of a private variable in memory has ended."""

    object: MemoryObject
    live: list[Reg] = field(default_factory=list)
    """Liveness fills in the registers that may hold a pointer to it, and are still needed."""


@dataclass(eq=False, slots=True)
class BeginRestrict(Marker):
    """From here to its `EndRestrict`, or to the end of this body, a register is `restrict`."""

    pointer: Reg
    of_kernel: bool
    """It is a parameter of the kernel, so the promise holds between work-items too."""


@dataclass(eq=False, slots=True)
class EndRestrict(Marker):
    pointer: Reg


@dataclass(eq=False, slots=True)
class Join(Step):
    """A construct at whose end lanes reconverge. Liveness fills in what they must carry."""

    changed: list[Reg] = field(default_factory=list, kw_only=True)
    """These are set inside, and needed afterwards."""
    kept: list[Reg] = field(default_factory=list, kw_only=True)
    """These are needed afterwards and not set inside, though they may be narrowed there."""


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
    """Runs `body`, from which an `Exit` may jump to its end."""

    body: Body = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Loop(Step):
    """Runs `body` until every lane has left by an `Exit`."""

    site: CheckSite
    body: Body
    carried: list[Reg] = field(default_factory=list)
    """These are needed in the next turn."""
    comparisons: list[Op] = field(default_factory=list)
    """These may end the loop. The watchdog samples their operands at the end of a turn."""
    shortcut: Any = None
    """If this is not None, it is the plan by which the `shortcuts` unit may run some turns."""


@dataclass(eq=False, slots=True)
class Exit(Step):
    """Jumps to the end of an enclosing scope."""

    scope: Scope = field(repr=False)


@dataclass(eq=False, slots=True)
class Return(Step):
    """Ends a generated function that has results. They are the lanes, and then `args`."""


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


def replace_steps(body: Body, rule: Callable[[Step], Body | None]) -> bool:
    """Put what `rule` returns in the place of each step, the inner ones first.

    The rule returns None to keep a step. The result says whether it ever did otherwise.
    """
    replaced = False
    for inner in [body, *(inner for step in walk(body) for inner in bodies(step))][::-1]:
        result: Body = []
        for step in inner:
            replacement = rule(step)
            replaced |= replacement is not None
            result += [step] if replacement is None else replacement
        inner[:] = result
    return replaced


def nodes(exprs: Iterable[Expr]) -> Iterator[Expr]:
    """Yield some expressions and all that are inside them."""
    stack = list(exprs)
    while stack:
        expr = stack.pop()
        yield expr
        if isinstance(expr, Op):
            stack += expr.args


def registers(exprs: Iterable[Expr]) -> list[Reg]:
    return [node for node in nodes(exprs) if type(node) is Reg]


def rewritten(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, from the leaves up."""
    if isinstance(expr, Op) and expr.args:
        expr = expr.with_args(tuple(rewritten(arg, rule) for arg in expr.args))
    return rule(expr)


def rewrite_ops(body: Body, rule: Callable[[Op], Expr]) -> None:
    """Apply `rule` to every `Op` of every step, from the leaves up."""
    for step in walk(body):
        step.args = tuple(
            rewritten(arg, lambda x: rule(x) if isinstance(x, Op) else x) for arg in step.args
        )


# An operation takes about this many passes over the lanes, and one if it is not listed.
_COSTS = {Opcode.OFFSET: 3, Opcode.BUILTIN: 5, Opcode.FIND_CASE: 8}
_COSTS |= {Opcode.DIVIDE: 12, Opcode.REMAINDER: 12}


def cost_of(exprs: Iterable[Expr]) -> int:
    return sum(_COSTS.get(node.opcode, 1) for node in nodes(exprs) if isinstance(node, Op))


def is_call(step: Step, *opcodes: Opcode) -> bool:
    return isinstance(step, Call) and step.opcode in opcodes


def effects_of(step: Step) -> Effects:
    """Return what the function may do, if the step is a call that stayed one."""
    if isinstance(step, Call) and step.opcode is Opcode.CALL:
        effects: Effects = step.callee.site.effects
        return effects
    return Effects.NONE


def is_convergent(step: Step) -> bool:
    return is_call(step, *CONVERGENT) or Effects.BARRIER in effects_of(step)


def kind_of(step: Step) -> AccessKind | None:
    """Return how a step accesses the memory at its first argument, if it does."""
    if isinstance(step, Access):
        return step.site.kind
    return _ACCESSES.get(step.opcode) if isinstance(step, Call) else None
