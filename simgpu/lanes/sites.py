"""Plain records that the compiler makes and the runtime reads.

They describe the kernel and hold no state of a launch, so threads can share compiled code.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simgpu.clc import limits, types
from simgpu.clc.source import Position, printable

DType = np.dtype[Any]

_LINE_WIDTH = 120
_DEEPEST_STACK = 8


class Location(NamedTuple):
    """A place in the source, and the calls that were inlined to reach it."""

    pos: Position
    calls: tuple[Position, ...] = ()
    """The innermost call comes first."""


class Cause(NamedTuple):
    """The words of a finding about a value, which say why the value cannot be trusted."""

    kind: str
    what: str
    """This follows "work-item 3". It may hold `{value}`, which is the operand at fault, and the
    site's `{name}`. Unless it places `{use}` itself, "and the result ..." is added.
    """
    fix: str
    at_use: bool = False
    """The finding belongs on the line that uses the value, not on the line that makes it."""
    code: str = ""
    """This becomes the finding's `cause`."""


@dataclass(frozen=True, eq=False, slots=True)
class CheckSite:
    """A place in the kernel at which something is checked, or to which a finding may point."""

    number: int
    """Sites are numbered in the order of the source, with its calls inlined."""
    at: Location
    role: str
    """This word heads the quoted line: `read`, `write`, `atomic`, `declared`, `used` ..."""
    name: str = ""
    """This is the variable for a declaration, and the built-in for a call of one."""
    cause: Cause | None = None
    """If the site can make a value that must not be used, this says why."""

    @property
    def line(self) -> int:
        return self.at.pos.line

    def quote(self, role: str = "", remark: str = "") -> list[str]:
        """Return the details of a finding that show this line and the calls that lead to it."""
        first = _quoted(role or self.role, self.at.pos) + (f"   ({remark})" if remark else "")
        return [first, *quote_calls(self.at.calls)]


def quote_calls(positions: Sequence[Position]) -> list[str]:
    calls = [_quoted("  from", call) for call in positions]
    if len(calls) > _DEEPEST_STACK:
        calls[_DEEPEST_STACK - 2 : -1] = [f"  ... {len(calls) - _DEEPEST_STACK + 1} more calls"]
    return calls


def _quoted(role: str, pos: Position) -> str:
    return f"{role:<8} {pos.label}   {printable(pos.text.strip()[:_LINE_WIDTH])}"


@dataclass(frozen=True, eq=False)
class MemoryObject:
    """A variable in memory, or the memory that a parameter of the kernel names."""

    number: int
    """Parameters are numbered by their position, from 1, and variables follow.

    An argument that no parameter names has the limit on objects added to its number.
    """
    site: CheckSite
    space: types.Space
    element: types.Type = types.VOID
    """Messages count in this type, or in bytes if it is `void`."""
    size: int = 0
    """A variable has this many bytes. The size of an argument is known only at a launch."""
    data: bytes | None = None
    """These are the contents of a constant."""
    const: bool = False
    read_write: bool = False
    """It is an image that the kernel may both read and write."""
    used_as: set[types.Type] = field(default_factory=set)
    """The kernel accesses the object as each of these types."""

    @property
    def position(self) -> int:
        """Where it is among the arguments of a launch, if it is one."""
        return (self.number - 1) % limits.MEMORY_OBJECTS

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def unit(self) -> int:
        return 0 if self.element is types.VOID else self.element.size

    def __str__(self) -> str:
        return f"`{self.name}`" if self.space == "global" else f"{self.space} `{self.name}`"


class AccessKind(enum.IntEnum):
    """How an access takes part in races."""

    WRITE = 0
    REWRITE = 1
    """A store to part of a vector may write the other components back as it found them."""
    ATOMIC = 2
    SEED = 3
    """This read may miss an atomic update: it is atomic, or seeds a compare-and-swap loop."""
    READ = 4


class Effects(enum.Flag):
    """What a function may do, with all that it calls, that its callers must know of."""

    NONE = 0
    STORE = enum.auto()
    """It stores to memory that is not private."""
    ATOMIC = enum.auto()
    BARRIER = enum.auto()
    COPY = enum.auto()
    GROUP_IDS = enum.auto()
    GROUP_SIZES = enum.auto()
    UNKNOWN = enum.auto()
    """It does what the analyses must see for themselves, so it is always inlined."""


