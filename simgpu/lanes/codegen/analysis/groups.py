"""Whether a kernel may assume the size of its work-groups."""

from __future__ import annotations

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.steps import Op, Opcode, Step
from simgpu.lanes.exec.code import GroupUse
from simgpu.lanes.sites import Effects

_ALL_AXES = frozenset(range(3))


def find_group_use(kernel: LoweredKernel) -> GroupUse | None:
    """Return where the kernel tells groups apart without asking for their size, if it does."""
    uses: dict[int, Step] = {}
    asked: set[int] = set()
    for step in steps.walk(kernel.body):
        if Effects.GROUP_SIZES in steps.effects_of(step):
            asked |= _ALL_AXES
        if Effects.GROUP_IDS in steps.effects_of(step):
            uses = dict.fromkeys(_ALL_AXES, step) | uses
        for op in steps.nodes(step.args):
            if not isinstance(op, Op) or op.callee is None:
                continue
            if op.opcode in (Opcode.LOCAL_ID, Opcode.GROUP_ID):
                uses.setdefault(op.callee.extra[0], step)
            elif op.opcode in (Opcode.LOCAL_SIZE, Opcode.NUM_GROUPS):
                asked.add(op.callee.extra[0])
    unasked = [step for axis, step in uses.items() if axis not in asked]
    if asked:
        axes = frozenset(uses.keys() - asked)
    else:
        # Work-items can also share through a barrier, with ids that they work out themselves.
        axes = _ALL_AXES
        unasked += [x for x in steps.walk(kernel.body) if steps.is_convergent(x)]
    return GroupUse(kernel.site(unasked[0].at, "assumes"), axes) if unasked else None
