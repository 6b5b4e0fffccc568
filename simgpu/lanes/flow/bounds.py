"""Telling from samples of a loop's comparisons whether a counter runs toward a fixed bound.

Such a loop ends, however long it takes. The samples are values that the loop really had, so the
counter may be an integer, a float or a pointer, in a register or in memory, with any step.
"""

from __future__ import annotations

import numpy as np

from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Lanes

# No device would finish this many turns of one work-item in an hour.
_HOPELESS = 2.0**42
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def _exact(value: Value, count: int) -> Value:
    """Return numbers on which arithmetic does not wrap."""
    number = np.broadcast_to(taints.plain(value), count)
    return number.astype(np.float64 if number.dtype.kind == "f" else object)


def _reaches(symbol: str, counter: Value, bound: Value, moved: Value, turns: int) -> Value:
    """Say where `counter <symbol> bound` will change, if the counter goes on as it has `moved`."""
    now, bound = _exact(counter, len(moved)), _exact(bound, len(moved))
    up, pace, gap = moved > 0, np.where(moved == 0, 1, abs(moved)), abs(bound - now)
    soon = (moved != 0) & np.where(up, now <= bound, now >= bound)
    soon &= gap * turns < pace * _HOPELESS
    dtype = taints.plain(counter).dtype
    if dtype.kind == "f":
        return soon
    step = np.where(pace % turns == 0, pace // turns, 1)  # an uneven pace may take any step
    if symbol in ("==", "!="):
        return soon & (gap % step == 0)
    # A counter that would wrap around before it passes the bound never passes it.
    beyond = np.where(up, symbol in ("<=", ">"), symbol in ("<", ">="))
    travel = -(-(gap + beyond) // step) * step
    limits = np.iinfo(dtype)
    return soon & np.where(up, now + travel <= limits.max, now - travel >= limits.min)


class Approach:
    """Follows one run of a loop from sample to sample."""

    def __init__(self, comparisons: tuple[str, ...]) -> None:
        self._comparisons = comparisons
        self._lanes: Lanes | None = None
        self._turn = 0
        self._operands: list[Value] = []
        self._closest: list[Value] = []
        """For each comparison, this is the least distance between its operands so far."""

    def advances(self, lanes: Lanes, operands: Values, turn: int) -> bool:
        """Take a sample, and say whether every lane has a counter that nears its bound.

        `operands` has the left and the right side of each comparison in turn. The lanes are those
        of the last sample, or fewer.
        """
        now = [_exact(operand, lanes.count) for operand in operands]
        gaps = [abs(left - right) for left, right in zip(now[::2], now[1::2], strict=True)]
        advancing = np.zeros(lanes.count, np.bool_)
        if self._lanes is not None:
            kept = self._lanes.positions(lanes.ids)
            moves = [new - old[kept] for new, old in zip(now, self._operands, strict=True)]
            for number, symbol in enumerate(self._comparisons):
                pair, closest = slice(2 * number, 2 * number + 2), self._closest[number][kept]
                nears = _nears(symbol, operands[pair], moves[pair], turn - self._turn)
                advancing |= nears & (gaps[number] < closest)
                gaps[number] = np.minimum(gaps[number], closest)
        self._lanes, self._turn, self._operands, self._closest = lanes, turn, now, gaps
        return bool(advancing.all())


def _nears(symbol: str, sides: Values, moves: Values, turns: int) -> Value:
    """Say where one side of a comparison has stood still, and the other will pass it."""
    (left, right), (left_moved, right_moved) = sides, moves
    sound = taints.worst(map(taints.taint_of, sides)) < taints.PADDING
    rising = (right_moved == 0) & _reaches(symbol, left, right, left_moved, turns)
    falling = (left_moved == 0) & _reaches(_MIRRORED[symbol], right, left, right_moved, turns)
    return sound & (rising | falling)
