"""Compares what a command left on the two sides, keeps count, and brings them into step."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from simgpu.backend.operands import Bytes, Window, byte_span
from simgpu.check.compare import Difference, Reruns, Tolerance, Verdict, compare
from simgpu.check.device import RealDevice
from simgpu.check.elements import BYTES, Element
from simgpu.errors import Finding
from simgpu.lanes.allocation import UNSPECIFIED, UNWRITTEN
from simgpu.sim.memory import SimMemory
from simgpu.sim.ordering import Command

_FIXES = {
    "floats": "if that is rounding, launch inside `with ctx.tolerance(rtol=..., atol=...):`;"
    ' else look for signed overflow with Context(checks="overflow")',
    "integers": 'look for signed overflow with Context(checks="overflow"), and for code under a'
    " compiler's own macros",
    "transfer": "your program is not at fault; run `simgpu conformance` on this device",
}
# The device's values settle what was unspecified, but not what was never written or is padding.
_LASTING = 0xFF ^ UNSPECIFIED


def around(window: Window) -> Window:
    """Return the flat window from the first byte of `window` to its last."""
    start, stop = byte_span(window.offset, window.shape, window.strides)
    return Window.flat(window.memory, start, stop - start)


def _open_bytes(window: Window) -> int:
    """Count the bytes that may legally differ."""
    return int(np.count_nonzero(np.broadcast_to(window.memory.read(window)[1], window.shape)))


class Comparator:
    """The counts of one context. Only the command that the simulator is running changes them."""

    def __init__(self, device: RealDevice, report: Callable[[Finding, Command], None]) -> None:
        self.compared = self.not_compared = 0
        self.device = device
        self.report = report


class Judgement:
    """The comparison of what one command left on the two sides."""

    def __init__(self, comparator: Comparator, tolerance: Tolerance, command: Command) -> None:
        self.command = command
        self.tolerance = tolerance
        self.results: list[tuple[Window, Bytes]] = []
        """Flat windows and the device's bytes in them, from which both sides are to go on."""
        self.apart: set[SimMemory] = set()
        """The memories whose twins are left with other bytes."""
        self._comparator = comparator
        self._device = comparator.device
        self._diverged = False

    def compare(
        self, window: Window, name: str, element: Element = BYTES, reruns: Reruns = tuple
    ) -> None:
        """Compare a window, and its gaps, which neither side may have changed."""
        flat = around(window)
        ours, flags = flat.memory.read(flat)
        theirs = self._device.read(self.command, flat)
        open_ = np.broadcast_to(np.not_equal(flags, 0), ours.size) if np.any(flags) else None
        verdict = compare(ours, theirs, open_, element, self.tolerance, reruns)
        if window.nbytes < flat.nbytes:  # the gaps are no part of the count
            verdict = verdict._replace(skipped=_open_bytes(window))
        self.record(name, window.nbytes, verdict)
        self.results.append((flat, theirs))

    def compare_array(self, source: Window, ours: Bytes, theirs: Bytes) -> None:
        """Compare what reached the host from `source`. Even poison must, though it is no data."""
        verdict = compare(ours, theirs, None, BYTES, self.tolerance)
        self.record("array", source.nbytes, verdict._replace(skipped=_open_bytes(source)))

    def record(self, name: str, nbytes: int, verdict: Verdict) -> None:
        self._comparator.compared += nbytes - verdict.skipped
        self._comparator.not_compared += verdict.skipped
        if verdict.difference is not None and not self._diverged:
            self._diverged = True
            self._comparator.report(self._finding(name, verdict.difference), self.command)

    def skip(self, window: Window) -> None:
        """Let the simulator's bytes stand, since the device did not run the command."""
        self._comparator.not_compared += window.nbytes
        self.apart.add(window.memory)
        data, flags = window.memory.read(window)
        window.memory.write(window, data, flags & _LASTING)

    def conclude(self) -> set[SimMemory]:
        """Adopt the device's results, and return the memories that differ from their twins."""
        for flat, theirs in self.results:
            self._adopt(flat, theirs)
        return self.apart

    def _adopt(self, flat: Window, theirs: Bytes) -> None:
        """Go on from the device's values, so that a difference cannot build up."""
        ours, flags = flat.memory.read(flat)
        if not np.any(flags & UNSPECIFIED) and np.array_equal(ours, theirs):
            return
        if np.any(flags & UNWRITTEN):
            # Both sides began with the same poison. If the device was free to write where the
            # simulator did not, and a word of it is gone, it has done so.
            differs = np.flatnonzero((ours != theirs) & (flags & UNSPECIFIED != 0))
            word = differs - (differs + flat.offset) % 4
            lasting = np.broadcast_to(flags & _LASTING, ours.size).astype(np.uint8)
            lasting[np.clip(word[:, None] + np.arange(4), 0, ours.size - 1)] = 0
            merged = np.where(lasting & UNWRITTEN, ours, theirs)
            if not np.array_equal(merged, theirs):
                self.apart.add(flat.memory)
            flat.memory.write(flat, merged, lasting)
        else:
            flat.memory.write(flat, theirs, flags & _LASTING)

    def _finding(self, name: str, difference: Difference) -> Finding:
        command = self.command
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
