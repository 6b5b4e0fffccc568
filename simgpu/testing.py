"""Assertions about findings and transfers. They work under any test runner."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from simgpu.core.context import Context
from simgpu.core.handle import record_of
from simgpu.core.validate import integer
from simgpu.errors import (
    WARNING_KINDS,
    ArgumentError,
    Error,
    Finding,
    HazardError,
    HazardWarning,
    IncompleteData,
    check_kind,
    findings_of,
    repeat_key,
)

__all__ = ["assert_transfers", "checked_context", "expect_finding"]

_AT_THE_END = ("leak", "unread-result")


@dataclass
class _Account:
    """What tests know about one context."""

    answered: Counter[object] = field(default_factory=Counter)
    """The tally of the findings that a test has answered for."""
    checked: bool = False
    """It comes from `checked_context`, so the pytest plugin looks at it after every test."""


def _account(ctx: Context) -> _Account:
    return record_of(ctx).manager.extension(_new_account)


def _new_account(_: object) -> _Account:
    return _Account()


@contextlib.contextmanager
def checked_context(backend: str | None = None, **options: Any) -> Iterator[Context]:
    """Give a new `Context` that is as strict as the `gpu` fixture, and close it afterwards.

    Whatever it has found by the end of the block is raised, the kinds that only warn included.
    """
    __tracebackhide__ = True
    ctx = Context(backend, **options)
    _account(ctx).checked = True
    try:
        yield ctx
    except Exception as error:
        # A wrong value is often the first sign of a race, so the race is shown beside it.
        with contextlib.suppress(Error):
            for finding in _verdict(ctx, close=True, failed=True):
                error.add_note(f"\nalso found: {finding}")
        raise
    if findings := _verdict(ctx, close=True):
        raise HazardError(*findings)


@contextlib.contextmanager
def expect_finding(ctx: Context, kind: str) -> Iterator[list[Finding]]:
    """Assert that the block causes a finding of `kind`, and none of another kind.

    The block runs to its end, skipping what is wrong, and then all commands are waited for.
    After that, the list which `as` gives holds the findings of this kind. If the finding stopped a
    kernel, the block ends where it first uses that kernel's result.
    """
    __tracebackhide__ = True
    _check_context(ctx)
    check_kind(kind)
    answered = _account(ctx).answered
    unanswered_before = _tally(record_of(ctx).stream.findings.all()) - answered
    found: list[Finding] = []
    with _collecting(ctx, kind) as collected_anyway:
        try:
            yield found
            ctx.finish()
        except IncompleteData:
            ctx.finish()
    counts = _tally(ctx.findings) - answered - unanswered_before
    fresh = [finding for finding in ctx.findings if repeat_key(finding) in counts]
    found += [finding for finding in fresh if finding.kind == kind]
    others = [finding for finding in fresh if finding.kind != kind]
    # A context that collects, as it does inside another such block, keeps the others on its list.
    answered.update(
        {repeat_key(f): counts[repeat_key(f)] for f in (found if collected_anyway else fresh)}
    )
    if not found:
        instead = "".join(f"\n\n{finding}" for finding in others)
        raise AssertionError(
            f"expected a finding of kind {kind!r}, but the {ctx.backend} backend found"
            f" {'others:' if others else 'nothing'}{instead}"
        )
    if others and not collected_anyway:
        raise HazardError(*others)


def assert_transfers(
    ctx: Context, *, to_device: int | None = None, to_host: int | None = None
) -> None:
    """Assert how many bytes have crossed the bus since `ctx` was made. None is not checked."""
    __tracebackhide__ = True
    _check_context(ctx)
    if to_device is None and to_host is None:
        raise ArgumentError(
            "say what to check, as in assert_transfers(ctx, to_device=0, to_host=0)"
        )
    stats = ctx.stats
    wrong = [
        f"{name}: expected {wanted} bytes, but {moved} moved"
        for name, wanted, moved in (
            ("to_device", to_device, stats.bytes_to_device),
            ("to_host", to_host, stats.bytes_to_host),
        )
        if wanted is not None and integer(wanted, name) != moved
    ]
    if wrong:
        hint = "with Context(trace=True), ctx.trace.save('trace.html') shows each copy and why"
        raise AssertionError("\n".join([*wrong, hint]))


def _check_context(ctx: object) -> None:
    if not isinstance(ctx, Context):
        raise ArgumentError(f"the first argument must be a Context, not {type(ctx).__name__}")


@contextlib.contextmanager
def _collecting(ctx: Context, expected: str) -> Iterator[bool]:
    """Collect findings for a while. Yield whether the context did so already."""
    findings = record_of(ctx).stream.findings
    before, findings.collect = findings.collect, True
    findings.expected.append(expected)
    try:
        yield before
    finally:
        findings.collect = before
        findings.expected.remove(expected)


def _tally(findings: Sequence[Finding]) -> Counter[object]:
    """Repeats are merged into one finding, so only its count tells that it happened again."""
    return Counter({repeat_key(finding): finding.count for finding in findings})


def _verdict(ctx: Context, *, close: bool, failed: bool = False) -> list[Finding]:
    """Run what is pending, and return the findings that the test has not answered for.

    To catch a `HazardError` is to answer for it. A warning cannot be caught, so it counts. But a
    test that has `failed` had no chance to free or to read anything.
    """
    raised = []
    with warnings.catch_warnings(action="ignore", category=HazardWarning):
        try:
            if close:
                ctx.close()
            else:
                ctx.finish()
        except HazardError as error:
            raised = findings_of(error)
    answered = _account(ctx).answered
    counts = _tally(ctx.findings) - answered
    answered.update(counts)
    collected = record_of(ctx).stream.findings.collect
    left = [
        f
        for f in ctx.findings
        if repeat_key(f) in counts and (collected or f.kind in WARNING_KINDS)
    ]
    return [f for f in raised + left if not (failed and f.kind in _AT_THE_END)]
