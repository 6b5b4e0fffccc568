"""Tracebacks that show the user's lines, and none of ours."""

from __future__ import annotations

import ast
import contextlib
import os
from types import TracebackType

from simgpu.errors import PACKAGE, HazardError, Site

_OUR_FRAMES = (PACKAGE, contextlib.__file__)
_NAME = "<finding>"


def raise_at_site(error: HazardError, test: Site) -> None:
    """Raise as if from the line at fault, which pytest then shows, though it has long returned."""
    site = error.finding.site
    filename, lineno = site if os.path.isfile(site.filename) else test
    statement = ast.parse("raise error")
    for node in ast.walk(statement):  # or pytest would underline these columns of the user's line
        node.__dict__.update(col_offset=-1, end_col_offset=-1)
    code = compile(statement, filename, "exec").replace(co_firstlineno=lineno, co_name=_NAME)
    exec(code, {"error": error.with_traceback(None)})


def without_our_frames(error: BaseException) -> BaseException:
    entries: list[TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if code.co_name == _NAME:  # the frames before it are pytest's
            entries.clear()
        if not code.co_filename.startswith(_OUR_FRAMES):
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    return error.with_traceback(entry)
