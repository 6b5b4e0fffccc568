"""Runs a lab's check, and tells the student the first thing that is wrong."""

from __future__ import annotations

import sys
import textwrap
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simgpu import errors
from simgpu.core.buffer import Buffer
from simgpu.core.context import Context
from simgpu.core.handle import record_of
from simgpu.errors import ArgumentError, Error, Finding, Site, check_kind, is_hidden, shown
from simgpu.report.records import Step

Hint = str | Callable[[Finding], str]
_WIDTH = 96
_STEP_LIMIT = 1_000_000


class _Failed(BaseException):
    """Ends a check. It is no `Exception`, so that the student's code cannot swallow it."""

    def __init__(self, what: str, details: str = "", hint: str = "") -> None:
        self.what, self.details, self.hint = what, details, hint


class Expect:
    """What a check asks of an answer. The first expectation that fails ends the check.

    Each one first waits for all commands, since a finding explains more than a wrong number.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._own_waits = 0
        self.passed: list[str] = []

    def that(self, condition: object, what: str, hint: str = "") -> None:
        """Expect `condition` to be true. `what` says so in words."""
        self._judge(bool(condition), what, "", hint)

    def at_most(self, value: float, limit: float, what: str, hint: str = "") -> None:
        """Expect a count, such as one from `ctx.stats` or `event.counters`, to keep to a limit."""
        value_text, limit_text = (f"{round(number, 2):,}" for number in (value, limit))
        self._judge(value <= limit, f"{what}: {value_text}, of at most {limit_text}", "", hint)

    def equal(
        self,
        got: ArrayLike | Buffer | None,
        wanted: ArrayLike,
        what: str,
        hint: str = "",
        *,
        mistakes: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Expect values, to five digits if they are floats.

        `mistakes` has hints for known wrong answers, each with the values that it would give.
        """
        values = np.array(got)  # as they are now, before a wait can bring a late copy
        difference = _difference(values, np.asarray(wanted))
        fitting = (
            text
            for text, wrong in (mistakes or {}).items()
            if not _difference(values, np.asarray(wrong))
        )
        self._judge(not difference, what, difference, next(fitting, hint))

    def _judge(self, holds: bool, what: str, details: str, hint: str) -> None:
        self._finish()
        if not holds or self._ctx.findings:
            raise _Failed(what, details, hint)
        self.passed.append(what)

    def _finish(self) -> None:
        before = self.waits
        self._ctx.finish()
        self._own_waits += self.waits - before

    def _steps(self) -> tuple[Step, ...]:
        return record_of(self._ctx.trace).recording().steps

    @property
    def waits(self) -> int:
        """How often the host has waited for a device so far, apart from the expectations."""
        return sum(step.kind in ("wait", "finish") for step in self._steps()) - self._own_waits

    @property
    def seconds(self) -> float:
        """The simulated time at which the last command so far ends. Reading it waits."""
        self._finish()
        return max((step.times[1] for step in self._steps() if step.times), default=0.0)


def _difference(got: np.ndarray, wanted: np.ndarray) -> str:
    """Describe how values differ, or return nothing if they agree."""
    if got.dtype.kind not in "biufc":
        return f"expected numbers, but got {shown(got.tolist())}"
    if got.shape != wanted.shape:
        return f"expected the shape {wanted.shape}, but got {got.shape}"
    wrong = got != wanted
    if wanted.dtype.kind in "fc":
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        wrong = ~np.isclose(got, wanted, rtol=1e-5, atol=1e-5 * scale, equal_nan=True)
    if not wrong.any():
        return ""
    if not got.ndim:
        return f"expected {wanted[()]!s}, but got {got[()]!s}"
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum():,} of {wrong.size:,} values are wrong."
        f" At {list(first)}, expected {wanted[first]!s}, but got {got[first]!s}"
    )


def _check_hints(hints: Mapping[str, Hint]) -> None:
    for key in hints:
        named = getattr(errors, key, None) if isinstance(key, str) else None
        if not (isinstance(named, type) and issubclass(named, Error)):
            check_kind(key)


def _from_error(error: Exception, hints: Mapping[str, Hint]) -> _Failed:
    frames = traceback.walk_tb(error.__traceback__)
    sites = [Site(frame.f_code.co_filename, line) for frame, line in frames]
    lines = [f"{site}   {site.text}" for site in sites if not is_hidden(site.filename)]
    hint = hints.get(type(error).__name__, "")
    details = "\n".join([*lines, f"{type(error).__name__}: {error}"])
    return _Failed("the program runs to its end", details, hint if isinstance(hint, str) else "")


def _from_finding(finding: Finding, hints: Mapping[str, Hint]) -> _Failed:
    hint = hints.get(finding.kind, "")
    text = hint if isinstance(hint, str) else hint(finding)
    return _Failed("the simulator finds no bug", str(finding), text)


def _run(
    check: Callable[[Context, Expect], object], hints: Mapping[str, Hint], options: dict[str, Any]
) -> tuple[list[str], _Failed | None]:
    ctx = Context("sim", **options, on_finding="collect", trace=True)
    expect, failure = Expect(ctx), None
    try:
        with ctx:
            check(ctx, expect)
    except _Failed as failed:
        failure = failed
    except Exception as error:
        failure = _from_error(error, hints)
    # A check that was cut short had no chance to free its memory.
    if findings := [each for each in ctx.findings if not (failure and each.kind == "leak")]:
        return expect.passed, _from_finding(findings[0], hints)
    if failure is None and not expect.passed:
        raise ArgumentError("the check expects nothing; call expect.equal, at_most or that in it")
    return expect.passed + ["the simulator finds no bug"] * (failure is None), failure


def grade(
    check: Callable[[Context, Expect], object],
    *,
    hints: Mapping[str, Hint] | None = None,
    **options: Any,
) -> bool:
    """Run `check(ctx, expect)` on the simulator, and print the verdict.

    `hints` are by the kind of a finding or the name of an error, and `options` go to `Context`.
    A script that fails exits with status 1. In a notebook, the result says whether it passed.
    """
    hints = hints or {}
    _check_hints(hints)
    defaults = {"profile": "discrete", "seed": 0, "checks": (), "step_limit": _STEP_LIMIT}
    passed, failure = _run(check, hints, defaults | options)
    for what in passed:
        print(f"  ok    {what}")
    if failure is None:
        print("\nPassed.")
        return True
    print(f"  FAIL  {failure.what}")
    if failure.details:
        print(textwrap.indent(failure.details, " " * 8))
    if failure.hint:
        advice, gap, listing = failure.hint.partition("\n\n")
        print(f"\n{textwrap.fill(f'Hint: {advice}', _WIDTH, break_on_hyphens=False)}{gap}{listing}")
    if errors.ipython_shell() is None:
        sys.exit(1)
    return False
