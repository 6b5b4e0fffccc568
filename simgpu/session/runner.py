"""`simgpu run`: runs a program, lets it go on past its findings, and reports them at the end."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from simgpu import config
from simgpu.backend.loader import backend_name, entry_point
from simgpu.backend.profile import SHIPPED, load_profile
from simgpu.compat.pyopencl import importing, session
from simgpu.core import context
from simgpu.core.context import Context
from simgpu.core.handle import record_of
from simgpu.core.stream.findings import check_kind
from simgpu.core.tracing.trace import FORMATS
from simgpu.errors import ArgumentError, Error, Finding, UnsupportedError, repeat_key
from simgpu.session import script, summary


class _Supervisor:
    """Keeps each context of the program until it is closed, and its findings after that."""

    def __init__(self, allow: list[str], *, trace: bool) -> None:
        self.trace = trace
        self.count = 0
        self.traced: list[Context] = []
        self._open: list[Context] = []
        self._found: dict[object, Finding] = {}
        self._lock = threading.Lock()
        self._allowed = [
            (kind, kernel or None) for kind, _, kernel in (a.partition(":") for a in allow)
        ]
        for kind, _ in self._allowed:  # a misspelled kind is refused before the program runs
            check_kind(kind)

    def adopt(self, context: Context) -> None:
        if context.backend != "sim" and importing.is_loaded():
            raise UnsupportedError(
                f"this program asks for the {context.backend} backend after importing pyopencl,"
                " which `simgpu run` has put on the simulator; add --backend opencl"
            )
        for kind, kernel in self._allowed:
            context.allow(kind, kernel)
        with self._lock:
            self._harvest([other for other in self._open if record_of(other).stream.closed])
            self._open.append(context)
            self.count += 1
            if self.trace:
                self.traced.append(context)

    def _harvest(self, contexts: list[Context]) -> None:
        for each in contexts:
            self._open.remove(each)
            for finding in record_of(each).stream.findings.all():
                key = repeat_key(finding)
                if first := self._found.get(key):
                    finding = dataclasses.replace(first, count=first.count + finding.count)
                self._found[key] = finding

    def close(self) -> bool:
        """Run what the program left pending. Return whether all of it succeeded."""
        session.close_all()
        succeeded = True
        for each in list(self._open):
            try:
                each.close()
            except Error as error:
                print(f"simgpu: {error}", file=sys.stderr)
                succeeded = False
        return succeeded

    def findings(self) -> list[Finding]:
        with self._lock:
            self._harvest(list(self._open))
            return list(self._found.values())

    def save_traces(self, path: Path) -> None:
        """Write a file for each context that did anything: trace.json, trace-2.json and so on."""
        busy = [each for each in self.traced if record_of(each).stream.serial] or self.traced[:1]
        for number, each in enumerate(busy, 1):
            target = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
            each.trace.save(target)
            print(f"simgpu: wrote the trace {target}", file=sys.stderr)
        if not busy:
            print("simgpu: there is no trace to write", file=sys.stderr)


def _output_path(name: str | None, option: str) -> Path | None:
    """Check before a long run, and fix the place before the program changes directory."""
    if name is None:
        return None
    path = Path(name).absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise ArgumentError(f"{option} needs a file in a folder that exists, not {name!r}")
    return path


def _settings(backend: str | None, profile: str | None, seed: int | None) -> dict[str, str]:
    """Return the environment of the program, in which each choice is known to be valid."""
    backend = config.backend(backend or None)
    name = entry_point(backend_name(backend)).name
    profile = config.profile(profile or None)
    if name == "sim":
        load_profile(profile)
    if profile not in SHIPPED and Path(profile).is_file():
        profile = os.path.abspath(profile)
    return {
        "SIMGPU_BACKEND": backend,
        "SIMGPU_PROFILE": profile,
        "SIMGPU_SEED": str(config.seed(seed)),
    }


@contextlib.contextmanager
def _supervised(supervisor: _Supervisor, settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    hook, outer = importing.Hook(), context.supervisor
    os.environ.update(settings)
    context.supervisor = supervisor
    if backend_name(settings["SIMGPU_BACKEND"]) == "sim":
        sys.meta_path.insert(0, hook)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(hook)
        context.supervisor = outer
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def run(
    target: str,
    args: list[str],
    *,
    module: bool,
    backend: str | None,
    profile: str | None,
    seed: int | None,
    trace: str | None,
    json: str | None,
    allow: list[str],
) -> int:
    """Run a script or a module. Return 1 if it has findings, and else its own exit status."""
    settings = _settings(backend, profile, seed)
    trace_path, json_path = _output_path(trace, "--trace"), _output_path(json, "--json")
    if trace_path is not None and trace_path.suffix.lower() not in FORMATS:
        raise ArgumentError(f"--trace needs a name that ends in .html or .json, not {trace!r}")
    supervisor = _Supervisor(allow, trace=trace_path is not None)
    with _supervised(supervisor, settings), script.running(target, args, module=module) as status:
        # After Ctrl-C, what is pending is what the user did not want to wait for.
        if status == script.INTERRUPTED:
            session.abandon_all()
        elif not supervisor.close():
            status = status or 1
    unchecked = importing.MODULE in sys.modules and not importing.is_loaded()
    result = summary.Result(target, settings, status, supervisor.count, supervisor.findings())
    script.flush_output()
    print(summary.as_text(result, real_pyopencl=unchecked), file=sys.stderr)
    if json_path is not None:
        summary.save_json(result, json_path)
    if trace_path is not None:
        supervisor.save_traces(trace_path)
    return 1 if result.findings else status
