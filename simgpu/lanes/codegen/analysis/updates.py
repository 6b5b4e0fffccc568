"""Finding the stores that update an element, as `s += x` does, so that a race can say so."""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.analysis.definitions import Definitions, Spellings
from simgpu.lanes.codegen.analysis.points_to import PointsTo
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.steps import Access, If, Step
from simgpu.lanes.sites import AccessKind

# An update is short, so the search back from a store gives up after this many steps.
_FARTHEST = 200


def find_updates(kernel: LoweredKernel, points_to: PointsTo, definitions: Definitions) -> None:
    """Note in each store to shared memory the loads from its address that decide it."""
    spellings = Spellings(kernel, definitions)
    loads: dict[int, set[Step]] = defaultdict(set)

    def visit(body: steps.Body, guard: list[Step]) -> None:
        for step in body:
            for inner in steps.bodies(step):
                visit(inner, [step] if isinstance(step, If) else guard)
            if not isinstance(step, Access) or points_to.private(step):
                continue
            same = loads[spellings.of(step.args[0])]
            if step.site.kind is AccessKind.READ:
                same.add(step)
            elif step.site.kind is AccessKind.WRITE and same:
                found = _sources([step, *guard], definitions) & same
                numbers = frozenset(each.site.number for each in found if isinstance(each, Access))
                step.site = dataclasses.replace(step.site, updates=numbers)

    visit(kernel.body, [])


def _sources(pending: list[Step], definitions: Definitions) -> set[Step]:
    """Return the nearest steps that some steps depend on, as in `if (x > *most) *most = x`."""
    seen = set(pending)
    for step in pending:
        if len(seen) > _FARTHEST:
            break
        for reg in steps.registers(step.args):
            new = [setter for setter in definitions.setters[reg] if setter not in seen]
            seen.update(new)
            pending += new
    return seen
