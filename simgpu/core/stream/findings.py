"""Gathers findings from the core and the backend, and hands them to the user."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Callable, Iterator

from simgpu.backend.loader import suggestion
from simgpu.errors import (
    FIXES,
    WARNING_KINDS,
    ArgumentError,
    Error,
    Finding,
    HazardError,
    HazardWarning,
    repeat_key,
    shown,
)


def check_kind(kind: object) -> None:
    if not isinstance(kind, str) or kind not in FIXES:
        hint = suggestion(kind if isinstance(kind, str) else "", FIXES)
        raise ArgumentError(f"there is no finding {shown(kind)}; {hint}")


class Findings:
    """Filters and merges findings at once, but raises and warns only in `deliver`."""

    def __init__(self, *, collect: bool, replay: str) -> None:
        self.collect = collect
        self.reword: Callable[[Finding], Finding] | None = None
        """Lets another front end phrase the fix in its own terms."""
        self._replay = replay
        self._lock = threading.Lock()
        self._thread = threading.local()
        self._allowed: list[tuple[str, str | None, int | None]] = []
        self._merged: dict[object, Finding] = {}
        self._undelivered: dict[object, None] = {}

    def allow(self, kind: str, kernel: str | None, line: int | None) -> None:
        check_kind(kind)
        if not isinstance(kernel, str | None) or not isinstance(line, int | None):
            raise ArgumentError("allow() takes a kernel's name as kernel= and a number as line=")
        self._allowed.append((kind, kernel, line))

    def _is_allowed(self, finding: Finding) -> bool:
        place = finding.site.lineno if finding.line is None else finding.line
        return any(
            kind == finding.kind and kernel in (None, finding.kernel) and line in (None, place)
            for kind, kernel, line in self._allowed
        )

    def report(self, finding: Finding) -> bool:
        """Take a finding, and say whether it counts."""
        if self._is_allowed(finding):
            return False
        if self.reword is not None:
            finding = self.reword(finding)
        key = repeat_key(finding)
        with self._lock:
            earlier = self._merged.get(key)
            count = finding.count + (earlier.count if earlier else 0)
            # What is raised anew describes the new occurrence, not one that was already handled.
            told = earlier if earlier and (self.collect or key in self._undelivered) else finding
            self._merged[key] = dataclasses.replace(told, count=count, replay=self._replay)
            if not self.collect:
                self._undelivered[key] = None
        return True

    @contextlib.contextmanager
    def muted_by(self, error: BaseException | None) -> Iterator[None]:
        """Let nothing of ours replace or join an exception that is already on its way."""
        if error is None:
            yield
            return
        try:
            self._thread.muted = True
            with contextlib.suppress(Error):
                yield
        finally:
            self._thread.muted = False

    def all(self) -> list[Finding]:
        with self._lock:
            return list(self._merged.values())

    def deliver(self) -> None:
        """Warn of, or raise, what is new. Several errors become one with notes."""
        if not self._undelivered or getattr(self._thread, "muted", False):
            return
        with self._lock:
            fresh = [self._merged[key] for key in self._undelivered]
            self._undelivered.clear()
        for finding in fresh:
            if finding.kind in WARNING_KINDS:
                warnings.warn_explicit(str(finding), HazardWarning, *finding.site)
        errors = [finding for finding in fresh if finding.kind not in WARNING_KINDS]
        if errors:
            raise HazardError(*errors)
