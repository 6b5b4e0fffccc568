"""The console that the demo and the lessons print to."""

from __future__ import annotations

from rich.console import Console


def console() -> Console:
    """Return a console that is plain when piped, takes no text for markup and breaks no line."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
