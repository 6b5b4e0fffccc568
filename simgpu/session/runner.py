"""`simgpu run`: runs a program, lets it go on past its findings, and reports them at the end."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from simgpu import config
from simgpu.backend.loader import backend_name
from simgpu.compat.pyopencl import importing
from simgpu.core.context import Context
from simgpu.core.tracing.trace import FORMATS, save_all
from simgpu.errors import ArgumentError, UnsupportedError
from simgpu.session import script, settings, summary
from simgpu.session.contexts import stream_of
from simgpu.session.session import Session, Subject, exported


class _Run(Session):
    def adopt(self, context: Context) -> None:
        if stream_of(context).backend.name != "sim" and importing.is_loaded():
            raise UnsupportedError(
                f"this program asks for the {context.backend} backend after importing pyopencl,"
                " which `simgpu run` has put on the simulator; add --backend opencl"
            )
        super().adopt(context)


def _output_path(name: str | None, option: str) -> Path | None:
    """Check before a long run, and fix the place before the program changes directory."""
    if name is None:
        return None
    path = Path(name).absolute()
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise ArgumentError(f"{option} needs a file in a folder that exists, not {name!r}")
    return path


def _save_traces(contexts: Sequence[Context], path: Path) -> None:
    """Write a file for each context that did anything: trace.json, trace-2.json and so on."""
    busy = [each for each in contexts if stream_of(each).serial] or contexts[:1]
    for target in save_all([each.trace for each in busy], path):
        print(f"simgpu: wrote the trace {target}", file=sys.stderr)
    if not busy:
        print("simgpu: there is no trace to write", file=sys.stderr)


@contextlib.contextmanager
def _standing_in(wanted: bool) -> Iterator[None]:
    hook = importing.Hook()
    sys.meta_path[:0] = [hook] * wanted
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(hook)


def _program_name(target: str, args: Sequence[str], baseline: Path | None, module: bool) -> str:
    """Return the command as a baseline remembers it, which is the same from any folder."""
    if baseline is not None and not module:
        with contextlib.suppress(ValueError):  # on Windows, it may be on another drive
            target = Path(os.path.relpath(target, baseline.parent)).as_posix()
    return shlex.join(["simgpu", "run", *["-m"] * module, target, *args])


def run(
    target: str,
    args: list[str],
    *,
    module: bool,
    trace: str | None = None,
    json: str | None = None,
    allow: Sequence[str] = (),
    baseline: str | None = None,
    update_baseline: bool = False,
    require_launch: bool = False,
    **given: Any,
) -> int:
    """Run a script or a module. Return 1 if it has new findings, and else its own exit status.

    `given` has the flags that are arguments of `Context`.
    """
    folders = [Path.cwd()] if module else [Path(target).absolute().parent, Path.cwd()]
    chosen = settings.load(
        folders,
        given,
        prefix="--",
        allow=allow,
        baseline=baseline,
        update_baseline=update_baseline,
        require_launch=require_launch,
    )
    trace_path, json_path = _output_path(trace, "--trace"), _output_path(json, "--json")
    if trace_path is not None and trace_path.suffix.lower() not in FORMATS:
        raise ArgumentError(f"--trace needs a name that ends in .html or .json, not {trace!r}")
    with contextlib.ExitStack() as stack:
        stack.enter_context(exported(chosen.variables))
        stack.enter_context(exported(settings.checked_environment()))
        how = {"backend": config.backend(), "profile": config.profile(), "seed": config.seed()}
        simulated = backend_name(config.backend()) == "sim"
        session = _Run(chosen, collects=True, stand_in=simulated, traces=trace_path is not None)
        name = _program_name(target, args, chosen.baseline, module)
        session.begin(Subject(session.witness(name)))
        for scope in (session.running(), session.checking_children(), _standing_in(simulated)):
            stack.enter_context(scope)
        status = _end(session, stack.enter_context(script.running(target, args, module=module)))
    verdict = summary.conclude(session, "--")
    script.flush_output()
    print(_report(session, verdict, target, status), file=sys.stderr)
    if json_path is not None:
        summary.save_json(
            json_path, session.ledger, {"program": target, **how, "program_status": status}
        )
    if trace_path is not None:
        _save_traces(session.traced, trace_path)
    return 1 if verdict.failed else status


def _end(session: Session, status: int) -> int:
    """Run what the program left pending, and return its status."""
    if status == script.INTERRUPTED:  # what is pending is what the user did not want to wait for
        session.contexts.abandon()
    else:
        for error in session.contexts.close():
            print(f"simgpu: {error}", file=sys.stderr)
            status = status or 1
    session.enter(session.take())
    session.end(completed=not status)
    return status


def _report(session: Session, verdict: summary.Verdict, target: str, status: int) -> str:
    ledger = session.ledger
    last = summary.tally(ledger, f" in {target}")
    if not ledger.contexts and importing.MODULE in sys.modules and not importing.is_loaded():
        last += "; PyOpenCL ran on a real driver, so nothing was checked"
    elif not ledger.contexts:
        last += "; it made no context, so nothing was checked"
    if status:
        last += f"; the program itself ended with status {status}"
    new = "".join(f"\n{sighting.finding}\n" for sighting in ledger.with_status("new"))
    return new + "\n" * bool(new) + "\n".join(summary.as_text([*verdict.lines, last]))
