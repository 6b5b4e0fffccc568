"""The public `ctx.trace`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from simgpu.core.handle import PublicHandle, record_of
from simgpu.core.tracing.recorder import Recorder
from simgpu.errors import ArgumentError, shown
from simgpu.report.page import Sibling, to_html, to_notebook
from simgpu.report.perfetto import to_json

FORMATS = (".json", ".html")


class Trace(PublicHandle[Recorder]):
    """What a context has done so far. Looking at it waits for nothing and moves no data."""

    __slots__ = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.json` file for Perfetto, or one self-contained `.html` page."""
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f'save() takes a path such as "trace.html", not {shown(path)}')
        save_all([self], Path(path))

    def digest(self) -> str:
        """Return a string that is equal for equal runs, in any process and at any speed."""
        return self._record.recording().digest()

    def _repr_html_(self) -> str:
        return to_notebook(self._record.recording_for_a_page())

    def __repr__(self) -> str:
        recording = self._record.recording()
        commands = sum(step.queue is not None for step in recording.steps)
        return f"<simgpu.Trace of {commands} commands, with {len(recording.findings)} findings>"


def save_all(traces: Sequence[Trace], first: Path) -> list[Path]:
    """Write trace.html, trace-2.html and so on, and return them. The pages link to each other."""
    if first.suffix.lower() not in FORMATS:
        raise ArgumentError(
            f"cannot tell a format from the name {shown(first.name)};"
            " end it in .html for a page, or in .json for Perfetto"
        )
    is_page = first.suffix.lower() == ".html"
    record = Recorder.recording_for_a_page if is_page else Recorder.recording
    recordings = [record(record_of(trace)) for trace in traces]
    files = [first.with_stem(f"{first.stem}-{n + 1}") if n else first for n in range(len(traces))]
    siblings = [Sibling(file.name, each) for file, each in zip(files, recordings, strict=True)]
    for file, recording in zip(files, recordings, strict=True):
        text = to_html(recording, siblings) if is_page else to_json(recording)
        try:
            file.write_text(text, encoding="utf-8")
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot write the trace to {file}: {error}") from None
    return files
