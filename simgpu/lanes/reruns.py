"""Running a launch again, on copies of its memory, to learn what one run cannot show.

One rerun shows whether a result hangs on a group size that the program left to the driver. Others
test a guess at why an access is out of bounds, so that the finding gives only advice that is true.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from simgpu.backend.signature import Sizes
from simgpu.errors import Finding
from simgpu.lanes.access.faults import Overrun
from simgpu.lanes.allocation import PADDING, UNSPECIFIED, UNWRITTEN, Allocation
from simgpu.lanes.exec.code import Code
from simgpu.lanes.exec.run import Run
from simgpu.lanes.findings import Findings
from simgpu.lanes.launch import (
    NOTHING,
    Argument,
    GroupLimits,
    Image,
    Launch,
    Outcome,
    Pointer,
    pointer_in,
)
from simgpu.lanes.sites import MemoryObject
from simgpu.lanes.values.geometry import shown

CodeFor = Callable[[Launch], Code]

# Besides the largest size, a rerun tries one this many times smaller, as drivers for CPUs choose.
_SMALLER = 8


def detached(launch: Launch, code: Code) -> Launch:
    """Return a quiet launch like this one, on copies of the allocations that it may change."""
    pointers = list(map(pointer_in, launch.args))
    changed = {
        pointer.allocation
        for position, pointer in enumerate(pointers)
        if pointer is not None and (code.may_write(position) or pointer.write_only)
    }
    clones: dict[Allocation, Allocation] = {each: each.clone() for each in changed}

    def on_clone(argument: Argument) -> Argument:
        if isinstance(argument, Image):
            return Image(cloned(argument.pixels), argument.format)
        return cloned(argument) if isinstance(argument, Pointer) else argument

    def cloned(pointer: Pointer) -> Pointer:
        allocation = clones.get(pointer.allocation, pointer.allocation)
        return dataclasses.replace(pointer, allocation=allocation)

    args = tuple(map(on_clone, launch.args))
    return dataclasses.replace(
        launch, args=args, footprints=False, left_to_driver=None, inspect=NOTHING
    )


def other_local_sizes(launch: Launch, code: Code) -> list[Sizes]:
    """Return a larger and a smaller local size that a driver might choose, if they could matter."""
    limits, use = launch.left_to_driver, code.group_use
    if limits is None or use is None or not math.prod(launch.global_size):
        return []
    rooms = (limits.size, max(math.prod(launch.local_size) // _SMALLER, 1))
    sizes = dict.fromkeys(_filling(room, launch, limits, use.axes) for room in rooms)
    return [size for size in sizes if size != launch.local_size]


def _filling(room: int, launch: Launch, limits: GroupLimits, axes: frozenset[int]) -> Sizes:
    """Return a legal local size of about `room` work-items that differs only along `axes`."""
    sizes = [1 if axis in axes else size for axis, size in enumerate(launch.local_size)]
    for axis in sorted(axes.intersection(range(len(sizes)))):
        total = launch.global_size[axis]
        most = max(min(room // math.prod(sizes), limits.along[axis], total), 1)
        sizes[axis] = next(size for size in range(most, 0, -1) if total % size == 0)
    return tuple(sizes)


def check_group_sizes(
    code_for: CodeFor, launch: Launch, outcome: Outcome, before: Launch, sizes: list[Sizes]
) -> None:
    """Add a finding if other local sizes change the outcome. `before` has the launch's inputs."""
    code = code_for(launch)
    assert code.group_use is not None
    for size in sizes:
        # What the order of atomics decides differs anyway, so the rerun marks it.
        rerun = dataclasses.replace(detached(before, code), local_size=size, track_unspecified=True)
        theirs = Run(code_for(rerun), rerun).execute()
        if difference := _difference(code, launch, outcome, rerun, theirs):
            summary = (
                "the result hangs on a group size that the launch leaves to the driver: between "
                f"groups of {shown(launch.local_size)} and of {shown(size)}, {difference}"
            )
            fix = (
                "pass the local size that the kernel assumes, and state it with "
                "reqd_work_group_size; or let the kernel ask get_local_size"
            )
            words = Findings(code.name)
            outcome.findings.append(
                words.worded("undefined-result", code.group_use.site, None, summary, fix)
            )
            return


