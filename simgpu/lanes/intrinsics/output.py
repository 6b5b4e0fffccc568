"""What a kernel says to its user: `printf`, and the lines that it is a finding to reach."""

from __future__ import annotations

from typing import NamedTuple

from simgpu.errors import FIXES
from simgpu.lanes.findings import Findings
from simgpu.lanes.flow.order import SeededOrder
from simgpu.lanes.flow.uses import Uses
from simgpu.lanes.intrinsics.calls import Grouping
from simgpu.lanes.intrinsics.printf import Format
from simgpu.lanes.sites import Cause, CheckSite
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import plain, taint_of, worst

FAILED_ASSERTION = Cause("assertion", "fails the assertion `{name}`", FIXES["assertion"])
UNSEQUENCED = Cause(
    "undefined-result",
    "changes `{name}` and uses it again in one expression, which has no set order",
    "make the change a statement of its own",
)


class PrintSite(NamedTuple):
    """One call of printf."""

    check: CheckSite
    format: Format
    grouped: Grouping


class Output:
    """The unit that collects what is printed, and reports lines that must not be reached."""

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
        """Report the cause of a site that these lanes have reached, such as a false assertion."""
        assert site.cause is not None
        what = site.cause.what.format(name=site.name)
        self._report(site.cause.kind, lanes, site, what, site.cause.fix)

    def _report(self, kind: str, lanes: Lanes, site: CheckSite, what: str, fix: str) -> None:
        if culprit := self._findings.first(kind, site, lanes, None):
            self._findings.add(kind, site, culprit.item, f"{culprit.item} {what}", fix)