class AtomicOp(enum.Enum):
    """The operation of an atomic function. `sub`, `inc` and `dec` are lowered to `ADD`."""

    ADD = "add"
    MIN = "min"
    MAX = "max"
    AND = "and"
    OR = "or"
    XOR = "xor"
    XCHG = "xchg"
    CMPXCHG = "cmpxchg"
    LOAD = "load"
    STORE = "store"


class MemoryScope(enum.IntEnum):
    """Among which work-items an atomic is atomic, or a fence orders."""

    ITEM = 0
    SUB_GROUP = 1
    GROUP = 2
    DEVICE = 3


class Ordering(NamedTuple):
    """The memory order and the scope of an atomic or a fence."""

    acquires: bool = False
    releases: bool = False
    scope: MemoryScope = MemoryScope.DEVICE
    sequential: bool = False
    """It orders local and global memory alike, whichever it is in."""
    acquires_on_failure: bool = False
    """It acquires where it only reads: it is a load, or a compare-and-swap that loses."""

    @property
    def may_acquire(self) -> bool:
        return self.acquires or self.acquires_on_failure

    @property
    def synchronizes(self) -> bool:
        return self.releases or self.may_acquire


RELAXED = Ordering()
"""This very object stands for the atomics of OpenCL 1.2, and for plain accesses."""


@dataclass(eq=False, slots=True)
class AccessSite:
    """One access of `count` elements in a row, at `pointer + index * scale + shift`.

    The address less `phase` must be a multiple of `align`, which is at least an element's size.
    A site is never changed; `dataclasses.replace` makes another.
    """

    check: CheckSite
    kind: AccessKind
    dtype: DType
    count: int
    align: int
    phase: int = 0
    scale: int = 0
    shift: int = 0
    atomic: AtomicOp | None = None
    ordering: Ordering = RELAXED
    polls: bool = False
    """The atomic is in a loop that only another work-item can end."""
    used: bool = True
    """Something reads the result of the atomic."""
    whole: bool = False
    """The store writes a whole scalar or vector, and not just a member of a copied struct."""
    clobbers: bool = False
    """The rewrite is of the padding of a 3-vector, and may leave any value there."""
    updates: frozenset[int] = frozenset()
    """The store writes a value computed from what the loads with these numbers read there."""
    agent: int = 0
    """If this is not 0, the asynchronous copy with this number makes the access."""

    # The runtime asks for these at every access, so they are worked out once.
    number: int = field(init=False)
    size: int = field(init=False)
    nbytes: int = field(init=False)
    scalar_type: type = field(init=False)
    writes: bool = field(init=False)

    def __post_init__(self) -> None:
        self.number = self.check.number
        self.size = self.dtype.itemsize
        self.nbytes = self.size * self.count
        self.scalar_type = self.dtype.type
        self.writes = self.kind < AccessKind.SEED or self.atomic not in (None, AtomicOp.LOAD)

    @property
    def verb(self) -> str:
        if self.atomic in (None, AtomicOp.LOAD, AtomicOp.STORE):
            return "writes" if self.writes else "reads"
        return "updates"

    def fits(self, at: int, size: int) -> bool:
        """Say whether the access is aligned and inside `size` bytes if it starts at byte `at`."""
        return 0 <= at <= size - self.nbytes and not (at - self.phase) % self.align


class CopySite(NamedTuple):
    """One call of `async_work_group_copy` or its strided form."""

    check: CheckSite
    read: AccessSite
    write: AccessSite
    to_local: bool
    """The stride is always on the global side, so it is the source's if this is true."""


@dataclass(frozen=True, eq=False)
class LoopSite:
    """What the watchdog needs to know about a loop."""

    check: CheckSite
    deciding: tuple[int, ...]
    """The loop's branches depend on the carried variables at these positions."""
    comparisons: tuple[str, ...]
    """These are the operators of the comparisons that may end the loop, such as `<`."""
    reads_memory: bool
    """The loop's branches depend on memory too."""
    has_barrier: bool
    has_atomic: bool
    has_loop: bool
    retries: bool
    """It is the innermost loop around a compare-and-swap."""
    weight: int
    """A turn takes about this many times as long as a turn of an empty loop."""
