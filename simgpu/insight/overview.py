"""All that a kernel's page shows of one launch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from simgpu.errors import Finding, Site, repeat_key
from simgpu.insight.counters import Counters
from simgpu.insight.steps import Steps


@dataclass(frozen=True)
class Overview:
    kernel: str
    site: Site
    counters: Counters | None
    runs: tuple[Steps, ...]
    """These are the steps of a few work-items."""
    findings: tuple[Finding, ...]
    no_steps: str = ""
    """If a replay was tried and refused, this says why."""
    at_finding: int | None = None
    """The number of the step of the first run at which it made a finding."""

    def with_only(self, reported: Iterable[Finding]) -> Overview:
        """Leave out the findings that were not reported, such as those that the user allows."""
        keys = set(map(repeat_key, reported))
        return replace(self, findings=tuple(x for x in self.findings if repeat_key(x) in keys))
