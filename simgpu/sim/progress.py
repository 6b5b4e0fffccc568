"""The line on a terminal that says how far a long launch is."""

from __future__ import annotations

import shutil
import sys


class ProgressLine:
    """Rewrites one line of stderr, if that is a terminal."""

    def __init__(self) -> None:
        self._width = 0

    def show(self, text: str) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            line = f"simgpu: {text}"[: shutil.get_terminal_size().columns - 1]
            print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)
            self._width = len(line)

    def clear(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
            self._width = 0