def _difference(code: Code, launch: Launch, ours: Outcome, rerun: Launch, theirs: Outcome) -> str:
    """Say how two runs differ, or return nothing."""
    kinds = [{finding.kind for finding in each.findings} for each in (ours, theirs)]
    if kinds[0] != kinds[1]:
        return f"only one has the finding {min(kinds[0] ^ kinds[1])}"
    if "data-race" in kinds[0]:  # the values are a matter of luck
        return ""
    for param, argument, other in zip(code.params, launch.args, rerun.args, strict=False):
        first, second = pointer_in(argument), pointer_in(other)
        if first and second and first.allocation is not second.allocation:
            assert isinstance(param, MemoryObject)
            if (at := _first_unequal(first, second.allocation)) is not None:
                part = f"element {at // param.unit}" if param.unit else f"byte {at}"
                return f"{part} of {param} differs"
    return ""


def _first_unequal(pointer: Pointer, other: Allocation) -> int | None:
    part = slice(pointer.offset, pointer.offset + pointer.nbytes)
    ours, theirs = (
        np.broadcast_to(x.shadow, x.data.size)[part] for x in (pointer.allocation, other)
    )
    unequal = (pointer.allocation.data[part] != other.data[part]) & (ours & UNWRITTEN == 0)
    unequal |= (ours ^ theirs) & UNWRITTEN != 0
    unequal &= (ours | theirs) & (UNSPECIFIED | PADDING) == 0
    return int(unequal.argmax()) if unequal.any() else None


def explain_overruns(
    code_for: CodeFor, launch: Launch, outcome: Outcome, overruns: list[Overrun]
) -> None:
    """Give an `out-of-bounds` finding better advice, where a rerun shows its cause."""
    swapped = None if outcome.stopped else _swapped_axes(code_for, launch, overruns[0].object)
    for overrun in overruns:
        better = _overflow(code_for, launch, overrun) if overrun.far else None
        if not (better := better or swapped or _chosen_group(launch, overrun.object)):
            continue
        for position, finding in enumerate(outcome.findings):
            if _is_overrun_on(finding, overrun.site.line):
                details, fix = (*finding.details, *better[0]), better[1]
                outcome.findings[position] = dataclasses.replace(
                    finding, details=details, fix=fix, cause=""
                )


def _is_overrun_on(finding: Finding, line: int) -> bool:
    return (finding.kind, finding.line) == ("out-of-bounds", line)


def _overflow(code_for: CodeFor, launch: Launch, overrun: Overrun) -> tuple[list[str], str] | None:
    """Return the details and the fix if every bad index of the line comes from an overflow."""
    rerun = dataclasses.replace(launch, checks=frozenset({"overflow"}), track_unspecified=False)
    code = code_for(rerun)
    findings = Run(code, detached(rerun, code)).execute(only=overrun.chunk).findings
    # An access at an overflowed index is reported as the overflow, and is then skipped.
    causes = [finding for finding in findings if finding.kind == "overflow"]
    if not causes or any(_is_overrun_on(finding, overrun.site.line) for finding in findings):
        return None
    remark = f"the index comes from a signed integer that overflows on line {causes[0].line}"
    return [remark], "compute the index in long or size_t, starting with its first product"


def _chosen_group(launch: Launch, object: MemoryObject) -> tuple[list[str], str] | None:
    """Return the details and the fix if local memory is too small for the driver's groups."""
    if launch.left_to_driver is None or object.space != "local":
        return None
    remark = f"the launch names no local size, and the driver chose {shown(launch.local_size)}"
    return [remark], "pass a local size that fits the array, or keep the index inside it"


def _swapped_axes(
    code_for: CodeFor, launch: Launch, object: MemoryObject
) -> tuple[list[str], str] | None:
    """Return the details and the fix if the launch, transposed, covers more and stays inside."""
    sizes = launch.global_size
    if sizes == sizes[::-1] or object.space != "global":
        return None
    given = dataclasses.replace(launch, track_unspecified=False)
    swapped = dataclasses.replace(
        given,
        global_size=sizes[::-1],
        local_size=launch.local_size[::-1],
        offset=launch.offset[::-1],
    )
    covered = []
    for each in (swapped, given):
        code = code_for(each)
        outcome = Run(code, dataclasses.replace(detached(each, code), footprints=True)).execute()
        if each is swapped and any(x.kind == "out-of-bounds" for x in outcome.findings):
            return None
        footprint = outcome.footprints[object.position]
        covered.append(np.mean(footprint.read | footprint.written))
    if covered[0] <= covered[1]:
        return None
    remark = f"the global size is {sizes}; with {sizes[::-1]}, every access is inside"
    fix = "swap the axes: get_global_id(0) usually runs along a row, which is NumPy's last axis"
    return [remark], fix
