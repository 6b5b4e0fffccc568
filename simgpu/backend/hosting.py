"""What a simulated OpenCL driver needs of a backend, beyond the commands of the contract."""

from __future__ import annotations

from typing import Protocol

from simgpu.backend.operands import Bytes, Handle
from simgpu.errors import Site


class Hosting(Protocol):
    """Optional, with `Audit`, `Faults` and `UserEvents`."""

    @property
    def checks(self) -> frozenset[str]:
        """The optional checks that the user has asked for."""

    def initialize(self, memory: Handle, data: Bytes) -> None:
        """Give new memory its contents, with no command."""

    def mark_as_svm(self, memory: Handle) -> None:
        """Say that memory from `use_host` is shared virtual memory, and no array of the program."""

    def precedes(self, first: Handle, second: Handle) -> bool:
        """Say whether one command is surely over before another starts."""

    def site_of(self, event: Handle) -> Site: ...

    def run_pending(self) -> None:
        """Run all that can run. Unlike a wait, that orders nothing."""

    def is_running(self) -> bool:
        """Say whether some thread is running a command just now."""

    def has_run(self, event: Handle) -> bool:
        """Say whether a wait for a command would return at once."""

    def expect_native_threads(self) -> None:
        """Threads that Python does not know of may complete user events."""

    def forsake_foreign(self) -> None:
        """Touch no foreign memory from now on, since the program may have freed it."""
