"""Gathers findings from the core and the backend, and hands them to the user."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Callable, Iterator

from simgpu.errors import (
    WARNING_KINDS,
    ArgumentError,
    Error,
    Finding,
    HazardError,
    HazardWarning,
    check_kind,
    repeat_key,
)


class Findings:
    """Filters and merges findings at once, but raises and warns only in `deliver`."""

    def __init__(self, *, collect: bool, replay: str) -> None:
        self.collect = collect
        self.reword: Callable[[Finding], Finding] | None = None
        """Lets another front end phrase the fix in its own terms."""
        self.judges: list[Callable[[Finding], bool]] = []
        """They are asked in turn whether a finding counts, until one says no."""
        self.listeners: list[Callable[[Finding], None]] = []
        """They hear of each occurrence that counts, in any thread and under any lock."""
        self.expected: list[str] = []
        """A test is waiting for findings of these kinds, so no judge is asked about them."""
        self.behind_driver = False
        """The program does not see this context, but a simulated driver on top of it."""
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
        finding = dataclasses.replace(finding, replay=self._replay)
        if finding.kind not in self.expected and not all(judge(finding) for judge in self.judges):
            return False
        key = repeat_key(finding)
        with self._lock:
            earlier = self._merged.get(key)
            count = finding.count + (earlier.count if earlier else 0)
            # What is raised anew describes the new occurrence, not one that was already handled.
            told = earlier if earlier and (self.collect or key in self._undelivered) else finding
            self._merged[key] = dataclasses.replace(told, count=count)
            if not self.collect:
                self._undelivered[key] = None
        for listener in self.listeners:
            listener(finding)
        return True

    @contextlib.contextmanager
    def muted_by(self, error: BaseException | None) -> Iterator[None]:
        """Let nothing of ours replace or join an exception that is already on its way."""
        if error is None:
            yield
            return
        with self.muted(), contextlib.suppress(Error):
            yield

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Keep this thread's findings for a later delivery."""
        try:
            self._thread.muted = True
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
                file = finding.site.cell or finding.site.filename
                warnings.warn_explicit(str(finding), HazardWarning, file, finding.site.lineno)
        errors = [finding for finding in fresh if finding.kind not in WARNING_KINDS]
        if errors:
            raise HazardError(*errors)
