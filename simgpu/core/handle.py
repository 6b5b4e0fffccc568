"""The base of the public classes that stand for an internal record."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Generic, TypeVar

R = TypeVar("R")


class PublicHandle(Generic[R]):
    """A user's object, which has only the public API. The state is in its record."""

    __slots__ = ("_record",)

    def __init__(self, record: R) -> None:
        self._record = record


if TYPE_CHECKING:

    def record_of(handle: PublicHandle[R]) -> R:
        """Return the record behind a user's object."""

else:
    record_of = operator.attrgetter("_record")
