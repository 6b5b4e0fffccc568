"""Assertions about findings and transfers. They work under any test runner."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from simgpu.core.context import Context
from simgpu.core.handle import record_of
from simgpu.core.stream.findings import check_kind
from simgpu.core.validate import integer
from simgpu.errors import (
    WARNING_KINDS,
    ArgumentError,
    Finding,
    HazardError,
    HazardWarning,
    IncompleteData,
    repeat_key,
)

__all__ = ["assert_transfers", "expect_finding"]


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
    answered = _answered(ctx)
    unanswered_before = _tally(record_of(ctx).stream.findings.all()) - answered
    found: list[Finding] = []
    with _collecting(ctx) as collected_anyway:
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
def _collecting(ctx: Context) -> Iterator[bool]:
    """Collect findings for a while. Yield whether the context did so already."""
    findings = record_of(ctx).stream.findings
    before, findings.collect = findings.collect, True
    try:
        yield before
    finally:
        findings.collect = before


def _tally(findings: Sequence[Finding]) -> Counter[object]:
    """Repeats are merged into one finding, so only its count tells that it happened again."""
    return Counter({repeat_key(finding): finding.count for finding in findings})


def _answered(ctx: Context) -> Counter[object]:
    """Return the tally of findings that a test has answered for."""
    return record_of(ctx).manager.extension(_new_tally)


def _new_tally(_: object) -> Counter[object]:
    return Counter()


def _joined(error: HazardError | None, findings: Sequence[Finding]) -> HazardError | None:
    """Return one error that tells of `error` and of `findings`, if there is anything to tell."""
    if error is None:
        return HazardError(*findings) if findings else None
    for note in getattr(HazardError(error.finding, *findings), "__notes__", ()):
        error.add_note(note)
    return error


def _verdict(ctx: Context, *, close: bool) -> HazardError | None:
    """Run what is pending, and return the findings that the test has not answered for.

    To catch a `HazardError` is to answer for it. A warning cannot be caught, so it counts.
    """
    error = None
    with warnings.catch_warnings(action="ignore", category=HazardWarning):
        try:
            if close:
                ctx.close()
            else:
                ctx.finish()
        except HazardError as raised:
            error = raised
    counts = _tally(ctx.findings) - _answered(ctx)
    collected = record_of(ctx).stream.findings.collect
    left = [
        f
        for f in ctx.findings
        if repeat_key(f) in counts and (collected or f.kind in WARNING_KINDS)
    ]
    _answered(ctx).update(counts)
    return _joined(error, left)
