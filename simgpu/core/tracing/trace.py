"""The public `ctx.trace`."""

from __future__ import annotations

import os
from pathlib import Path

from simgpu.core.handle import PublicHandle
from simgpu.core.tracing.recorder import Recorder
from simgpu.errors import ArgumentError, shown
from simgpu.report.page import to_html, to_notebook
from simgpu.report.perfetto import to_json

FORMATS = {".json": to_json, ".html": to_html}


class Trace(PublicHandle[Recorder]):
    """What a context has done so far. Looking at it waits for nothing and moves no data."""

    __slots__ = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.json` file for Perfetto, or one self-contained `.html` page."""
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f'save() takes a path such as "trace.html", not {shown(path)}')
        file = Path(path)
        render = FORMATS.get(file.suffix.lower())
        if render is None:
            raise ArgumentError(
                f"cannot tell a format from the name {shown(file.name)};"
                " end it in .html for a page, or in .json for Perfetto"
            )
        try:
            file.write_text(render(self._record.recording()), encoding="utf-8")
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot write the trace to {file}: {error}") from None

    def digest(self) -> str:
        """Return a string that is equal for equal runs, in any process and at any speed."""
        return self._record.recording().digest()

    def _repr_html_(self) -> str:
        return to_notebook(self._record.recording())

    def __repr__(self) -> str:
        recording = self._record.recording()
        commands = sum(step.queue is not None for step in recording.steps)
        return f"<simgpu.Trace of {commands} commands, with {len(recording.findings)} findings>"
