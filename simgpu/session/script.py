"""Runs a script or a module in this process, as the `python` command would."""

from __future__ import annotations

import builtins
import contextlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import sys
import threading
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from simgpu.errors import ArgumentError

INTERRUPTED = 130


def _find_module(name: str) -> importlib.machinery.ModuleSpec:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError) as error:
        missing = getattr(error, "name", None)
        if missing and not f"{name}.".startswith(f"{missing}."):
            raise  # a package on the way was found, and failed to import something else
        spec = None
    if spec is None:
        raise _NotFound(f"there is no module {name!r} to run")
    is_package = spec.submodule_search_locations is not None
    return _find_module(f"{name}.__main__") if is_package else spec


class _NotFound(ArgumentError):
    """The user's mistake on the command line, not an error of their program."""


def _load(main: ModuleType, target: str, *, module: bool) -> CodeType:
    """Fill in `main` and the start of `sys.path`, and return the program's code."""
    path = os.path.abspath(target)
    spec: Any = None
    if module:
        sys.path.insert(0, os.getcwd())
        spec = _find_module(target)
        sys.argv[0] = spec.origin
    elif (finder := pkgutil.get_importer(path)) is not None:  # a folder or a zip file
        sys.path.insert(0, path)
        if (spec := finder.find_spec("__main__", None)) is None:
            raise _NotFound(f"{target} has no __main__.py; give the script itself")
    if spec is not None:
        main.__spec__, main.__loader__, main.__package__ = spec, spec.loader, spec.parent
        main.__file__ = spec.origin
        code: CodeType = spec.loader.get_code(spec.name)
        return code
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise _NotFound(f"cannot read the script {target}: {error.strerror}") from None
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    main.__file__ = path
    return compile(source, path, "exec", dont_inherit=True)


def flush_output() -> None:
    """The report must not depend on anyone still reading the program's output."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ValueError:  # the program closed it
        pass


def _status_of(error: BaseException) -> int:
    """Print what Python prints of an exception that ends a program, and return its status."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    flush_output()
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def _join_threads(earlier: set[threading.Thread]) -> None:
    """Wait for the program's threads. Those of an idle executor end only with the interpreter."""
    while threads := [
        thread
        for thread in threading.enumerate()
        if thread not in earlier and not thread.daemon and not _belongs_to_executor(thread)
    ]:
        threads[0].join()


def _join_processes() -> None:
    """Wait for the children of `multiprocessing`, as Python does at its exit."""
    if "multiprocessing" not in sys.modules:
        return
    import multiprocessing

    if not all(child.daemon for child in multiprocessing.active_children()):
        # A pool's or a manager's processes end only when they are told to.
        if pools := sys.modules.get("concurrent.futures.process"):
            pools._python_exit()
        sys.modules["multiprocessing.util"]._exit_function()


def _belongs_to_executor(thread: threading.Thread) -> bool:
    work = getattr(thread, "_target", None) or type(thread)
    return str(getattr(work, "__module__", "")).startswith("concurrent.futures")


@contextlib.contextmanager
def running(target: str, args: list[str], *, module: bool) -> Iterator[int]:
    """Run the program, and give its exit status to a block in which its globals still live."""
    saved = sys.argv, sys.path[:], sys.modules["__main__"]
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv, threads, process = [target, *args], set(threading.enumerate()), os.getpid()
    try:
        status = 0
        try:
            exec(_load(main, target, module=module), vars(main))
        except _NotFound:
            raise
        except BaseException as error:
            status = _status_of(error)
        if os.getpid() != process:  # a forked child, which has nothing to report
            raise SystemExit(status)
        if status != INTERRUPTED:
            _join_threads(threads)
            _join_processes()
        yield status
    finally:
        sys.argv, sys.path[:], sys.modules["__main__"] = saved
