import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simgpu
from simgpu.core.handle import record_of
from simgpu.region import whole
from simgpu.report.grid import Grid
from simgpu.report.page import _frames

spans = st.tuples(st.integers(0, 32), st.integers(0, 32)).map(lambda ends: slice(*sorted(ends)))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), spans, spans), min_size=1, max_size=8))
def test_the_last_frame_shows_what_a_mask_says(writes):
    on_host = np.full((32, 32), "n")
    with simgpu.Context("sim", trace=True) as ctx:
        buffer = ctx.empty(on_host.shape)
        for by_device, rows, columns in writes:
            on_host[rows, columns] = "s" if by_device else "c"
            if by_device:
                buffer[rows, columns].fill(1)
            else:
                buffer[rows, columns] = 1
    drawn = _frames(record_of(ctx.trace).recording(), ["host"])
    cells = on_host.reshape(16, 2, 16, 2).swapaxes(1, 2).reshape(256, 4)
    expected = "".join(cell[0] if len(set(cell)) == 1 else "m" for cell in cells)
    assert drawn["pictures"][drawn["frames"][0][-1][1][0]] == (1, 16, 16, expected)


@pytest.mark.parametrize(
    ("shape", "drawn"),
    [
        ((), (1, 1, 1)),
        ((5,), (1, 1, 5)),
        ((1, 1024, 1), (1, 1, 32)),
        ((100, 17), (1, 10, 16)),
        ((2, 8, 8), (2, 8, 8)),
        ((480, 640, 3), (3, 16, 16)),
    ],
)
def test_the_two_longest_axes_span_the_planes(shape, drawn):
    bounds = whole((*shape, 4))
    grid = Grid(bounds, ["host"], 16, 16)
    grid.paint([(bounds, ("host",))])
    (picture,) = grid.pictures()
    assert picture[:3] == drawn and re.fullmatch(f"c{{{np.prod(drawn)}}}", picture.codes)
