"""The virtual clock: how long commands take, and which engine they occupy."""

from __future__ import annotations

from typing import NamedTuple

from simgpu.backend.profile import Profile

_REMEMBERED = 64


class Engine:
    """Runs one command at a time."""

    def __init__(self) -> None:
        self._busy: list[tuple[float, float]] = []

    def gap(self, earliest: float, seconds: float) -> tuple[float, int]:
        """Return the first time from `earliest` on with room for `seconds`, and its place."""
        busy = self._busy
        index = len(busy)
        while index and busy[index - 1][1] > earliest:
            index -= 1
        for start, end in busy[index:]:
            if earliest + seconds <= start:
                break
            earliest, index = max(earliest, end), index + 1
        return earliest, index

    def occupy(self, start: float, index: int, seconds: float) -> None:
        busy = self._busy
        if index and busy[index - 1][1] == start:
            busy[index - 1] = (busy[index - 1][0], start + seconds)
        else:
            busy.insert(index, (start, start + seconds))
        if len(busy) > _REMEMBERED:  # the oldest gap is given up
            busy[:2] = [(busy[0][0], busy[1][1])]


class Cost(NamedTuple):
    engines: list[Engine]
    seconds: float

    def schedule(self, earliest: float) -> float:
        """Take the first free slot on one of the engines, and return when it starts."""
        gaps = [engine.gap(earliest, self.seconds) for engine in self.engines]
        chosen = gaps.index(min(gaps))
        self.engines[chosen].occupy(*gaps[chosen], self.seconds)
        return gaps[chosen][0]


class Costs:
    """Prices commands. Uploads, downloads and peer copies each keep to one copy engine."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._compute = [[Engine() for _ in range(s.compute_engines)] for s in profile.speeds]
        self._copy = [[Engine() for _ in range(s.copy_engines)] for s in profile.speeds]

    def kernel(self, device: int, work_items: int, nbytes: int) -> Cost:
        speeds = self._profile.speeds[device]
        seconds = max(work_items / speeds.work_item_rate, nbytes / speeds.memory_bandwidth)
        return Cost(self._compute[device], speeds.launch_latency + seconds)

    def copy(
        self, device: int, source: int | None, target: int | None, nbytes: int, pinned: bool
    ) -> Cost:
        """Price a copy on a queue of `device`; None is the host."""
        speeds = self._profile.speeds[device]
        if source is not None and source == target:
            return self.kernel(device, 0, 2 * nbytes)
        if source is not None and target is not None:
            direction = 2
            bandwidth = self._profile.links.get((source, target), speeds.pinned_bandwidth / 2)
        else:
            direction = 0 if source is None else 1
            pageable = (speeds.upload_bandwidth, speeds.download_bandwidth)[direction]
            bandwidth = speeds.pinned_bandwidth if pinned else pageable
        engines = self._copy[device]
        return Cost([engines[direction % len(engines)]], speeds.copy_latency + nbytes / bandwidth)
