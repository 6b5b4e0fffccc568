"""How findings reach a program that `simgpu run` does not run: raised, or taken by a test.

They are held until an entry point is on its way out, so that none interrupts a call halfway or
is lost in a destructor.
"""

from __future__ import annotations

import sys
import warnings
from collections import deque

from simgpu.compat.pyopencl.wording import is_pyopencls_own
from simgpu.core import context
from simgpu.core.stream.findings import Findings
from simgpu.errors import Finding, HazardWarning

_held: deque[Finding] = deque()
_warned: set[object] = set()
_taken_by_tests = False


def hold(finding: Finding) -> None:
    if _taken_by_tests or context.supervisor is None:
        _held.append(finding)


def _gathered(*, collect: bool) -> Findings:
    """Merge what is held. What the user cannot mend only warns, once for each kernel."""
    gathered = None
    while True:
        try:
            finding = _held.popleft()
        except IndexError:  # other threads take too, so a test for emptiness would prove nothing
            return gathered or Findings(collect=collect, replay="")
        if not is_pyopencls_own(finding):
            gathered = gathered or Findings(collect=collect, replay=finding.replay)
            gathered.report(finding)
        elif (key := (finding.site, finding.kernel)) not in _warned:
            _warned.add(key)
            warnings.warn_explicit(str(finding), HazardWarning, *finding.site)


def deliver() -> None:
    __tracebackhide__ = True
    if _held and not _taken_by_tests:
        _gathered(collect=False).deliver()


def take() -> list[Finding]:
    """Return what is held. From now on, nothing is raised."""
    global _taken_by_tests
    _taken_by_tests = True
    return _gathered(collect=True).all()


def print_the_rest() -> None:
    for finding in take():
        print(finding, file=sys.stderr)
