"""How a new context finds the checked run that it belongs to, if there is one.

A program makes its contexts wherever it likes, and in any thread, so this one fact has to belong to
the process. All else about a run is in its `simgpu.session.Session`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, Protocol

Topic = Literal["refused", "failed", "held"]
"""The simulated driver refused a native call, failed in one, or has objects left at the end."""


class Overseer(Protocol):
    @property
    def collects(self) -> bool:
        """Whether contexts are to go on past their findings, whatever the program asks for."""

    @property
    def traces(self) -> bool: ...

    @property
    def takes_driver_findings(self) -> bool:
        """Whether it reports the findings of PyOpenCL programs, which else are raised."""

    def adopt(self, context: Any) -> None:
        """Take charge of a new `Context`."""

    def remark(self, topic: Topic, text: str) -> None:
        """Take note of something for the summary that is no finding."""


_overseers: list[Overseer] = []


def current() -> Overseer | None:
    return _overseers[-1] if _overseers else None


def install(overseer: Overseer) -> None:
    """Put an overseer in charge for the rest of the process."""
    _overseers.append(overseer)


@contextlib.contextmanager
def overseen_by(overseer: Overseer) -> Iterator[None]:
    install(overseer)
    try:
        yield
    finally:
        _overseers.remove(overseer)
