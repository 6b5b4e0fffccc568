"""What all OpenCL objects have: a reference count, and answers to queries."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, ClassVar, Self

from simgpu.driver.constants import Group
from simgpu.driver.machine import Machine
from simgpu.driver.queries import Answers, answer
from simgpu.errors import Site, caller_site

_counts = threading.RLock()


class Object:
    """It starts with one reference, which is its maker's."""

    noun: ClassVar[str]
    invalid: ClassVar[str]
    """The code for a handle that is not one of these."""
    queries: ClassVar[Group]
    address = 0
    """Its handle in C, once it has been asked for."""

    def answers(self) -> Answers:
        raise NotImplementedError

    def info(self, query: int) -> Any:
        return answer(self.queries, query, self.answers())

    def retain(self) -> Self:
        return self

    def release(self) -> bool:
        """Drop one of the program's references. Say whether it had any."""
        return True


class Counted(Object):
    """It is deleted when the program has no reference to it, and no other object holds it."""

    def __init__(self, machine: Machine, parent: Counted | None = None) -> None:
        self.machine = machine
        self.site = caller_site()
        self.references = 1
        self.released_at: Site | None = None
        """Where the program dropped its last reference."""
        self.deleted = False
        self.on_delete: list[Callable[[Any], object]] = []
        """These are called with the object, the last one first."""
        self._holders = 0
        self._parent = parent and parent.hold()

    def retain(self) -> Self:
        with _counts:
            self.references += 1
        return self

    def release(self) -> bool:
        site = caller_site()
        with _counts:
            if not self.references:
                return False
            self.references -= 1
            if not self.references:
                self.released_at = site
        self._delete_if_unused()
        return True

    def hold(self) -> Self:
        with _counts:
            self._holders += 1
        return self

    def let_go(self) -> None:
        with _counts:
            self._holders -= 1
        self._delete_if_unused()

    def _delete_if_unused(self) -> None:
        with _counts:
            if self.references or self._holders or self.deleted:
                return
            self.deleted = True
        self._delete()
        while self.on_delete:
            self.on_delete.pop()(self)
        if self._parent is not None:
            self._parent.let_go()

    def _delete(self) -> None:
        """Give back what the object owns."""
