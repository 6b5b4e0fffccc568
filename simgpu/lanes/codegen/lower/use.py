"""A call of a built-in, as the rules that lower it see it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from simgpu.clc import types
from simgpu.lanes.codegen.lower.builder import Builder, Exprs
from simgpu.lanes.codegen.ops import binary
from simgpu.lanes.codegen.steps import Expr, Lit, Opcode, method
from simgpu.lanes.intrinsics.output import Output
from simgpu.lanes.sites import Cause


class Use(NamedTuple):
    """A call of a built-in, with its arguments lowered."""

    name: str
    arg_types: list[types.Type]
    args: Sequence[Exprs]
    returns: types.Type

    def pointer(self, position: int) -> types.Pointer:
        pointer = self.arg_types[position]
        assert isinstance(pointer, types.Pointer)
        return pointer

    @property
    def flat(self) -> Exprs:
        return tuple(value for arg in self.args for value in arg)


def fail(out: Builder, name: str, cause: Cause) -> None:
    """Add a step that reports the lanes which reach it."""
    out.call(Opcode.FAIL, method("output", Output.fail, out.site("made", name, cause)), ())


def each_value(out: Builder, value: Expr, choices: Iterable[int]) -> Iterator[int | None]:
    """Yield what an argument may be, with the steps going to a branch for just that value.

    None stands for all other values. A constant needs no branch.
    """
    if isinstance(value, Lit):
        yield int(value.value) if int(value.value) in choices else None
        return
    value = out.temporary(value)
    with out.scope() as end:
        for choice in choices:
            with out.into(out.branch(binary("==", value, choice)).first):
                yield choice
                out.exit(end)
        yield None
