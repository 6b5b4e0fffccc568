"""Branches that another device may take the other way. Only launches that ask track them."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.runtime import marks
from simgpu.lanes.runtime.affine import Value
from simgpu.lanes.runtime.geometry import Lanes
from simgpu.lanes.runtime.marks import Marked, mark, marks_of


def note_branch(regions: frozenset[int], lanes: Lanes, doubt: Value, condition: Value) -> Value:
    """Add the lanes in which `condition` is unspecified to the marks of `doubt`.

    A store that we skip may happen on the device, and we cannot know its address. So all of each
    region that the branch decides a store to becomes unspecified.
    """
    if type(condition) is not Marked:
        return doubt
    open_ = marks.unspecified(condition.marks)
    if np.count_nonzero(open_):
        for number in regions & lanes.run.regions.keys():
            lanes.run.regions[number].distrust()
    return mark(doubt, open_)


def doubted(value: Value, doubt: Value) -> Value:
    return mark(value, marks_of(doubt))
