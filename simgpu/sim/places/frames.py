"""Whose code is on the stack."""

from __future__ import annotations

import functools
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType

from simgpu.errors import PACKAGE, Site, caller_site, is_hidden

_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")
_INSTALLED = re.compile(r"[\\/](site|dist)-packages[\\/]")
_RUNNERS = re.compile(r"[\\/](_pytest|pluggy|xdist|execnet|hypothesis)[\\/]")
_TEST = re.compile(r"(test_.*|.*_test|tests|conftest)\.py")


@functools.lru_cache(maxsize=4096)
def is_bystander(filename: str) -> bool:
    """Say whether a file is Python's, a test runner's or ours, and so has nobody's kernel."""
    standard = filename.startswith(_STANDARD) and not _INSTALLED.search(filename)
    ours = filename.startswith(PACKAGE) and is_hidden(filename)
    return standard or ours or bool(_RUNNERS.search(filename))


def can_be_opened(filename: str) -> bool:
    return os.path.isfile(filename) or bool(Site(filename, 1).cell)


@functools.lru_cache(maxsize=4096)
def _roles(filename: str) -> tuple[bool, bool]:
    """Say whether a file is the user's own, and whether it has tests or a lesson."""
    if is_bystander(filename) or is_hidden(filename) or not can_be_opened(filename):
        return False, False
    is_test = _TEST.fullmatch(os.path.basename(filename)) or filename.startswith(PACKAGE)
    return not _INSTALLED.search(filename), bool(is_test)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame is not None:
        yield frame
        frame = frame.f_back


def stack() -> list[Site]:
    """Return the lines on the stack that may have a kernel, the innermost first."""
    sites = (Site(frame.f_code.co_filename, frame.f_lineno) for frame in _frames())
    native = [site] if type(site := caller_site()) is not Site else []
    return native + [site for site in sites if not is_bystander(site.filename)]


def callers(site: Site) -> tuple[Site, ...]:
    """Return the user's own lines that led to `site`, which may be in a library.

    They are the innermost that is not installed, and the innermost of a test or the main script.
    """
    found: list[Site] = []
    for frame in _frames():
        own, is_test = _roles(filename := frame.f_code.co_filename)
        is_entry = is_test or (own and frame.f_globals.get("__name__") == "__main__")
        if is_entry or (own and not found):
            found.append(Site(filename, frame.f_lineno))
        if is_entry:
            break
    return tuple(each for each in found if each != site)
