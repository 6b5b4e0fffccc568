"""Gives every step a place in time, and a track on which it overlaps no other."""

from __future__ import annotations

import heapq
from typing import NamedTuple

from simgpu.report.records import Recording


class Slot(NamedTuple):
    """Times are microseconds since the first command began."""

    start: float
    duration: float
    track: int
    """Counted from 0 within the step's queue."""


def slots(recording: Recording) -> list[Slot]:
    """Place the steps. One that was not timed is an instant, as early as it can have been.

    The host has no clock in common with a device, so it is seen to advance only by waiting.
    """
    steps = recording.steps
    origin = min((step.times[0] for step in steps if step.times), default=0.0)
    spans: list[tuple[float, float]] = []
    latest: dict[int | None, float] = {None: 0.0}
    for step in steps:
        if step.times is not None:
            start, end = (round((time - origin) * 1e6, 3) for time in step.times)
        else:
            in_order = step.queue is not None and recording.queues[step.queue].in_order
            before = latest.get(step.queue, 0.0) if in_order else 0.0
            start = end = max(latest[None], before, *(spans[n][1] for n in step.after))
        spans.append((start, max(start, end)))
        latest[step.queue] = max(latest.get(step.queue, 0.0), end)
    tracks = _tracks(recording, spans)
    return [
        Slot(start, round(end - start, 3), track)
        for (start, end), track in zip(spans, tracks, strict=True)
    ]


def _tracks(recording: Recording, spans: list[tuple[float, float]]) -> list[int]:
    tracks = [0] * len(spans)
    free_from: dict[int | None, list[tuple[float, int]]] = {}
    for index in sorted(range(len(spans)), key=spans.__getitem__):
        start, end = spans[index]
        heap = free_from.setdefault(recording.steps[index].queue, [])
        tracks[index] = heapq.heappop(heap)[1] if heap and heap[0][0] <= start else len(heap)
        heapq.heappush(heap, (end, tracks[index]))
    return tracks
