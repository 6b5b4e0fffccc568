"""Findings about what a kernel stored, which count only if the host reads it.

The engine sets the shadow bit `NOTED` on a never-written number that a kernel stores. Copies carry
the bit and the finding along in silence, until the bytes are about to reach the user.
"""

from __future__ import annotations

import numpy as np

from simgpu.backend.operands import Range, Window
from simgpu.errors import Finding, Site
from simgpu.lanes.allocation import NOTED
from simgpu.lanes.launch import Note
from simgpu.sim.marks import Marks
from simgpu.sim.operations import Operand
from simgpu.sim.ordering import Command
from simgpu.sim.reports import Reports, launched_by


class Notes:
    """Every method needs the scheduler's lock."""

    def __init__(self, reports: Reports) -> None:
        self._reports = reports
        self._marks: Marks[Finding] = Marks(NOTED)

    def __bool__(self) -> bool:
        return bool(self._marks)

    def add(self, note: Note, argument: Range, command: Command) -> None:
        where = np.zeros(int(note.offsets.max()) + 1, np.uint8)
        where[note.offsets] = 1
        operand = Operand(Window.flat(argument.memory, argument.offset, where.size))
        self._marks.put(operand, self._marks.mark_for(launched_by(command, note.finding)), where)

    def carry(self, dst: Operand, src: Operand) -> None:
        """Follow a copy. A mark that it leaves out does not count, as its bit is overwritten."""
        if (marks := self._marks.within(src)) is not None:
            self._marks.put(dst, marks)

    def reach_user(self, operand: Operand, site: Site) -> None:
        """Report the notes on bytes that the line `site` is about to read."""
        if (marks := self._marks.within(operand)) is not None:
            for finding in self._marks.labels(marks):
                self._reports.read_by_host(finding, site)
