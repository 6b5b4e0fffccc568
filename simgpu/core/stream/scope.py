"""A `with` block that stays open until it is left."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import Generic, TypeVar

T = TypeVar("T")
Leave = Callable[[BaseException | None], None]


class Scope(Generic[T]):
    """`enter` returns the block's value, and what to call with the exception that ends it.

    A generator would not do: collecting one runs its `finally`, which would take locks and wait
    inside a finaliser, and would hide a map that the user never closed.
    """

    def __init__(self, enter: Callable[[], tuple[T, Leave]]) -> None:
        self._enter = enter
        self._open: list[Leave] = []

    def __enter__(self) -> T:
        value, leave = self._enter()
        self._open.append(leave)
        return value

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._open.pop()(error)
