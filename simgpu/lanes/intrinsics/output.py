"""What a kernel says to its user: `printf` and `SIMGPU_ASSERT`."""

from __future__ import annotations

from typing import NamedTuple

from simgpu.errors import FIXES
from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.order import SeededOrder
from simgpu.lanes.flow.uses import Uses
from simgpu.lanes.intrinsics.calls import Grouping
from simgpu.lanes.intrinsics.printf import Format
from simgpu.lanes.sites import CheckSite
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import plain, taint_of, worst


class PrintSite(NamedTuple):
    """One call of printf."""

    check: CheckSite
    format: Format
    grouped: Grouping


class Output:
    """The unit that collects what is printed, and reports failed assertions."""

    def __init__(self, findings: Findings, uses: Uses, order: SeededOrder) -> None:
        self._findings, self._uses, self._order = findings, uses, order
        self.printed: list[str] = []

    def printf(self, lanes: Lanes, site: PrintSite, *args: Value) -> None:
        self._uses.check(lanes, site.check, worst(map(taint_of, args)), "is printed")
        if mismatch := site.format.mismatch:
            self._report("undefined-result", lanes, site.check, *mismatch)
        texts = site.format.show(site.grouped(list(map(plain, args))), lanes.count)
        order = self._order.of_groups(lanes).argsort(kind="stable")
        self.printed += [texts[position] for position in order.tolist()]

    def fail(self, lanes: Lanes, site: CheckSite) -> None:
        """Report that an assertion, whose text is the site's name, is false in these lanes."""
        what = f"fails the assertion `{site.name}`"
        self._report("assertion", lanes, site, what, FIXES["assertion"])

    def _report(self, kind: str, lanes: Lanes, site: CheckSite, what: str, fix: str) -> None:
        if culprit := self._findings.first(kind, site, lanes, None):
            self._findings.add(kind, site, culprit.item, f"{culprit.item} {what}", fix)
