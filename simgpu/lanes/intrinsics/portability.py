"""Results and branches that may differ on another device. Only launches that ask track them."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.values import taint as marks
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import Tainted, mark, plain, taint_of

# How far a nudge moves a result, in units of the type's epsilon: the widest limit is 16 ULP.
_NUDGE = (8, 16)


def inexact(lanes: Lanes, value: Value) -> Value:
    """Mark a result that a device may round otherwise, and move it if the launch nudges."""
    run, number = lanes.run, plain(value)
    if number.dtype.kind != "f":
        return value
    if run.launch.nudge:
        shares = run.nudges.uniform(*_NUDGE, lanes.count) * run.nudges.choice((-1, 1), lanes.count)
        factors = 1 + np.sign(run.launch.nudge) * np.finfo(number.dtype).eps * shares
        moved = (number * factors).astype(number.dtype)
        value = mark(moved if lanes.count > 1 else moved[0], taint_of(value))
    return mark(value, np.uint32(marks.INEXACT))


def note_branch(regions: frozenset[int], lanes: Lanes, doubt: Value, condition: Value) -> Value:
    """Add the lanes in which `condition` is unspecified to the marks of `doubt`.

    A store that we skip may happen on the device, and we cannot know its address. So all of each
    region that the branch decides a store to becomes unspecified.
    """
    if type(condition) is not Tainted:
        return doubt
    open_ = marks.unspecified(condition.marks)
    if np.count_nonzero(open_):
        for number in regions & lanes.run.regions.keys():
            lanes.run.regions[number].distrust()
    return mark(doubt, open_)


def doubted(value: Value, doubt: Value) -> Value:
    return mark(value, taint_of(doubt))
