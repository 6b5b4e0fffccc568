"""Where in a native program a call comes from.

Each call notes only its return addresses. They are turned into a file and a line when something
first has to be said about the call.
"""

from __future__ import annotations

import _ctypes
import ctypes
import functools
import itertools
import os
import re
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from simgpu.compat.icd import debuginfo
from simgpu.errors import NOWHERE, Site, locate_sites_with

_DEPTH = 48
_MOST_CALLERS = 3
_LINK_MAP = 2
_PLUMBING = re.compile(r"lib(OpenCL|ffi|simgpu)[-.]")
_RUNTIME = re.compile(r"(lib(c|pthread|stdc\+\+)|ld-linux.*)\.so")
_INSTALLED = re.compile(r"^/usr/(local/)?include/|^/rustc/|/\.cargo/|/(CL|OpenCL)/\w+\.h(pp)?$")
"""A line in one of these, such as the C++ bindings, is not the user's."""

_libc = ctypes.PyDLL(None)
_numbers = itertools.count(1)


class _Symbol(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_char_p) for name in ("file", "base", "name", "address"))


class _LinkMap(ctypes.Structure):
    _fields_ = (("bias", ctypes.c_size_t), ("name", ctypes.c_char_p))


class _Frame(NamedTuple):
    module: str
    offset: int
    symbol: str
    """The exported function that it lies in, if any."""


@functools.lru_cache(maxsize=1 << 14)
def _frame(address: int) -> _Frame | None:
    """Return None for code that was generated at run time."""
    symbol, link = _Symbol(), ctypes.POINTER(_LinkMap)()
    inside = ctypes.c_void_p(address - 1)  # the call comes before the place that it returns to
    if not _libc.dladdr1(inside, ctypes.byref(symbol), ctypes.byref(link), _LINK_MAP):
        return None
    module = os.path.realpath(os.fsdecode(link.contents.name) or "/proc/self/exe")
    return _Frame(module, address - 1 - link.contents.bias, (symbol.name or b"").decode())


@functools.cache
def _python_modules() -> set[str]:
    function = ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p).value or 0
    interpreter = _frame(function + 1)
    assert interpreter is not None
    return {interpreter.module, os.path.realpath(getattr(_ctypes, "__file__", interpreter.module))}


def _is_ours(frame: _Frame | None) -> bool:
    if frame is None:
        return False
    return frame.module in _python_modules() or bool(
        _PLUMBING.match(os.path.basename(frame.module))
    )


@functools.lru_cache(maxsize=4096)
def _lines(frame: _Frame) -> list[tuple[str, Site | None]]:
    """Return the function and the line of a frame, and of each call that was inlined there."""
    return debuginfo.lines(frame.module, frame.offset) or [(frame.symbol, None)]


class NativeSite(Site):
    """Its own tuple only tells it from other sites. Its fields are worked out when first read."""

    _frames: tuple[_Frame, ...]
    _python: Site

    @functools.cached_property
    def _places(self) -> list[Site]:
        """The user's lines. With no debug information, the Python line or else the functions."""
        places, names = [], []
        for frame in self._frames:
            for function, site in _lines(frame):
                if site is not None and not _INSTALLED.search(site.filename):
                    places.append(site)
                elif function != "_start":
                    name = function.partition("(")[0] or f"{frame.offset:#x}"
                    names.append(Site(f"{name} in {os.path.basename(frame.module)}", 0))
            if len(places) > _MOST_CALLERS or (names and not places and self._python != NOWHERE):
                break
        in_python = [self._python] * (self._python != NOWHERE)
        return [*places, *in_python] or names or [NOWHERE]

    def resolved(self) -> Site:
        return self._places[0]

    def callers(self) -> tuple[Site, ...]:
        return tuple(self._places[1 : _MOST_CALLERS + 1])

    @property
    def filename(self) -> str:
        return self.resolved().filename

    @property
    def lineno(self) -> int:
        return self.resolved().lineno

    def __iter__(self) -> Iterator[Any]:
        return iter(self.resolved())


@functools.lru_cache(maxsize=4096)
def _site_of(frames: tuple[_Frame, ...], python: Site) -> Site:
    if not frames:
        return python
    site = NativeSite("<native>", next(_numbers))
    site._frames, site._python = frames, python
    return site


@functools.lru_cache(maxsize=4096)
def _program_frames(addresses: bytes) -> tuple[_Frame, ...]:
    """Return the frames from the one that called OpenCL up to Python, or to the thread's start."""
    frames = itertools.dropwhile(_is_ours, map(_frame, memoryview(addresses).cast("P")))
    callers = itertools.takewhile(lambda frame: not _is_ours(frame), frames)
    return tuple(x for x in callers if x and not _RUNTIME.match(os.path.basename(x.module)))


class _Thread(threading.local):
    site: Site | None = None
    """That of the call from C which is under way: NOWHERE until it is needed, None with no call."""

    def __init__(self) -> None:
        self.addresses = (ctypes.c_size_t * _DEPTH)()


thread = _Thread()


def _locate(python: Site) -> Site:
    if thread.site is NOWHERE:
        count = _libc.backtrace(addresses := thread.addresses, _DEPTH)
        stack = ctypes.string_at(addresses, count * ctypes.sizeof(ctypes.c_size_t))
        thread.site = _site_of(_program_frames(stack), python)
    return thread.site or python


locate_sites_with(_locate)
