"""The latest builds, which a backend keeps so that building the same again is nearly free."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

_T = TypeVar("_T")

# A build takes a few hundred times the memory of its source. The latest stays, whatever its size.
_MOST_BUILDS, _MOST_CHARACTERS = 128, 1 << 20


class BuildCache(Generic[_T]):
    """Forgets what was used least recently. Threads may share it."""

    def __init__(self) -> None:
        self._builds: dict[Hashable, tuple[_T, int]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _T | None:
        with self._lock:
            if key not in self._builds:
                return None
            found = self._builds[key] = self._builds.pop(key)
            return found[0]

    def put(self, key: Hashable, build: _T, characters: int) -> None:
        """Keep a build, whose source has this many characters with all that it includes."""
        with self._lock:
            builds = self._builds
            builds.pop(key, None)
            room = _MOST_CHARACTERS - characters - sum(size for _, size in builds.values())
            while builds and (room < 0 or len(builds) >= _MOST_BUILDS):
                room += builds.pop(next(iter(builds)))[1]
            builds[key] = build, characters

    def clear(self) -> None:
        with self._lock:
            self._builds.clear()
