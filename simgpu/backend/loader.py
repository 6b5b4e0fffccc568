"""Finds backends by entry point, and imports only the one that is chosen."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points

from simgpu.backend.contract import Backend, Settings
from simgpu.errors import ArgumentError, BackendError, shown, suggestion

GROUP = "simgpu.backends"


def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=GROUP)}


def backend_name(choice: str) -> str:
    return choice.partition(":")[0].strip().lower()


@functools.cache  # scanning the installed packages takes milliseconds
def entry_point(name: str) -> EntryPoint:
    points = installed()
    if not points:
        raise BackendError("simgpu is not installed: run `pip install .` in its checkout")
    if name not in points:
        raise ArgumentError(f"there is no backend {shown(name)}; {suggestion(name, points)}")
    return points[name]


@functools.cache
def _opener(name: str) -> Callable[[Settings], Backend]:
    try:
        opener: Callable[[Settings], Backend] = entry_point(name).load()
    except ImportError as error:
        raise BackendError(f"the backend {name!r} cannot be imported: {error}") from error
    return opener


def open_backend(choice: str, settings: Settings) -> Backend:
    """Open `name` or `name:selector`. There is no falling back to another backend."""
    selector = choice.partition(":")[2].strip()
    return _opener(backend_name(choice))(dataclasses.replace(settings, selector=selector))
