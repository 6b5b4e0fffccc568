"""Collects the statements and temporaries that the side effects of expressions turn into."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from simgpu.clc import ir, limits
from simgpu.clc.options import Options
from simgpu.clc.semantics.sequencing import Sequencing
from simgpu.clc.source import Position
from simgpu.clc.types import VOID, Image, Type

_TEMPORARY = "(temporary)"


@dataclass(slots=True, eq=False)
class Rvalue(ir.Expr):
    """A value that the source may not assign to or point at, though it may be held in a place.

    Like `Text`, it lives only until `load` is applied, and never reaches the finished IR.
    """

    value: ir.Expr
    if_unused: tuple[int, ir.Stmt] | None = None
    """How many of the last statements made the value, and one that has only their effect."""


@dataclass(slots=True, eq=False)
class Text(ir.Expr):
    """A string literal, with its closing zero."""

    data: bytes


def rvalue(value: ir.Expr) -> ir.Expr:
    return Rvalue(value.type, value.pos, value)


def nothing(pos: Position) -> ir.Expr:
    """Return the value of a void expression."""
    return ir.Const(VOID, pos, None)


def use(variable: ir.Variable, pos: Position) -> ir.Var:
    return ir.Var(variable.type, pos, variable)


class Builder:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.statements: list[ir.Stmt] = []
        self.variables: list[ir.Variable] = []
        """Of the function being built."""
        self.globals: list[ir.Variable] = []
        self.known: dict[ir.Variable, ir.Const] = {}
        """The values of `const` scalars and vectors whose initialisers are constant."""
        self.sequencing = Sequencing()
        self._initialised_bytes = 0

    def emit(self, statement: ir.Stmt) -> None:
        self.statements.append(statement)

    @contextmanager
    def capture(self) -> Iterator[list[ir.Stmt]]:
        """Divert what is emitted into a new list."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    @contextmanager
    def unevaluated(self) -> Iterator[None]:
        """Drop all that an operand does, as `sizeof` does."""
        outer, self.sequencing = self.sequencing, Sequencing()
        with self.capture():
            yield
        self.sequencing = outer

    def in_any_order(self, start: int, middle: int, pos: Position) -> None:
        """Check the two operands that begin at these marks of `sequencing` against each other."""
        if variable := self.sequencing.clash(start, middle):
            self.emit(ir.Unsequenced(pos, variable))

    def temporary(self, type: Type, pos: Position) -> ir.Var:
        self.variables.append(ir.Variable(_TEMPORARY, type, "private", pos))
        return use(self.variables[-1], pos)

    def hold(self, value: ir.Expr) -> ir.Var:
        """Evaluate `value` now, into a temporary."""
        held = self.temporary(value.type, value.pos)
        self.emit(ir.Assign(value.pos, held, value))
        return held

    def tested(self, condition: ir.Expr, *, whole: bool = True) -> ir.Expr:
        """In a debug build, mark a condition on which the source branches."""
        if not self.options.debug or isinstance(condition, ir.Const):
            return condition
        type, pos = condition.type, condition.pos
        if isinstance(condition, ir.Unary):  # which stays outermost, where `negate` looks for it
            return ir.Unary(type, pos, "!", ir.Tested(type, pos, condition.operand, True, whole))
        return ir.Tested(type, pos, condition, False, whole)

    def mark(self) -> int:
        return len(self.statements)

    def as_of(self, mark: int, value: ir.Expr) -> ir.Expr:
        """Return `value` as it was at `mark`, so that operands are evaluated left to right."""
        if mark == len(self.statements) or _is_stable(value):
            return value
        held = self.temporary(value.type, value.pos)
        self.statements.insert(mark, ir.Assign(value.pos, held, value))
        return held

    def discard(self, value: ir.Expr) -> None:
        """Drop the temporary of the expression just built, whose value nobody wants."""
        if isinstance(value, Rvalue) and value.if_unused:
            count, statement = value.if_unused
            self.statements[-count:] = [statement]
            self.variables.pop()

    def new_data(self, size: int, pos: Position) -> bytearray:
        """Return zeroed room for an initialiser."""
        self._initialised_bytes += size
        if self._initialised_bytes > limits.OBJECT_BYTES:
            raise pos.unsupported(f"initialisers pass the limit of {limits.OBJECT_BYTES:,} bytes")
        return bytearray(size)


def _is_stable(value: ir.Expr) -> bool:
    """Whether no other operand can change `value` in a well-defined program."""
    if isinstance(value, ir.Var):
        return value.variable.space == "private" and not value.variable.address_taken
    if isinstance(value, ir.AddressOf):
        return isinstance(value.place, ir.Var)
    return isinstance(value, ir.Const | Text) or isinstance(value.type, Image)
