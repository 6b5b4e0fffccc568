"""The life of one test: its marker, its `gpu` fixture, and the findings that fail it."""

from __future__ import annotations

import contextlib
import gc
import inspect
import math
import os
import sys
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import simgpu
from simgpu import config as environment
from simgpu.config import exported
from simgpu.errors import ArgumentError, Error, Finding, HazardError, Site, findings_of
from simgpu.pytest_plugin import comparison, sweeps
from simgpu.pytest_plugin.lifecycle import SESSION
from simgpu.pytest_plugin.tracebacks import raise_at_site, without_our_frames
from simgpu.session.contexts import finish_driver_contexts
from simgpu.session.rules import AllowRule
from simgpu.session.session import Session, Subject
from simgpu.session.settings import spelled

if TYPE_CHECKING:
    from simgpu.core.context import Context
    from simgpu.core.stream.stats import Stats

_MARKER_KEYS = (*sweeps.AXES, "memory_limit", "step_limit", "checks", "counters", "record", "allow")


@dataclass
class _Run:
    """One test, from its set-up to its teardown."""

    settings: sweeps.Settings
    scope: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    context: Context | None = None
    shared: bool = False
    """Whether a fixture or a finaliser may still use the context after the test's body."""
    failed: bool = False
    passed: bool = False
    replay: str = ""
    found: list[Finding] = field(default_factory=list)
    """The findings at the end of the current phase, which its report has to show."""
    stats: Stats | None = None
    """The counters of the context as it was closed."""


_RUN = pytest.StashKey[_Run]()
_DEADLINE = pytest.StashKey[float]()


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer(item: pytest.Item, settings: Any) -> None:
    """pytest-timeout interrupts a test only once, so no kernel may start after that."""
    item.stash[_DEADLINE] = time.monotonic() + settings.timeout


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_cancel_timer(item: pytest.Item) -> None:
    """A timer that was stopped in time, as for a debugger, has cut nothing short."""
    if time.monotonic() < item.stash.get(_DEADLINE, math.inf):
        item.stash[_DEADLINE] = math.inf


def _marker_rules(item: pytest.Item) -> list[AllowRule]:
    """Check the test's markers, and return what they allow."""
    rules = []
    for node, marker in item.iter_markers_with_node("simgpu"):
        if marker.args or marker.kwargs.keys() - set(_MARKER_KEYS):
            names = ", ".join(f"{name}=" for name in _MARKER_KEYS)
            raise ArgumentError(f"it takes only the keywords {names}")
        allow = marker.kwargs.get("allow") or ()
        allow = [allow] if isinstance(allow, str) else allow
        if not isinstance(allow, list | tuple | set) or not all(type(t) is str for t in allow):
            raise ArgumentError('allow takes a list, as in allow=["leak", "data-race:scan"]')
        origin = f"the marker of {node.nodeid.partition('[')[0]}"
        rules += [AllowRule.parse(text, origin) for text in allow]
    return rules


def _witness(item: pytest.Item, session: Session) -> str:
    """Name a test as the baseline does: from the baseline's own folder, and with its settings."""
    file, separator, rest = sweeps.unswept_id(item).partition("::")
    if session.baseline is not None:
        with contextlib.suppress(ValueError):  # on Windows, it may be on another drive
            file = Path(os.path.relpath(item.path, session.baseline.path.parent)).as_posix()
    return session.witness(file + separator + rest)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    session, settings = item.config.stash[SESSION], sweeps.chosen(item) | sweeps.pins(item)
    try:
        rules = _marker_rules(item)
        # Contexts that the code under test makes by itself follow the options too.
        variables = {
            environment.variable(name): str(value) if name in sweeps.AXES else spelled(name, value)
            for name, value in settings.items()
            if name in environment.DEFAULTS
        }
    except Error as error:
        raise pytest.fail.Exception(f"in the simgpu marker: {error}", pytrace=False) from None
    run = item.stash[_RUN] = _Run(settings)
    run.scope.enter_context(exported(variables))
    if sweeps.FIXTURE in getattr(item, "fixturenames", ()):
        run.replay = sweeps.replay(item)
    session.begin(Subject(_witness(item, session), item.nodeid, rules))


