"""Works out where the bytes of each explicit memory are current, from the commands on it.

The core keeps no such state for a `Memory`, since keeping it right is the user's job. Here the
*host's copy* is the array that was lent with `use_host`, the array of a map, or the host array
that the bytes were last copied to or from. A kernel counts as writing every argument that it may.
"""

from __future__ import annotations

from collections.abc import Iterator

from simgpu.region import Region, RegionMap, whole
from simgpu.report.records import (
    HOST,
    LOST,
    Change,
    MemoryRecord,
    Operand,
    Places,
    Recording,
    Step,
    device_name,
)

_ON_HOST, _ON_DEVICE, _LOST = 1, 2, 4
_BOTH = _ON_HOST | _ON_DEVICE


def _is_one_copy(memory: MemoryRecord) -> bool:
    return memory.kind == "host" or (memory.has_own_array and memory.unified)


def _after(memory: MemoryRecord, operand: Operand, step: Step, old: int) -> int:
    """Return where bytes are current once a command is over, given where they were."""
    if operand.role == "unmaps":
        return old if operand.mode == "r" else _BOTH
    if _is_one_copy(memory):
        return old if operand.mode == "r" else _BOTH
    if operand.role == "maps" and operand.mode != "r":
        return _ON_HOST
    # A lent array is the host's copy, so a copy to or from any other array leaves it as it is.
    crosses = step.label in ("upload", "download") and not memory.has_own_array
    if operand.mode != "r":
        return _BOTH if crosses else _ON_DEVICE
    return old | _ON_HOST if (crosses or operand.role == "maps") and old & _ON_DEVICE else old


def _places(memory: MemoryRecord, bits: int) -> Places:
    names = {_ON_HOST: HOST, _ON_DEVICE: device_name(memory.device), _LOST: LOST}
    return tuple(name for bit, name in names.items() if bits & bit)


class _Replay:
    def __init__(self, memories: tuple[MemoryRecord, ...]) -> None:
        self._memories = memories
        self._maps = [RegionMap(memory.grid, _first(memory)) for memory in memories]

    def states(self, number: int, region: Region) -> Iterator[Change]:
        for box, bits in self._maps[number].within(region):
            yield Change(number, box, _places(self._memories[number], bits))

    def command(self, step: Step, operand: Operand, number: int) -> Iterator[Change]:
        memory, before = self._memories[number], self._maps[number]
        self._maps[number] = before.updated(
            operand.region, lambda old: _after(memory, operand, step, old)
        )
        if self._maps[number] is not before:
            yield from self.states(number, operand.region)

    def stray_write(self, region: Region, number: int) -> Iterator[Change]:
        if not _is_one_copy(self._memories[number]):
            self._maps[number] = self._maps[number].updated(region, lambda _: _ON_HOST)
            yield from self.states(number, region)

    def loss(self, number: int) -> Iterator[Change]:
        if not _is_one_copy(memory := self._memories[number]):
            self._maps[number] = self._maps[number].updated(
                _all(memory), lambda old: old and (old & _ON_HOST) | _LOST
            )
            yield from self.states(number, _all(memory))


def _first(memory: MemoryRecord) -> int:
    return _BOTH if memory.filled or memory.kind == "use_host" else 0


def _all(memory: MemoryRecord) -> Region:
    return (whole(memory.grid),) if memory.nbytes else ()


def first_state(memory: MemoryRecord) -> Places:
    """Return where all of a memory is current as it is allocated."""
    return _places(memory, _first(memory))


def memory_changes(recording: Recording) -> dict[int, list[Change]]:
    """Return, by step, what changes. A change's `buffer` is a position in `memories`."""
    strays: dict[int, list[Operand]] = {}
    for occurrence in (each for all_ in recording.occurrences for each in all_):
        if occurrence.stray is not None:
            strays.setdefault(occurrence.steps[0], []).append(occurrence.stray)
    replay, result = _Replay(recording.memories), {}
    for index, step in enumerate(recording.steps if recording.memories else ()):
        changes: list[Change] = []
        for stray in strays.get(index, ()):
            assert stray.ref is not None
            changes += replay.stray_write(stray.region, stray.ref.number)
        for operand in step.operands if step.status != "failed" else ():
            if operand.ref is not None and operand.ref.explicit:
                changes += replay.command(step, operand, operand.ref.number)
        for number, memory in enumerate(recording.memories if step.lost else ()):
            is_freed = memory.dropped is not None and memory.dropped <= index
            if memory.device in step.lost and memory.created <= index and not is_freed:
                changes += replay.loss(number)
        if changes:
            result[index] = changes
    return result
