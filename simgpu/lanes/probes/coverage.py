"""Counting the work-items that reach each statement, function and side of a condition."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from simgpu.clc import ir
from simgpu.clc.source import Position
from simgpu.errors import Site, is_hidden
from simgpu.insight.coverage import Branch, Coverage
from simgpu.lanes.codegen import marks
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import Step
from simgpu.lanes.launch import Covered, Outcome
from simgpu.lanes.probes.tally import Tally, TallyUnit, name_conditions

_UNIT = "coverage"


@dataclass(frozen=True)
class Covering(Probe):
    """Leaves `Outcome.covered`."""

    needs_marks = per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        name_conditions(kernel.body)
        tally = Tally(kernel.body, _UNIT, lambda step: _node_of(step) is not None)
        for step, slots in tally.slots.items():
            for side, slot in enumerate(slots):
                slot.meanings.append((_node_of(step), side))
        kernel.units[_UNIT] = _Unit


def _node_of(step: Step) -> ir.Reached | ir.Tested | ir.Switch | ir.Function | None:
    match step:
        case marks.Reached():
            return step.statement
        case marks.Tested():
            return step.test
        case marks.Entered():
            return step.function
    return None


class _Unit(TallyUnit):
    def finish(self, outcome: Outcome) -> None:
        for key, count in self.counted():
            outcome.covered[key] = outcome.covered.get(key, 0) + count


class CoverageMap:
    """All that can run in a debug build, with its place in the user's files.

    Text that was generated has no place, and is left out like the text of PyOpenCL's own kernels.
    """

    def __init__(self, program: ir.Program) -> None:
        self._places: dict[object, Site] = {}
        self._branches: dict[Covered, Branch] = {}
        self.unplaced = frozenset(program.kernels)
        """If no line at all was found in a file, these are the kernels that are left out."""
        seen: collections.Counter[Position] = collections.Counter()
        for function in program.functions:
            for node in dict.fromkeys((function, *ir.walk(*function.body))):
                if not isinstance(node, ir.Function | ir.Reached | ir.Tested | ir.Switch):
                    continue
                if (place := node.pos.place) is None:
                    continue
                self.unplaced = frozenset()
                if is_hidden(place.filename):
                    continue
                self._places[node] = place
                if isinstance(node, ir.Tested | ir.Switch):
                    # Columns count from the text, since a string may be built dedented or not.
                    column = len(node.pos.text[: node.pos.column].lstrip())
                    seen[node.pos] += 1
                    for side, (name, key) in enumerate(_sides(node)):
                        branch = Branch(place.lineno, column, seen[node.pos], side, name)
                        self._branches[key] = branch

    def all_missed(self) -> Coverage:
        return self.coverage(dict.fromkeys([*((x, 0) for x in self._places), *self._branches], 0))

    def coverage(self, covered: Mapping[Covered, int]) -> Coverage:
        """Place the counts of a launch. A line has the count of its busiest statement."""
        coverage = Coverage()
        reached: collections.Counter[object] = collections.Counter()
        for (node, side), count in covered.items():
            if (place := self._places.get(node)) is None:
                continue
            file, line = coverage.of(place.filename), place.lineno
            if isinstance(node, ir.Function):
                file.functions[line, node.name] = count
                continue
            reached[node] += count
            file.lines[line] = max(file.lines.get(line, 0), reached[node])
            if branch := self._branches.get((node, side)):
                file.branches[branch] = file.branches.get(branch, 0) + count
        return coverage


def _sides(node: ir.Tested | ir.Switch) -> Iterator[tuple[str, Covered]]:
    if isinstance(node, ir.Tested):
        yield "true", (node, int(node.negated))
        yield "false", (node, int(not node.negated))
        return
    for at, case in enumerate(node.cases):
        yield "default" if case.default else f"case {case.values[0]}", (node, at)
    if not any(case.default for case in node.cases):
        yield "without a case", (node, len(node.cases))