@pytest.fixture
def gpu(request: pytest.FixtureRequest, _simgpu_sweep: None) -> Iterator[Context]:
    """A fresh simgpu.Context. Any finding in it fails the test, whether or not it waited."""
    from simgpu.testing import _verdict

    run = request.node.stash[_RUN]
    context = run.context = simgpu.Context(**run.settings)
    run.replay = run.replay or sweeps.replay(request.node)
    test = request.function  # a doctest has none
    run.shared = test is not None and "request" in inspect.signature(test).parameters
    yield context
    run.context = None
    with _errors_after(run.failed):
        run.found += _verdict(context, close=True, failed=run.failed)
    run.stats = context.stats


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    value = yield
    run = request.node.stash.get(_RUN, None)
    if run and run.context and fixturedef.argname != "gpu":
        run.shared |= not {"gpu", "request"}.isdisjoint(fixturedef.argnames)
    return value


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if _RUN not in item.stash:  # another plugin runs tests without setting them up
        return (yield)
    with _judged(item), _hazards_of_threads(item.stash[_RUN].found):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    if _RUN not in item.stash:
        return (yield)
    with item.stash[_RUN].scope, _judged(item):
        return (yield)


@contextlib.contextmanager
def _judged(item: pytest.Item) -> Iterator[None]:
    """End a phase of a test by running all that is pending, and fail it if anything is found."""
    run = item.stash[_RUN]
    _cancel_if_late(item, run)
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException:
        # A wrong value is often the first sign of a race, so the race is shown beside it.
        run.failed = True
        _settle(item, run)
        raise
    _settle(item, run)
    if run.found:
        raise_at_site(HazardError(*run.found), Site(str(item.path), (item.location[1] or 0) + 1))


def _errors_after(failed: bool) -> contextlib.suppress:
    """What a failed test has left half done is not worth a second error."""
    return contextlib.suppress(*[Error] * failed)


def _cancel_if_late(item: pytest.Item, run: _Run) -> None:
    if time.monotonic() >= item.stash.get(_DEADLINE, math.inf):
        item.config.stash[SESSION].contexts.cancel_kernels()
        run.failed = True


def _settle(item: pytest.Item, run: _Run) -> None:
    session = item.config.stash[SESSION]
    _cancel_if_late(item, run)
    if testing := sys.modules.get("simgpu.testing"):
        if (context := run.context) is not None:
            if run.shared and not run.failed and context.live():
                gc.collect()  # memory that the test dropped in a cycle is the test's own leak
            close = not (run.failed or run.shared)
            with _errors_after(run.failed):
                run.found += testing._verdict(context, close=close, failed=run.failed)
        for context in session.contexts.open():
            if testing._account(context).checked:
                with _errors_after(run.failed):
                    run.found += testing._verdict(context, close=False, failed=run.failed)
    with _errors_after(run.failed):
        finish_driver_contexts()
    run.found += session.take()


@contextlib.contextmanager
def _hazards_of_threads(found: list[Finding]) -> Iterator[None]:
    """Catch the findings that end a thread, of which pytest would only warn."""
    previous = threading.excepthook

    def hook(args: threading.ExceptHookArgs) -> None:
        if isinstance(args.exc_value, HazardError):
            found.extend(findings_of(args.exc_value))
        else:
            previous(args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "excepthook", hook)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    failure = call.excinfo
    if failure and failure.errisinstance(Error) and not item.config.getoption("fulltrace", False):
        call.excinfo = pytest.ExceptionInfo.from_exception(without_our_frames(failure.value))
    report = yield
    if run := item.stash.get(_RUN, None):
        # Only now is it known what the test raised, since unittest keeps its failures aside.
        raised = call.excinfo.value if call.excinfo else None
        _judge_report(item.config.stash[SESSION], run, report, raised)
        if run.stats:
            comparison.attach(report, run.stats)
    return report


def _judge_report(
    session: Session, run: _Run, report: pytest.TestReport, raised: BaseException | None
) -> None:
    shown = findings_of(raised) if isinstance(raised, HazardError) else []
    beside = [finding for finding in run.found if finding not in shown]
    if raised is not None:
        run.found.clear()
    if beside and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", "the test was skipped, but only after this:"
    if report.failed and isinstance(raised, pytest.fail.Exception) and session.discard_unraised():
        # It may be waiting for the very error that an update keeps from being raised.
        reason = "it may expect its finding, which is left out of the baseline"
        report.outcome, report.longrepr = "skipped", (report.location[0], 0, reason)
    if report.failed:
        run.failed = True
        session.enter(shown + beside)
        lines = [f"{finding}\n" for finding in beside]
        lines += [f"replay: {run.replay}"] * bool(run.replay)
        if lines and (add_section := getattr(report.longrepr, "addsection", None)):
            add_section("simgpu", "\n".join(lines))
        elif lines:
            report.longrepr = "\n".join([str(report.longrepr), *lines])
    run.passed |= report.passed and report.when == "call"
    if report.when == "teardown":
        session.end(completed=run.passed and not run.failed)
