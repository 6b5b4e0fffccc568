"""Records what a context does, for `ctx.trace`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from simgpu.core.commands import CommandQueue, Commands, Event
from simgpu.errors import caller_site

if TYPE_CHECKING:
    from simgpu.core.storage import Storage


class Recorder:
    """Hears of every command, wait and change of validity, on the thread that caused it."""

    def __init__(self, commands: Commands) -> None:
        self.commands = commands
        self.steps: list[tuple[Any, ...]] = []

    def command(
        self, event: Event, after: Sequence[Event], kind: str, label: str, nbytes: int, why: str
    ) -> None:
        self.steps.append((kind, caller_site(), event, tuple(after), label, nbytes, why))

    def waited(self, events: Sequence[Event], why: str) -> None:
        self.steps.append(("wait", caller_site(), tuple(events), why))

    def finished(self, queue: CommandQueue) -> None:
        self.steps.append(("finish", caller_site(), queue))

    def changed(self, storage: Storage) -> None:
        """`storage` is new, or its validity is."""
        self.steps.append(("validity", caller_site(), storage.site, storage.validity))


class Trace:
    """What a context did."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
