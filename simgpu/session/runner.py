"""`simgpu run`: runs a program, lets it go on past its findings, and reports them at the end."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simgpu import config
from simgpu.backend.loader import backend_name
from simgpu.compat.icd import shim
from simgpu.compat.pyopencl import importing
from simgpu.config import exported
from simgpu.errors import UnsupportedError
from simgpu.session import native, script, settings, summary, traces
from simgpu.session.children import Program, claim_trace
from simgpu.session.contexts import stream_of
from simgpu.session.session import Session, Subject

if TYPE_CHECKING:
    from simgpu.core.context import Context


class _Run(Session):
    def adopt(self, context: Context) -> None:
        # A program that shares memory with PyOpenCL needs both on one driver, which is then ours.
        shares = "simgpu.interop" in sys.modules
        if stream_of(context).backend.name != "sim" and importing.is_loaded() and not shares:
            raise UnsupportedError(
                f"this program asks for the {context.backend} backend after importing pyopencl,"
                " which `simgpu run` has put on the simulator; add --backend opencl"
            )
        super().adopt(context)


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
    if baseline is not None:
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
    cov: str | None = None,
    counters: bool = False,
    watch: str | None = None,
    **given: Any,
) -> int:
    """Run a script, a module or an executable, and return the exit status of the run.

    `given` has the flags that are arguments of `Context`.
    """
    executable = None if module else native.executable(target)
    is_here = not module and os.path.lexists(target)
    folders = [Path(target).absolute().parent] * is_here + [Path.cwd()]
    chosen = settings.load(
        folders,
        given,
        prefix="--",
        allow=allow,
        baseline=baseline,
        update_baseline=update_baseline,
        require_launch=require_launch,
        cov=cov,
        counters=counters,
        watch=watch,
    )
    trace_path = settings.output_path(trace, "--trace")
    json_path = settings.output_path(json, "--json")
    if trace_path is not None:
        traces.check_name(trace_path)
    with contextlib.ExitStack() as stack:
        stack.enter_context(exported(chosen.variables))
        stack.enter_context(exported(settings.checked_environment()))
        how = {"backend": config.backend(), "profile": config.profile(), "seed": config.seed()}
        simulated = backend_name(config.backend()) == "sim"
        session = _Run(chosen, collects=True, stand_in=simulated, traces=trace_path is not None)
        name = _program_name(target, args, chosen.baseline if is_here else None, module)
        session.begin(Subject(session.witness(name)))
        stack.enter_context(exported({} if simulated else config.real_drivers()))
        stack.enter_context(session.running())
        if executable is not None:
            status = _run_native(session, executable, [target, *args], trace_path, simulated)
        else:
            stack.enter_context(session.checking_children())
            stack.enter_context(_standing_in(simulated))
            status = _end(session, stack.enter_context(script.running(target, args, module=module)))
    verdict = summary.conclude(session, "--")
    script.flush_output()
    print(_report(session, verdict, target, status), file=sys.stderr)
    if json_path is not None:
        code = status if status >= 0 or executable is None else 128 - status
        summary.save_json(
            json_path, session.ledger, {"program": target, **how, "program_status": code}
        )
    if executable is not None:
        return native.end_by(-status) if status < 0 else status or int(verdict.failed)
    if trace_path is not None:
        traces.save(session.traced, trace_path)
    return 1 if verdict.failed else status


def _run_native(
    session: Session, path: str, argv: Sequence[str], trace: Path | None, simulated: bool
) -> int:
    if session.no_native_driver or sys.platform == "win32":
        raise UnsupportedError(session.no_native_driver or "only Python programs run on Windows")
    if simulated:
        shim.libpython()
    with session.checking_children(Program(os.getpid(), str(trace) if trace else None)) as spool:
        status = native.run(path, argv)
        if trace is not None and claim_trace(spool.folder):
            print("simgpu: there is no trace; a program writes it as it exits", file=sys.stderr)
        return _end(session, status)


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
    if status < 0 and -status in signal.valid_signals():
        last += f"; the program itself was ended by a signal ({signal.strsignal(-status)})"
    elif status:
        last += f"; the program itself ended with status {status}"
    new = "".join(f"\n{sighting.finding}\n" for sighting in ledger.with_status("new"))
    return new + "\n" * bool(new) + "\n".join(summary.as_text([*verdict.lines, last]))
