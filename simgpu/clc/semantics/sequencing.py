"""Finds expressions such as `a[i] = i++`, which change a variable and use it in no set order.

Only variables that the expression names are followed, not what it reaches through pointers.
"""

from __future__ import annotations

import bisect
from collections import defaultdict

from simgpu.clc import ir


class Sequencing:
    """The reads and changes of variables, in the order of the source. A mark is a place in it."""

    def __init__(self) -> None:
        self._uses: list[tuple[ir.Variable, bool]] = []
        self._used_at: defaultdict[ir.Variable, list[int]] = defaultdict(list)
        self._changed_at: defaultdict[ir.Variable, list[int]] = defaultdict(list)
        self._settled = 0

    def mark(self) -> int:
        return len(self._uses)

    def note(self, variable: ir.Variable, changes: bool) -> None:
        self._used_at[variable].append(self.mark())
        if changes:
            self._changed_at[variable].append(self.mark())
        self._uses.append((variable, changes))

    def sequence_point(self) -> None:
        """Note a `,`, `&&`, `||`, `?` or a call, by which earlier changes may be complete."""
        self._settled = self.mark()

    def clash(self, start: int, middle: int) -> ir.Variable | None:
        """Return a variable that two operands share and one changes. The second ends here."""
        for variable, changes in self._uses[middle:]:
            marks = (self._used_at if changes else self._changed_at)[variable]
            if bisect.bisect_left(marks, start) < bisect.bisect_left(marks, middle):
                return variable
        return None

    def still_changes(self, variable: ir.Variable, start: int) -> bool:
        """Say whether a change since `start` has had no sequence point after it."""
        marks = self._changed_at[variable]
        return bool(marks) and marks[-1] >= max(start, self._settled)
