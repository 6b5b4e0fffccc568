"""What the shim calls, once there is a Python: the program's own, or one that it started."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import io
import signal
import sys
import time
from collections import Counter
from typing import Any

from simgpu import config

_kept: list[object] = []


class _Hooks(ctypes.Structure):
    _fields_ = (
        ("address_of", ctypes.c_void_p),
        ("at_exit", ctypes.c_void_p),
        ("pulse", ctypes.c_uint),
    )


class _CStream(io.TextIOBase):
    """Writes through the program's own `stdout`, so that kernels print in order with it."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._stream = ctypes.c_void_p.in_dll(self._libc, "stdout")

    def write(self, text: str) -> int:
        data = text.encode(errors="surrogateescape")
        self._libc.fwrite(data, ctypes.c_size_t(1), ctypes.c_size_t(len(data)), self._stream)
        return len(text)


def start(hooks_address: int, is_guest: bool) -> None:
    """`is_guest` says that this Python runs inside a program which knows nothing of it."""
    hooks = _Hooks.from_address(hooks_address)
    if is_guest:
        _settle_in()
    else:
        _thread.start_new_thread(_beat, (hooks,))
    from simgpu.compat.icd import dispatch

    dispatch.fill()
    hooks.address_of = dispatch.address_of(b"clGetExtensionFunctionAddress")
    if is_guest:
        _kept.append(at_exit := ctypes.CFUNCTYPE(None, ctypes.c_int)(_end))
        hooks.at_exit = ctypes.cast(at_exit, ctypes.c_void_p)


def _beat(hooks: _Hooks) -> None:
    """Show `lending.c` that Python still runs."""
    while True:
        hooks.pulse += 1
        time.sleep(0.02)


def _settle_in() -> None:
    """Leave the program its signals and streams, and start no thread that it does not expect."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # importing `signal` set it
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # OpenSSL shuts down at exit before we are done with hashes, and Python has its own.
    sys.modules.setdefault("_hashlib", None)  # type: ignore[arg-type]
    stdout: Any = _CStream()
    sys.stdout = stdout
    with config.exported({"OPENBLAS_NUM_THREADS": "1"}):
        import numpy  # noqa: F401


def _end(is_last: bool) -> None:
    from simgpu.compat.icd import abi, handles
    from simgpu.driver import delivery, machine

    with abi.DefaultArithmetic():
        if not is_last:
            machine.run_all_pending()
            return
        held = Counter((each.noun, each.site.resolved()) for each in handles.held())
        for (noun, site), count in held.most_common():
            delivery.remark("held", f"{count:,} {noun}{'s' * (count > 1)} made at {site}")
        # Python itself is left running, since other threads of the program may still be in it.
        atexit._run_exitfuncs()
