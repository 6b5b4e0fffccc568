"""The typed form of a program, which is all that the front end hands on.

- Expressions have no side effects. Assignments, calls and effectful built-ins are statements.
- Nothing is implicit: every conversion, splat and array decay is a node.
- Constant scalar expressions are folded. Typedefs, enums, `sizeof` and `goto` are gone.
- Every condition has the type `BOOL`, and so has every scalar comparison.
- Nodes compare by identity and are never changed. One expression object may appear twice, as
  `a[i]` does in `a[i] += x`.
- Values of struct type are assigned, passed and returned. Values of array type are only assigned.
- Only a debug build has `Reached` and `Tested`, which do nothing but say what the source wrote.

`Var`, `Deref`, and `Member`, `Index` or `Swizzle` of one of those, are *places*. A place is
written as the target of `Assign`, not touched under `AddressOf`, and read anywhere else. Only the
outermost part is accessed: `p[i].x` reads the bytes of `x` alone.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import numpy as np

from simgpu.backend.signature import Signature
from simgpu.clc.source import Position
from simgpu.clc.types import Field, Pointer, Space, Type, dtype_of

BinaryOp = Literal["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"]
CompareOp = Literal["==", "!=", "<", "<=", ">", ">="]

# The bits of a barrier's flags and of a sampler constant.
LOCAL_FENCE, GLOBAL_FENCE, IMAGE_FENCE = 1, 2, 4
SAMPLER_NORMALIZED = 0x01
SAMPLER_ADDRESSING = {"NONE": 0, "CLAMP_TO_EDGE": 2, "CLAMP": 4, "REPEAT": 6, "MIRRORED_REPEAT": 8}
SAMPLER_FILTER = {"NEAREST": 0x10, "LINEAR": 0x20}
ORDERS = {"relaxed": 0, "acquire": 2, "release": 3, "acq_rel": 4, "seq_cst": 5}
SCOPES = {"work_item": 0, "work_group": 1, "device": 2, "all_devices": 3, "sub_group": 4}
C11_ATOMICS = tuple(
    f"atomic_{stem}" for stem in ("load", "store", "exchange", "compare_", "fetch_", "flag_")
)
"""The name of each atomic function that has a memory order starts with one of these."""
ASSERT = "__simgpu_assert"
"""The macro `SIMGPU_ASSERT` calls this built-in."""


class Relocation(NamedTuple):
    """A pointer in constant data: the 8 bytes at `offset` point `addend` bytes into `target`."""

    offset: int
    target: Variable
    addend: int


@dataclass(slots=True, eq=False)
class Variable:
    """One declared object or temporary. Its name need not be unique, nor an identifier."""

    name: str
    type: Type
    space: Space
    """Only a kernel declares "local" variables. A "global" one lives as long as its program."""
    pos: Position
    address_taken: bool = False
    """An `AddressOf` names it or a part of it. `array[i]` alone is an `Index`, and does not."""
    const: bool = False
    restrict: bool = False
    data: bytes | None = None
    """All the bytes of a "constant" variable, or the first of a "global" one; else None."""
    relocations: tuple[Relocation, ...] = ()


@dataclass(slots=True, eq=False)
class Expr:
    type: Type
    pos: Position = field(repr=False)


@dataclass(slots=True, eq=False)
class Const(Expr):
    """A constant, already wrapped or rounded to its type.

    A scalar is an int or a float (0 or 1 for a bool), a vector a tuple of `width` of them, and a
    struct or an array all its bytes. A pointer is 0 (null), an event 0, and a sampler its bits.
    """

    value: Any
    unfolded: Expr | None = None
    """If folding hid a signed overflow, this is the expression, so that a run can report it."""


@dataclass(slots=True, eq=False)
class Var(Expr):
    variable: Variable


@dataclass(slots=True, eq=False)
class Deref(Expr):
    """`*pointer`. So `p[i]` is `Deref(Offset(p, i))` and `p->x` is `Member(Deref(p))`."""

    pointer: Expr


@dataclass(slots=True, eq=False)
class Member(Expr):
    """A field of a struct or a union. `base` is a place; `field.offset` counts from its start."""

    base: Expr
    field: Field


@dataclass(slots=True, eq=False)
class Index(Expr):
    """An element of `base`, which is a place of array type. `index` is as in `Offset`."""

    base: Expr
    index: Expr


@dataclass(slots=True, eq=False)
class Swizzle(Expr):
    """Components of a vector: one gives a scalar. `base` is any vector but another `Swizzle`.

    As a target the components are distinct. `.hi` and `.odd` of a 3-vector name a component past
    the base's last, which has no defined value and takes no write.
    """

    base: Expr
    components: tuple[int, ...]


@dataclass(slots=True, eq=False)
class AddressOf(Expr):
    """The address of a place that is no `Swizzle`. An array decays to this, with the type of a
    pointer to its element."""

    place: Expr


@dataclass(slots=True, eq=False)
class Offset(Expr):
    """`pointer + index`, in units of the target's size. `index` is int, uint, long or ulong; the
    address wraps at 64 bits, so a ulong counts as the long of the same bits."""

    pointer: Expr
    index: Expr


@dataclass(slots=True, eq=False)
class Distance(Expr):
    """`left - right` for two pointers of one type: a long, in units of the target's size."""

    left: Expr
    right: Expr


