"""What a build asks of the file system."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")


def _read(path: str) -> bytes:
    return Path(path).read_bytes()


class Files:
    """Asks each question once and keeps the answer, which later tells whether a build is stale."""

    def __init__(self) -> None:
        self._answers: dict[tuple[Callable[[str], Any], str], Any] = {}

    def exists(self, path: str) -> bool:
        return self._ask(os.path.isfile, path)

    def real_path(self, path: str) -> str:
        return self._ask(os.path.realpath, path)

    def size(self, path: str) -> int:
        return self._ask(os.path.getsize, path)

    def read(self, path: str) -> bytes:
        return self._ask(_read, path)

    @property
    def nbytes(self) -> int:
        """The size of all that was read."""
        return sum(len(answer) for answer in self._answers.values() if isinstance(answer, bytes))

    def unchanged(self) -> bool:
        """Say whether every answer would be the same now. A file's time proves nothing."""
        try:
            return all(ask(path) == answer for (ask, path), answer in self._answers.items())
        except OSError:
            return False

    def _ask(self, question: Callable[[str], _T], path: str) -> _T:
        if (question, path) not in self._answers:
            self._answers[question, path] = question(path)
        answer: _T = self._answers[question, path]
        return answer
