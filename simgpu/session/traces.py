"""Writing the traces of a run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from simgpu.errors import ArgumentError
from simgpu.session.contexts import stream_of

if TYPE_CHECKING:
    from simgpu.core.context import Context


def check_name(path: Path) -> None:
    from simgpu.core.tracing.trace import FORMATS

    if path.suffix.lower() not in FORMATS:
        raise ArgumentError(f"--trace needs a name that ends in .html or .json, not {path.name!r}")


def save(contexts: Sequence[Context], path: Path) -> None:
    """Write a file for each context that did anything: trace.json, trace-2.json and so on."""
    from simgpu.core.tracing.trace import save_all

    busy = [each for each in contexts if stream_of(each).serial] or contexts[:1]
    for target in save_all([each.trace for each in busy], path):
        print(f"simgpu: wrote the trace {target}", file=sys.stderr)
    if not busy:
        print("simgpu: there is no trace to write", file=sys.stderr)
