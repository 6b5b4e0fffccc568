"""Calls that stay calls. The lanes that make one run the function together, and all return."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from simgpu.lanes.findings import Findings
from simgpu.lanes.sites import CheckSite, Effects, MemoryObject
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Lanes


class Routine(NamedTuple):
    """A compiled function of the lanes, of some units, and of a value for each of its inputs."""

    function: Callable[..., Any]
    source: str
    units: tuple[str, ...]
    variables: tuple[MemoryObject, ...]


class CallSite(NamedTuple):
    check: CheckSite
    effects: Effects
    routine: Callable[[], Routine]
    """This compiles the function when it is first reached. All calls of a function share it."""


class Calls:
    """The unit for calls. A function gets its memory when a launch first reaches it."""

    def __init__(self, findings: Findings, link: Callable[[Routine], list[Any]]) -> None:
        """`link` makes room for the variables of a function, and returns its units."""
        self._callers, self._link = findings.callers, link
        self._linked: dict[Callable[[], Routine], tuple[Callable[..., Any], list[Any]]] = {}

    def call(self, lanes: Lanes, site: CallSite, *args: Value) -> Values:
        if site.routine not in self._linked:
            routine = site.routine()
            self._linked[site.routine] = routine.function, self._link(routine)
        function, units = self._linked[site.routine]
        self._callers.append(site.check.at)
        results: Values = function(lanes, *units, *args)[1:]
        self._callers.pop()
        return results

    def close(self) -> None:
        """End the launch. The functions' units include this one, which would be a cycle."""
        self._linked.clear()
        self._callers.clear()
