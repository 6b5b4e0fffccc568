import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simgpu
from simgpu.core.handle import record_of
from simgpu.region import whole
from simgpu.report.films import Films
from simgpu.report.grid import Grid
from simgpu.report.records import Ref

spans = st.tuples(st.integers(0, 32), st.integers(0, 32)).map(lambda ends: slice(*sorted(ends)))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), spans, spans), min_size=1, max_size=20))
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
    films = Films(record_of(ctx.trace).recording())
    film = films.films[films.film_of(Ref(False, 0))]
    rows, columns = ([slice(*ends) for ends in itertools.pairwise(axis)] for axis in film.edges)
    cells = [set(on_host[row, column].flat) for row in rows for column in columns]
    expected = "".join(cell.pop() if len(cell) == 1 else "m" for cell in cells)
    assert list(films.pictures)[film.frames[-1][0]] == (1, len(rows), len(columns), expected)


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
