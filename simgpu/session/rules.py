"""Allow rules, which silence the findings that a project intends."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase

from simgpu.errors import Finding, check_kind, line_text


def _fits(pattern: str | None, text: str | None) -> bool:
    """Brackets may be a shell pattern's, or stand for themselves as in `a[0]` or `test_a[1]`."""
    if pattern is None or text is None:
        return pattern is None
    return fnmatchcase(text, pattern) or fnmatchcase(text, pattern.replace("[", "[[]"))


@dataclass(frozen=True)
class AllowRule:
    origin: str
    """Where the rule was written, as the summary says it."""
    kind: str
    kernel: str | None = None
    source: str | None = None
    test: str | None = None

    @classmethod
    def parse(cls, text: str, origin: str) -> AllowRule:
        """Read `KIND` or `KIND:KERNEL`."""
        kind, _, kernel = text.partition(":")
        check_kind(kind.strip())
        return cls(origin, kind.strip(), kernel.strip() or None)

    def matches(self, finding: Finding, test: str | None) -> bool:
        source = self.source and " ".join(self.source.split())
        # A test's name without its parameters stands for all of them.
        tests = [test] if test is None else [test, test.partition("[")[0]]
        return (
            self.kind == finding.kind
            and _fits(self.kernel, finding.kernel)
            and _fits(source, line_text(finding))
            and any(_fits(self.test, name) for name in tests)
        )

    def __str__(self) -> str:
        keys = {"kernel": self.kernel, "source": self.source, "test": self.test}
        narrowed = "".join(f", {key} {value!r}" for key, value in keys.items() if value is not None)
        return f"{self.kind}{narrowed} ({self.origin})"
