"""The counters behind `ctx.stats`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING


@dataclass(frozen=True)
class Stats:
    """A snapshot of a context's counters, which count commands as they are enqueued."""

    bytes_to_device: int = 0
    bytes_to_host: int = 0
    bytes_between_devices: int = 0
    bytes_packed: int = 0
    launches: int = 0
    allocations: int = 0
    frees: int = 0
    pool_hits: int = 0
    live_bytes: int = 0
    cached_bytes: int = 0
    peak_bytes: int = 0
    bytes_compared: int = 0
    bytes_not_compared: int = 0

    def __sub__(self, earlier: Stats) -> Stats:
        """Return how each counter has changed since an earlier snapshot."""
        if not isinstance(earlier, Stats):
            return NotImplemented
        return Stats(*(getattr(self, name) - getattr(earlier, name) for name in _NAMES))


_NAMES = tuple(field.name for field in dataclasses.fields(Stats))


class Counters:
    """The fields of `Stats`, to be changed under the context's lock."""

    __slots__ = _NAMES

    def __init__(self) -> None:
        for name in _NAMES:
            setattr(self, name, 0)

    def snapshot(self) -> Stats:
        return Stats(*(getattr(self, name) for name in _NAMES))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> int: ...
        def __setattr__(self, name: str, value: int) -> None: ...
