"""How findings and remarks reach a program that is part of no checked run.

Findings are held until a call is on its way out, so that none interrupts a call halfway or is lost
in a destructor. Those that no call can raise, as none from C can, are printed at the end.
"""

from __future__ import annotations

import sys
import warnings
from collections import deque

from simgpu import oversight
from simgpu.core.stream.findings import Findings
from simgpu.errors import Finding, HazardWarning

_held: deque[Finding] = deque()
_warned: set[object] = set()


def hold(overseer: oversight.Overseer | None, finding: Finding) -> bool:
    """Keep a finding for delivery, unless the overseer of its context has taken it."""
    if overseer is None or not overseer.takes_driver_findings:
        _held.append(finding)
    return True


def remark(topic: oversight.Topic, text: str) -> None:
    """Say something that is no finding, in the summary of the run or else at once."""
    if (overseer := oversight.current()) is not None:
        overseer.remark(topic, text)
    else:
        print(f"simgpu: {topic}: {text}", file=sys.stderr)


def _gathered(*, collect: bool) -> Findings:
    """Merge what is held. What the user cannot mend only warns, once for each kernel."""
    gathered = None
    while True:
        try:
            finding = _held.popleft()
        except IndexError:  # other threads take too, so a test for emptiness would prove nothing
            return gathered or Findings(collect=collect, replay="")
        if not finding.upstream:
            gathered = gathered or Findings(collect=collect, replay=finding.replay)
            gathered.report(finding)
        elif (key := (finding.site, finding.kernel)) not in _warned:
            _warned.add(key)
            warnings.warn_explicit(str(finding), HazardWarning, *finding.site)


def deliver() -> None:
    __tracebackhide__ = True
    if _held:
        _gathered(collect=False).deliver()


def print_the_rest() -> None:
    for finding in _gathered(collect=True).all():
        print(finding, file=sys.stderr)
