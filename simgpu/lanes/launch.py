"""What goes into a run of a kernel, and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.signature import ImageFormat, Local, Sampler, Sizes
from simgpu.errors import Finding
from simgpu.insight.counters import Counters
from simgpu.insight.lines import SourceLine
from simgpu.insight.steps import Step, Steps
from simgpu.insight.traffic import WarpModel
from simgpu.lanes.allocation import Allocation

_T = TypeVar("_T")


@dataclass(frozen=True)
class Pointer:
    """A `__global` or `__constant` argument: the only bytes that the kernel may touch through it.

    Several arguments may lie in one allocation, and may overlap. An allocation starts at an address
    that is aligned for every type, so `offset` decides whether an access is aligned.
    """

    allocation: Allocation
    offset: int
    nbytes: int
    read_only: bool = False
    """The host promised no write, so a store is a `const-write`."""
    write_only: bool = False
    """The host promised that all of it is written before it is read.

    The old contents count as never written, and a byte left out is an `incomplete-output`.
    """
    owned: NDArray[np.bool_] | None = None
    """For a view with gaps, this says which of the `nbytes` belong to it."""
    readable: bool = True
    """If not, the host made it only to be written, so a load is an `api-misuse`."""
    address: int | None = None
    """For shared virtual memory, the first byte has this address on the host and in the kernel."""
    start: int = 0
    """The pointer points this many bytes into its `nbytes`."""


@dataclass(frozen=True)
class Image:
    """An image argument, stored densely in `pixels`."""

    pixels: Pointer
    format: ImageFormat


# A value parameter is passed as its bytes, and a null pointer as None.
Argument = Pointer | Image | Sampler | Local | bytes | None


def pointer_in(argument: Argument) -> Pointer | None:
    """Return the global memory of an argument, if it has any."""
    if isinstance(argument, Image):
        return argument.pixels
    return argument if isinstance(argument, Pointer) else None


def overlapping(pointers: list[tuple[_T, Pointer]]) -> list[list[tuple[_T, Pointer]]]:
    """Put the pointers that overlap each other, each with its label, in one list."""
    clusters: list[list[tuple[_T, Pointer]]] = []
    serial = end = -1
    for label, pointer in sorted(pointers, key=lambda x: (x[1].allocation.serial, x[1].offset)):
        if pointer.allocation.serial != serial or pointer.offset >= end:
            clusters.append([])
            serial, end = pointer.allocation.serial, 0
        clusters[-1].append((label, pointer))
        end = max(end, pointer.offset + pointer.nbytes)
    return clusters


class GroupLimits(NamedTuple):
    """How large a work-group a driver may choose."""

    size: int
    along: Sizes
    """This is the limit for each axis."""


class Inspect(NamedTuple):
    """What a launch is to show of its inside. All but the last two need a debug build."""

    counters: WarpModel | None = None
    coverage: bool = False
    work_item: Sizes | None = None
    """Keep the steps of the work-item with this global id."""
    written: tuple[int, range] | None = None
    """Find the last writer of these bytes of the allocation with this serial."""
    repeatable: bool = False
    """Atomics are to come in the same order in every variant of the kernel."""


NOTHING = Inspect()


@dataclass(frozen=True)
class Launch:
    """One NDRange. The three sizes have equal length; the last groups may be smaller.

    The parameters' arguments are followed by a pointer to each of the kernel's `globals`, and then
    by any shared virtual memory that only pointers in memory lead to.
    """

    args: tuple[Argument, ...]
    global_size: Sizes
    local_size: Sizes
    offset: Sizes
    seed: int = 0
    step_limit: int | None = None
    footprints: bool = False
    """Record which bytes of each argument were really read and written."""
    track_unspecified: bool = False
    """Mark stored values on which conforming devices may disagree as `UNSPECIFIED`."""
    nudge: int = 0
    """Unless this is 0, it is a seed for moving every inexact result by 8 to 16 ULP.

    Its negative moves each the other way. The spread of the outputs shows what a device may give.
    """
    checks: frozenset[str] = frozenset()
    """These optional checks are on. Names that are not the engine's are ignored."""
    left_to_driver: GroupLimits | None = None
    """The program gave no local size, so a driver could have chosen any within these limits."""
    on_progress: Callable[[str], None] | None = None
    """While a long launch runs, this is called now and then with a line on how far it is."""
    inspect: Inspect = NOTHING
    sub_group_size: int = 32


@dataclass(frozen=True)
class Footprint:
    """The bytes of one argument that a run touched: all, none, or a mask over its `nbytes`."""

    read: bool | NDArray[np.bool_]
    written: bool | NDArray[np.bool_]


class Note(NamedTuple):
    """A finding that counts if the host reads one of some bytes, whose shadow is now `NOTED`."""

    finding: Finding
    argument: int
    offsets: NDArray[np.int64]
    """These count from the start of the argument at that position, and may pass its end."""


class LastStore(NamedTuple):
    work_item: Sizes
    at: SourceLine
    target: tuple[str, int]
    """This is the name of the parameter, and the element."""


Covered = tuple[object, int]
"""This is a function, a statement or a test of the IR, and which way the test went."""


@dataclass
class Outcome:
    """What a run found. A bad access is skipped and the run goes on where it can."""

    findings: list[Finding] = field(default_factory=list)
    """Each kind and kernel line has one, in order of discovery. The caller adds the site."""
    notes: list[Note] = field(default_factory=list)
    footprints: dict[int, Footprint] = field(default_factory=dict)
    """The key is the argument's position. This is empty unless the launch asks."""
    printed: str = ""
    """This is the output of `printf`."""
    stopped: str | None = None
    """If the kernel did not run to its end, this says why. Its results are then no good."""

    # These answer `Launch.inspect`.
    counters: Callable[[], Counters] | None = None
    covered: dict[Covered, int] = field(default_factory=dict)
    """This says how many work-items came to each."""
    steps: Steps | None = None
    steps_at_findings: dict[tuple[str, int | None], Step] = field(default_factory=dict)
    """These are the steps in which that work-item caused a finding, by its kind and line."""
    last_store: LastStore | None = None