@dataclass(slots=True, eq=False)
class Convert(Expr):
    """C's cast: scalar to scalar (to bool is `!= 0`), pointer to or from ulong, and pointer to
    a pointer in the same space or to or from the generic one. Vectors have `convert_*` instead."""

    operand: Expr


@dataclass(slots=True, eq=False)
class Splat(Expr):
    """A vector with `operand`, which has its element type, in every component."""

    operand: Expr


@dataclass(slots=True, eq=False)
class Compose(Expr):
    """A vector made of scalars and shorter vectors, all of its element type."""

    parts: tuple[Expr, ...]


@dataclass(slots=True, eq=False)
class Unary(Expr):
    """`-` and `~` on promoted scalars and on vectors; `!` on bool only. The type is kept."""

    op: Literal["-", "~", "!"]
    operand: Expr


@dataclass(slots=True, eq=False)
class Binary(Expr):
    """Arithmetic. Both operands have the result's type, for shifts too: a vector, or a scalar of
    at least 32 bits. A shift count is not yet reduced modulo the element's width."""

    op: BinaryOp
    left: Expr
    right: Expr


@dataclass(slots=True, eq=False)
class Compare(Expr):
    """Both operands have one type. Scalars and pointers give a bool. Vectors give -1 or 0 in a
    vector of signed integers of the same size; `!`, `&&` and `||` on vectors become these."""

    op: CompareOp
    left: Expr
    right: Expr


@dataclass(slots=True, eq=False)
class Logical(Expr):
    """On two bools. `right` is evaluated only where `left` does not settle the result."""

    op: Literal["&&", "||"]
    left: Expr
    right: Expr


@dataclass(slots=True, eq=False)
class Conditional(Expr):
    """`?:` on a bool; only the chosen side is evaluated. The sides are scalars, vectors or
    pointers. On a vector condition, `?:` becomes the built-in `select`."""

    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(slots=True, eq=False)
class Tested(Expr):
    """The value of `operand`, a condition on which the source branches. It is no constant."""

    operand: Expr
    negated: bool
    """The source's condition is the opposite."""
    whole: bool
    """It belongs to an `if`, a loop or a `?:`, and is not the left side of `&&` or `||`."""


@dataclass(slots=True, eq=False)
class Builtin(Expr):
    """A call of a built-in function that writes nothing; `vload*` and `read_image*` are among them.

    `name` is as in the source (`convert_uchar4_sat_rte`, `as_int`, `native_sin`), except that
    `atom_*` is spelled `atomic_*` and `as_size_t` and its like name the real type. Arguments have
    the types of the chosen overload, and its scalar forms are widened: for `clamp(float4, float,
    float)`, `ldexp(float4, int)` or `step(float, float4)`, the scalars arrive in a `Splat`.
    """

    name: str
    args: tuple[Expr, ...]


@dataclass(slots=True, eq=False)
class Stmt:
    pos: Position = field(repr=False)


Block = tuple[Stmt, ...]


@dataclass(slots=True, eq=False)
class Reached(Stmt):
    """A statement of the source starts here."""

    visible: tuple[Variable, ...]
    """These variables of its function are in scope after it, in the order of their declarations."""
    declared: tuple[Variable, ...] = ()
    turn: bool = False
    """It is the head of a loop, which a turn has come back to."""


@dataclass(slots=True, eq=False)
class Declare(Stmt):
    """From here, this private variable has no defined value.

    Emitted for a declaration with no initialiser, and for nothing else. A jump may pass over it,
    so it allocates nothing: every variable starts undefined when its function is entered.
    """

    variable: Variable


@dataclass(slots=True, eq=False)
class Expire(Stmt):
    """The block of this private variable has been left.

    Emitted only if its address is taken or it is `restrict`: at the block's end, and again where a
    jump out of the block may land. The end of a function has none.
    """

    variable: Variable


@dataclass(slots=True, eq=False)
class Assign(Stmt):
    """`value` has the type of the place `target`. It may initialise a `const` variable."""

    target: Expr
    value: Expr


@dataclass(slots=True, eq=False)
class Call(Stmt):
    """A call of a function of the program, which may be a kernel. There is no recursion."""

    function: Function = field(repr=False)
    args: tuple[Expr, ...]
    result: Variable | None
    """A temporary of the return type, or None if the value is unused."""


@dataclass(slots=True, eq=False)
class Effect(Stmt):
    """A call of a built-in that writes or orders memory; otherwise like `Builtin`.

    These are the barriers and fences, `atomic_*`, `vstore*`, `write_image*`, `prefetch`, the two
    `async_work_group_*` copies, `wait_group_events`, the math functions that return a second result
    through a pointer, such as `fract`, and those by which work-items exchange values.
    """

    name: str
    args: tuple[Expr, ...]
    type: Type
    """The overload's return type, used or not."""
    result: Variable | None


