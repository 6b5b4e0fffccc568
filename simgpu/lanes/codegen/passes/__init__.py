"""The optimiser. Each pass changes steps in place, and changes no result and no finding."""

from __future__ import annotations

from simgpu.lanes.codegen.passes.dead_code import remove_dead
from simgpu.lanes.codegen.passes.if_conversion import convert_ifs
from simgpu.lanes.codegen.passes.propagation import propagate
from simgpu.lanes.codegen.passes.scalar_replacement import replace_scalars
from simgpu.lanes.codegen.steps import Body


def optimize(body: Body) -> None:
    propagate(body)
    remove_dead(body)
    # A pointer that moves to a register may free what it points to for the same move.
    while replace_scalars(body):
        propagate(body)
        remove_dead(body)
    if convert_ifs(body):
        propagate(body)
        remove_dead(body)
