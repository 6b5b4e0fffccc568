"""Plans for the shortcuts through loops, which `lanes.shortcuts` carries out.

A plan is compiled from a copy of the loop's steps, when a launch first asks for it. A loop that
has any step or operation which `turn` does not list gets no plan, and runs as it always does.
"""

from __future__ import annotations

import functools

from simgpu.clc import limits
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.shortcuts import lone, spreading, turn
from simgpu.lanes.codegen.steps import Body, Loop
from simgpu.lanes.shortcuts.plans import LonePlan, TurnsPlan


class _Plans:
    def __init__(self, loop: Loop, turns: bool, lone: bool) -> None:
        self._loop, self._turns, self._lone = loop, turns, lone

    @functools.cached_property
    def turns(self) -> TurnsPlan | None:
        if not self._turns:
            return None
        with limits.deep_stack():
            inner = functools.partial(plan_shortcuts, turns=True, lone=False)
            return spreading.plan(turn.Turn(self._loop), inner)

    @functools.cached_property
    def lone(self) -> LonePlan | None:
        if not self._lone:
            return None
        with limits.deep_stack():
            return lone.plan(turn.Turn(self._loop))


def plan_shortcuts(body: Body, turns: bool, lone: bool) -> None:
    """Give each loop that may take a shortcut its plans. The steps must not change afterwards."""
    for step in steps.walk(body) if turns or lone else ():
        if isinstance(step, Loop) and turn.is_understood(step):
            step.shortcut = _Plans(step, turns, lone)