@dataclass(slots=True, eq=False)
class Printf(Stmt):
    """Scalar arguments are promoted to at least int, but a float stays a float. A string literal
    among them is a `str`; the format is always one."""

    format: str
    args: tuple[Expr | str, ...]
    result: Variable | None


@dataclass(slots=True, eq=False)
class Assert(Stmt):
    """`SIMGPU_ASSERT(condition)`. `text` is the condition as the source spells it."""

    condition: Expr
    text: str


@dataclass(slots=True, eq=False)
class Unsequenced(Stmt):
    """The expression that is being evaluated changes `variable` and uses it in no set order."""

    variable: Variable


@dataclass(slots=True, eq=False)
class If(Stmt):
    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(slots=True, eq=False)
class Loop(Stmt):
    """While `condition` (None is always): run `body`, then `step`.

    `Continue` goes on at `step`. `Break` may be in `step` too, as it is for `do ... while`.
    """

    condition: Expr | None
    body: Block
    step: Block = ()


class Case(NamedTuple):
    values: tuple[int, ...]
    default: bool
    body: Block


@dataclass(slots=True, eq=False)
class Switch(Stmt):
    """Enter the case that lists `value` (int, uint, long or ulong), else the default, else none.
    Each body falls through into the next."""

    value: Expr
    cases: tuple[Case, ...]


@dataclass(slots=True, eq=False)
class Break(Stmt):
    """Leave the innermost `Loop` or `Switch`."""


@dataclass(slots=True, eq=False)
class Continue(Stmt):
    """Go on at the step of the innermost `Loop`."""


@dataclass(slots=True, eq=False)
class Return(Stmt):
    """A function may also run off its end; a value that it owes is then undefined."""

    value: Expr | None


@dataclass(slots=True, eq=False)
class Function:
    name: str
    returns: Type
    params: tuple[Variable, ...]
    pos: Position
    kernel: bool = False
    body: Block = ()
    variables: list[Variable] = field(default_factory=list)
    """Its private and local variables and its temporaries, without the parameters."""
    end: Position | None = None
    """This is where its closing brace stands."""
    globals: tuple[Variable, ...] = ()
    """After its parameters, a kernel gets a pointer to each of these of the program's `globals`."""
    effects: frozenset[str] = frozenset()
    """A kernel, or a function that it calls, has an `Effect` of each of these names."""
    follows_pointers: bool = False
    """A kernel may use a pointer that it did not derive from an argument or a variable."""


@dataclass(slots=True, eq=False)
class Program:
    kernels: dict[str, Function]
    """Helper functions are reached through `Call.function`."""
    signatures: dict[str, Signature]
    constant_bytes: int
    """The kernel that uses most of the program's `__constant` data uses this much."""
    named_types: dict[str, Type]
    finite_math: bool = False
    """The build options promise that no operand and no result is a NaN or an infinity."""
    functions: tuple[Function, ...] = ()
    """Every function that is defined, whether or not a kernel calls it."""
    globals: tuple[Variable, ...] = ()
    """These have memory that outlasts a launch: the "global" variables, and constants near them."""

    def dtype_of(self, type_name: str) -> np.dtype[Any] | None:
        """Return the layout of a built-in type, a typedef, `struct Tag` or a bare tag."""
        type = self.named_types.get(" ".join(type_name.split()))
        return None if type is None else dtype_of(type)


def space_of(place: Expr) -> Space:
    while isinstance(place, Member | Index | Swizzle):
        place = place.base
    if isinstance(place, Deref) and isinstance(place.pointer.type, Pointer):
        return place.pointer.type.space
    return place.variable.space if isinstance(place, Var) else "private"


@functools.cache
def _inner_fields(kind: type) -> tuple[str, ...]:
    """Return the fields of a kind of node that can hold others."""
    holders = re.compile(r"\b(Expr|Stmt|Block|Case)\b")
    return tuple(each.name for each in fields(kind) if holders.search(str(each.type)))


def children(node: Expr | Stmt) -> list[Expr | Stmt]:
    """Return the expressions and statements directly inside `node`, in the order of its fields."""
    found: list[Expr | Stmt] = []
    kind: type = type(node)
    for name in _inner_fields(kind):
        value = getattr(node, name)
        if isinstance(value, Expr):
            found.append(value)
        elif type(value) is tuple:
            for item in value:
                if isinstance(item, (Expr, Stmt)):
                    found.append(item)
                elif isinstance(item, Case):
                    found += item.body
    return found


def walk(*nodes: Expr | Stmt) -> Iterator[Expr | Stmt]:
    """Yield `nodes` and everything inside them, parents first. Calls are not entered."""
    stack = list(reversed(nodes))
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(children(node))
