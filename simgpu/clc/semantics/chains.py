"""Joins the arms of `if ... else if ...` into statements that stay shallow at any length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from simgpu.clc import ir
from simgpu.clc.semantics.builder import Builder
from simgpu.clc.source import Position
from simgpu.clc.types import BOOL

_LONGEST = 32


class Arm(NamedTuple):
    pos: Position
    effects: ir.Block
    """These come before the condition, which may need them."""
    condition: ir.Expr
    then: ir.Block


def joined(build: Builder, arms: Sequence[Arm], otherwise: ir.Block) -> ir.Block:
    """Return the arms nested, or if there are many, in pieces that follow one another."""
    if len(arms) <= _LONGEST:
        return _nested(arms, otherwise)
    pos = arms[0].pos
    open_ = build.temporary(BOOL, pos)
    # Every way out of a piece sets the flag, since a `goto` may enter an arm past all before it.
    close, keep = (ir.Assign(pos, open_, ir.Const(BOOL, pos, value)) for value in (0, 1))
    pieces: list[ir.Stmt] = []
    for start in range(0, len(arms), _LONGEST):
        some = [arm._replace(then=(*arm.then, close)) for arm in arms[start : start + _LONGEST]]
        piece = _nested(some, (keep,) if start + _LONGEST < len(arms) else otherwise)
        pieces += [ir.If(some[0].pos, open_, piece)] if start else piece
    return tuple(pieces)


def _nested(arms: Sequence[Arm], otherwise: ir.Block) -> ir.Block:
    for pos, effects, condition, then in reversed(arms):
        otherwise = (*effects, ir.If(pos, condition, then, otherwise))
    return otherwise
