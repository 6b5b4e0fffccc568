"""Puts the simulator's findings in the terms of OpenCL's API, as one face spells them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping

from simgpu.errors import Finding

Fixes = Mapping[tuple[str, str | None], str]
"""Advice by kind and cause. One with no cause stands for its whole kind."""
Wording = Callable[[Finding], Finding]

_IN_ANY_LANGUAGE: Fixes = {
    ("out-of-bounds", "unguarded"): "guard the access, as in `if (i < n)`, or allocate a buffer"
    " that is large enough",
    ("use-after-free", "freed-svm"): "free the allocation only after its last use",
    ("no-progress", "long-loop"): "make the loop end; if it is meant to be this long, raise"
    " SIMGPU_STEP_LIMIT",
}
_HOST_RULES = ("ALSO_WRITTEN",)
"""The engine finds these in a kernel, but the host has passed it the wrong arguments."""


def reworded(finding: Finding, fixes: Fixes) -> Finding:
    keys = (finding.kind, finding.cause), (finding.kind, None)
    fix = next((table[k] for table in (fixes, _IN_ANY_LANGUAGE) for k in keys if k in table), None)
    return dataclasses.replace(
        finding,
        kind="api-misuse" if finding.cause in _HOST_RULES else finding.kind,
        fix=fix or finding.fix,
        site=finding.site.resolved(),
        other_site=finding.other_site and finding.other_site.resolved(),
        allocated_at=finding.allocated_at and finding.allocated_at.resolved(),
    )
