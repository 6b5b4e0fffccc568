"""Compares what a command left on the two sides, keeps count, and brings them into step."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from simgpu.backend.operands import Bytes, Window, byte_span
from simgpu.check.compare import Difference, Reruns, Tolerance, Verdict, compare
from simgpu.check.device import RealDevice
from simgpu.check.elements import BYTES, Element
from simgpu.errors import Finding
from simgpu.lanes.block import UNSPECIFIED, UNWRITTEN
from simgpu.sim.ordering import Command

_FIXES = {
    "floats": "if that is rounding, launch inside `with ctx.tolerance(rtol=..., atol=...):`;"
    " else remove what the specification leaves open, such as signed overflow",
    "integers": "remove what the specification leaves open, such as signed overflow, or code"
    " under a compiler's own macros",
    "transfer": "your program is not at fault; run `simgpu conformance` on this device",
}


def around(window: Window) -> Window:
    """Return the flat window from the first byte of `window` to its last."""
    start, stop = byte_span(window.offset, window.shape, window.strides)
    return Window.flat(window.memory, start, stop - start)


def _open_bytes(window: Window) -> int:
    """Count the bytes that may legally differ."""
    return int(np.count_nonzero(np.broadcast_to(window.memory.read(window)[1], window.shape)))


class Comparator:
    """Only the one command that the simulator is running uses it."""

    def __init__(self, device: RealDevice) -> None:
        self.compared = self.not_compared = 0
        self.tolerance = Tolerance()
        """That of the running command."""
        self.divergence: Finding | None = None
        """The running command's first."""
        self._device = device

    def judge(
        self,
        command: Command,
        window: Window,
        name: str,
        element: Element = BYTES,
        reruns: Reruns = tuple,
    ) -> tuple[Window, Bytes]:
        """Compare a window, and its gaps, which neither side may have changed.

        Return what `adopt` takes.
        """
        flat = around(window)
        ours, flags = flat.memory.read(flat)
        theirs = self._device.read(command, flat)
        open_ = np.broadcast_to(np.not_equal(flags, 0), ours.size) if np.any(flags) else None
        verdict = compare(ours, theirs, open_, element, self.tolerance, reruns)
        if window.nbytes < flat.nbytes:  # the gaps are no part of the count
            verdict = verdict._replace(skipped=_open_bytes(window))
        self.record(command, name, window.nbytes, verdict)
        return flat, theirs

    def judge_array(self, command: Command, source: Window, ours: Bytes, theirs: Bytes) -> None:
        """Compare what reached the host from `source`. Even poison must, though it is no data."""
        verdict = compare(ours, theirs, None, BYTES, self.tolerance)
        self.record(command, "array", source.nbytes, verdict._replace(skipped=_open_bytes(source)))

    def record(self, command: Command, name: str, nbytes: int, verdict: Verdict) -> None:
        self.compared += nbytes - verdict.skipped
        self.not_compared += verdict.skipped
        if verdict.difference is not None and self.divergence is None:
            self.divergence = self._finding(command, name, verdict.difference)

    def skip(self, window: Window) -> None:
        """Let the simulator's bytes stand, since the device did not run the command."""
        self.not_compared += window.nbytes
        window.memory.twin.mirrors = None
        data, flags = window.memory.read(window)
        window.memory.write(window, data, flags & UNWRITTEN)

    @staticmethod
    def adopt(flat: Window, theirs: Bytes, changed: Callable[[Window], None]) -> None:
        """Go on from the device's values, so that a difference cannot build up."""
        ours, flags = flat.memory.read(flat)
        if not np.any(flags & UNSPECIFIED) and np.array_equal(ours, theirs):
            return
        if np.any(flags & UNWRITTEN):
            # Both sides began with the same poison. If the device was free to write where the
            # simulator did not, and a word of it is gone, it has done so.
            differs = np.flatnonzero((ours != theirs) & (flags & UNSPECIFIED != 0))
            word = differs - (differs + flat.offset) % 4
            unwritten = np.broadcast_to(flags & UNWRITTEN, ours.size).astype(np.uint8)
            unwritten[np.clip(word[:, None] + np.arange(4), 0, ours.size - 1)] = 0
            merged = np.where(unwritten, ours, theirs)
            if not np.array_equal(merged, theirs):
                flat.memory.twin.mirrors = None
            flat.memory.write(flat, merged, unwritten)
        else:
            flat.memory.write(flat, theirs, 0)
        changed(flat)

    def _finding(self, command: Command, name: str, difference: Difference) -> Finding:
        where, ours, theirs, count, is_float = difference
        label, site, kernel = command.label, command.site, command.kernel
        device = self._device.backend.devices[command.queue.device]
        unit, cause = ("value", "integers") if kernel else ("byte", "transfer")
        unit, cause = ("value", "floats") if is_float else (unit, cause)
        return Finding(
            "divergence",
            f"the simulator and the device disagree on {count} {unit}{'s' * (count > 1)}"
            f" of `{name}` after {label}",
            (
                f"first at   {name}{where}",
                f"simulator  {ours!s}",
                f"device     {theirs!s}   on {device.name}",
                f"enqueued at {site}   {site.text}",
            ),
            _FIXES[cause],
            site,
            kernel,
            commands=(command.serial,),
        )
