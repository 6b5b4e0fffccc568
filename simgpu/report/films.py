"""Turns the history of each buffer and memory into a *film*: one frame for each change.

A frame has a picture for the host and for each device. Buffers with equal histories, as in a
pipeline, share one film, so a page grows with what differs.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from simgpu.region import Box, RegionMap, Shape, hull, whole
from simgpu.report.grid import Grid, Picture
from simgpu.report.memories import first_state, memory_changes
from simgpu.report.records import HOST, Change, MemoryRecord, Places, Recording, Ref, device_name

_CELLS = 16
_Frame = tuple[tuple[Box, Places], ...]


class Film(NamedTuple):
    places: tuple[str, ...]
    axes: Shape
    """The axes of a box that run along the planes, the rows and the columns; or the last ones."""
    edges: list[tuple[int, ...]]
    """For each of those axes, where its cells start, and where the last one stops."""
    frames: list[list[int]]
    """For each frame and place, a position in `Films.pictures`."""


class Films:
    """Every film of a recording. A memory's first frame shows it as it is allocated."""

    def __init__(self, recording: Recording) -> None:
        self.pictures: dict[Picture, int] = {}
        self.films: list[Film] = []
        self.changed: dict[int, list[Ref]] = {}
        """By step, those that get a new frame."""
        self._numbers: dict[tuple[Shape, tuple[str, ...], tuple[_Frame, ...]], int] = {}
        self._frames: dict[Ref, list[_Frame]] = {}
        for number, memory in enumerate(recording.memories):
            first = ((whole(memory.grid), first_state(memory)),) if memory.nbytes else ()
            self._frames[Ref(True, number)] = [first]
        explicit = memory_changes(recording)
        for index, step in enumerate(recording.steps):
            # What a failed command would have done never came about.
            self._note(index, False, step.changes if step.status != "failed" else ())
            self._note(index, True, explicit.get(index, ()))
        used = sorted({queue.device for queue in recording.queues}) or [0]
        self._managed_places = (HOST, *map(device_name, used))
        self._recording = recording

    def _note(self, index: int, explicit: bool, changes: Iterable[Change]) -> None:
        frames: dict[int, list[tuple[Box, Places]]] = {}
        for number, box, places in changes:
            frames.setdefault(number, []).append((box, places))
        for number, frame in frames.items():
            self._frames.setdefault(Ref(explicit, number), []).append(tuple(frame))
            self.changed.setdefault(index, []).append(Ref(explicit, number))

    def film_of(self, ref: Ref) -> int:
        """Return a position in `films`."""
        record, frames = self._recording.record(ref), tuple(self._frames.get(ref, ()))
        places = (
            _places(record, frames) if isinstance(record, MemoryRecord) else self._managed_places
        )
        key = (record.grid, places, frames)
        if key not in self._numbers:
            self._numbers[key] = len(self.films)
            self.films.append(self._drawn(*key))
        return self._numbers[key]

    def _drawn(self, shape: Shape, places: tuple[str, ...], frames: tuple[_Frame, ...]) -> Film:
        if 0 in shape:
            return Film(places, (), [], [])
        boxes = [box for frame in frames for box, _ in frame]
        grid = Grid(whole(shape), places, _CELLS, _CELLS, boxes)
        validity, numbers, drawn = RegionMap(shape, 0), dict[Places, int]({(): 0}), []
        for frame in frames:
            for box, state in frame:
                number = numbers.setdefault(state, len(numbers))
                validity = validity.updated((box,), lambda _, new=number: new)  # type: ignore[misc]
            # Only the cells that the frame touches are drawn anew.
            touched, known = grid.erase(hull(box for box, _ in frame)), list(numbers)
            grid.paint((box, known[n]) for box, n in validity.within((touched,)))
            drawn.append([self.pictures.setdefault(p, len(self.pictures)) for p in grid.pictures()])
        return Film(places, grid.shown, [grid.edges[axis] for axis in grid.shown], drawn)


def _places(memory: MemoryRecord, frames: tuple[_Frame, ...]) -> tuple[str, ...]:
    """A memory has a picture for the host only if the host ever has a copy of some of it."""
    if memory.kind == "host":
        return (HOST,)
    on_host = any(HOST in places for frame in frames for _, places in frame)
    return (HOST,) * (on_host or memory.has_own_array) + (device_name(memory.device),)
