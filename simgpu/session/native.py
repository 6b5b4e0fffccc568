"""Runs an executable as a child process, whose streams, signals and exit status stay its own."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from simgpu.errors import ArgumentError

_FROM_TERMINAL = ("SIGINT", "SIGQUIT")
_PASSED_ON = ("SIGHUP", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", *_FROM_TERMINAL)
_IGNORED_BY_PYTHON = ("SIGPIPE", "SIGXFSZ")
_MAGIC = (b"\x7fELF", b"MZ\x90", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def executable(target: str) -> str | None:
    """Return the path of the program that a word names, or None if this Python is to run it."""
    if not os.path.lexists(target):
        return None if target.endswith(".py") else shutil.which(target)
    try:
        with open(target, "rb") if os.path.isfile(target) else contextlib.nullcontext() as file:
            first = file.readline(256) if file else b""
    except OSError:
        return None
    is_script = first.startswith(b"#!") and b"python" not in first and not target.endswith(".py")
    if first.startswith(_MAGIC) or (is_script and os.access(target, os.X_OK)):
        return os.path.abspath(target)
    return None


def _in_foreground() -> bool:
    """Say whether the terminal's signals reach our process group, and so the program too."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def run(path: str, argv: Sequence[str]) -> int:
    """Return the program's exit status, or the negative number of the signal that ended it."""
    process, early = 0, []

    def pass_on(number: int, frame: object) -> None:
        if not process:
            early.append(number)
        elif signal.Signals(number).name not in _FROM_TERMINAL or not _in_foreground():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)

    # One that we were started ignoring, as under nohup, is for the program to ignore too.
    numbers = (getattr(signal, name) for name in _PASSED_ON)
    before = {
        n: signal.signal(n, pass_on) for n in numbers if signal.getsignal(n) != signal.SIG_IGN
    }
    try:
        defaults = [getattr(signal, name) for name in _IGNORED_BY_PYTHON]
        try:
            process = os.posix_spawn(path, list(argv), os.environ, setsigdef=defaults)
        except OSError as error:
            raise ArgumentError(f"cannot run {argv[0]}: {error.strerror}") from None
        for number in early:
            os.kill(process, number)
        return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def end_by(number: int) -> NoReturn:
    """End this process by the signal that ended the program, so that a shell sees the same."""
    import resource

    sys.stderr.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the program's core dump is the one to keep
    with contextlib.suppress(OSError, ValueError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    raise SystemExit(128 + number)
