"""Adding the steps that track what a branch on an unspecified value leaves unspecified."""

from __future__ import annotations

import functools

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.liveness import Liveness
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.steps import BOOL, Body, If, Join, Op, Reg, Set, number
from simgpu.lanes.intrinsics import portability as doubts


def track_branches(body: Body, points_to: PointsTo) -> None:
    """A branch decides all up to the end of the smallest construct that no lane jumps out of."""
    summaries = Liveness(body).summaries
    closed = {s for s in steps.walk(body) if isinstance(s, Join) and not summaries.of(s).exits}

    def visit(body: Body, doubt: Reg | None, regions: frozenset[int]) -> None:
        result: Body = []
        for step in body:
            inner_doubt, inner_regions = doubt, regions
            if step in closed:
                inner_doubt, inner_regions = Reg(BOOL, "doubt"), points_to.written([step])
                result.append(Set(step.pos, (inner_doubt,), (number(BOOL, False),)))
            if isinstance(step, If):
                assert inner_doubt is not None
                condition, note = Reg(BOOL), functools.partial(doubts.note_branch, inner_regions)
                result.append(Set(step.pos, (condition,), step.args))
                args = (inner_doubt, condition)
                result.append(steps.Call(step.pos, (inner_doubt,), args, "note_branch", note))
                step.args = (condition,)
            for inner in steps.bodies(step):
                visit(inner, inner_doubt, inner_regions)
            result.append(step)
            if isinstance(step, Join) and step in closed and inner_doubt is not None:
                for reg in step.changed:
                    value = Op(reg.dtype, "doubted", (reg, inner_doubt), doubts.doubted)
                    result.append(Set(step.pos, (reg,), (value,)))
        body[:] = result

    visit(body, None, frozenset())
