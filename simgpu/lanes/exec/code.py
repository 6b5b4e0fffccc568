"""A compiled variant of a kernel, as the compiler hands it to a launch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.launch import Launch, Outcome
from simgpu.lanes.sites import CheckSite, DType, MemoryObject
from simgpu.lanes.values.geometry import Lanes

UNITS = (
    *("atomics", "barriers", "branches", "copies", "images", "memory", "output", "watchdog"),
    *("calls", "collectives", "shortcuts"),
)
"""Generated code may call these units. All but `calls` are attributes of a `Machine`."""


class ProbeUnit:
    """The state of a probe during one launch. The probe's steps call its methods."""

    def __init__(self, launch: Launch, machine: Machine) -> None:
        self.launch, self.machine = launch, machine

    def start_chunk(self, lanes: Lanes) -> None:
        """Hear that a chunk is about to run. A unit that a called function adds may miss this."""

    def end_chunk(self) -> None:
        """Hear that a chunk has run to its end."""

    def finish(self, outcome: Outcome) -> None:
        """Add to the outcome of the launch."""


MakeUnit = Callable[[Launch, Machine], ProbeUnit]


class ValueParam(NamedTuple):
    """A parameter that is a scalar, a vector or a sampler."""

    dtype: DType
    components: int


class GroupUse(NamedTuple):
    """How a kernel depends on the shape of its work-groups."""

    site: CheckSite
    """Here it first tells one group from another."""
    axes: frozenset[int]
    """Along these axes it does so without asking for the group's size."""


@dataclass(frozen=True)
class Code:
    """A Python function of the lanes, of some units, and of a value for each of the inputs."""

    name: str
    function: Callable[..., None]
    source: str
    units: tuple[str, ...]
    probe_units: Mapping[str, MakeUnit]
    sites: Sequence[CheckSite]
    """These and the probes' units grow as functions that stay calls are compiled."""
    params: tuple[MemoryObject | ValueParam, ...]
    variables: tuple[MemoryObject, ...]
    called_bytes: int
    """The variables of those functions take up to about this much in each work-item."""
    written: frozenset[int]
    """A store may reach the objects with these numbers."""
    follows_pointers: bool
    """It may use pointers that it finds in memory, and so reach memory that no parameter names."""
    group_use: GroupUse | None
    has_restrict: bool
    fast_paths: bool
    """The runtime may use its fast paths, none of which changes a result or a finding."""

    def may_write(self, position: int) -> bool:
        """Say whether any store can reach the argument of a launch at this position."""
        return self.follows_pointers or (
            position < len(self.params) and position + 1 in self.written
        )
