"""Failures on request, and how far they spread."""

from __future__ import annotations

from collections.abc import Iterable

from simgpu.errors import BackendError
from simgpu.sim.ordering import Command, Failure, active


def _error(failure: Failure) -> BackendError:
    command = failure.command
    return BackendError(
        f"{command.label} failed, and so did the commands that waited for it: {failure.reason}\n"
        f"  enqueued at {command.site}   {command.site.text}"
    )


class Injector:
    def __init__(self) -> None:
        self.failures: list[Failure] = []
        """Those that are not forgiven yet."""
        self.lost: dict[int, Failure] = {}
        self._countdowns: dict[str, list[range]] = {}

    def inject(self, what: str, nth: int, times: int) -> None:
        self._countdowns.setdefault(what, []).append(range(nth, nth + times))

    def strikes(self, what: str) -> bool:
        """Count one more of `what`, and say whether it is to fail."""
        countdowns = self._countdowns.get(what)
        if not countdowns:
            return False
        hit = any(1 in turns for turns in countdowns)
        countdowns[:] = [range(t.start - 1, t.stop - 1) for t in countdowns if t.stop > 2]
        return hit

    def refuse_lost(self, devices: Iterable[int]) -> None:
        for device in devices:
            if device in self.lost and self.lost[device].forgiven:
                raise BackendError(f"device {device} is lost; use another device or a new context")

    def fail(self, command: Command, reason: str) -> Failure:
        failure = Failure(command, reason)
        self.failures.append(failure)
        command.causes |= {failure}
        return failure

    def judge(self, command: Command, what: str, devices: Iterable[int]) -> None:
        """Decide whether a new command, which needs `devices`, is going to fail."""
        if self.strikes(what):
            self.fail(command, f"an injected {what} fault")
        device = command.queue.device
        if self.strikes("device") and device not in self.lost:
            self.lost[device] = self.fail(command, f"device {device} is lost")
        if self.lost:
            command.causes |= {self.lost[index] for index in devices if index in self.lost}

    def raise_for(self, causes: Iterable[Failure]) -> None:
        """Raise if the commands of a wait failed for `causes`, or it covers a new failure."""
        due = active(causes) | {f for f in self.failures if f.command.known and not f.raised}
        for failure in due:
            failure.raised = True
        if due:
            raise _error(min(due, key=lambda failure: failure.command.number))

    def forgive(self) -> frozenset[int]:
        for failure in self.failures:
            failure.forgiven = failure.raised
        self.failures = [failure for failure in self.failures if not failure.forgiven]
        return frozenset(device for device, failure in self.lost.items() if failure.forgiven)
