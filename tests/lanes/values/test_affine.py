"""Linear values must behave exactly as the arrays that they stand for."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from simgpu.lanes.values.affine import Affine, linear
from simgpu.lanes.values.geometry import Chunks, ChunkShape, Grid, Lanes
from simgpu.lanes.values.taint import plain

OPERATORS = ["add", "sub", "mul", "and_", "or_", "xor", "lt", "le", "gt", "ge", "eq", "ne"]
TRIPLES = st.tuples(*[st.integers(1, 3)] * 3)
STEPS = st.lists(st.integers(-40, 40), min_size=6, max_size=6)


def strides_of(shape, steps):
    return shape.strides([step * (n > 1) for step, n in zip(steps, shape.extents, strict=True)])


def by_definition(shape, steps):
    """Return the function's value in each lane, with lanes in the order of their global ids."""
    lx, ly, lz, gx, gy, gz = shape.extents
    ids = dict(zip((5, 2, 4, 1, 3, 0), np.indices((gz, lz, gy, ly, gx, lx)), strict=True))
    return sum(ids[axis].ravel() * step for axis, step in enumerate(steps))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(TRIPLES, TRIPLES, STEPS, STEPS, st.sampled_from(["i1", "i4", "u4", "u8"]), st.data())
def test_operators_agree_with_numpy(local, groups, first, second, code, data):
    shape, dtype = ChunkShape(local, groups), np.dtype(code)
    lanes = Lanes(None, np.arange(0, shape.count, 2))
    limits = np.iinfo(dtype)
    numbers = st.one_of(st.integers(0, 100), st.sampled_from([limits.min, limits.max]))
    scalar = dtype.type(data.draw(numbers))
    operands = [(scalar, scalar)]
    for steps in (first, second):
        base = data.draw(st.integers(0, 500))
        array = (base + by_definition(shape, steps))[::2].astype(dtype)
        value = linear(base, strides_of(shape, steps), dtype, lanes)
        operands.append((array if value is None else value, array))
    for name in OPERATORS:
        for left, left_array in operands:
            for right, right_array in operands:
                with np.errstate(all="ignore"):
                    ours = plain(getattr(operator, name)(left, right))
                    expected = getattr(operator, name)(left_array, right_array)
                assert ours.dtype == expected.dtype and np.all(ours == expected), name


@settings(max_examples=200, derandomize=True, deadline=None)
@given(TRIPLES, TRIPLES, STEPS)
def test_no_two_lanes_are_closer_than_the_gap(local, groups, steps):
    shape = ChunkShape(local, groups)
    distances = np.diff(np.sort(by_definition(shape, steps)))
    assert np.all(distances >= strides_of(shape, steps).gap)


def test_a_guard_that_every_lane_passes_is_one_bool():
    shape = ChunkShape((8, 1, 1), (4, 1, 1))
    ids = Affine(0, shape.lane, np.dtype("i4"), Lanes(None, np.arange(32), full=True))
    assert (ids + np.int32(1) <= np.int32(32)) is np.True_


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(1, 7)] * 3), st.integers(1, 60))
def test_chunks_cover_each_group_once(groups, most):
    chunks = list(Chunks(Grid(groups, (1, 1, 1), (0, 0, 0)), most, seed=most))
    seen = [chunk.work_item(lane).group for chunk in chunks for lane in range(chunk.shape.count)]
    assert sorted(seen) == list(np.ndindex(*groups))
    assert max(chunk.shape.count for chunk in chunks) <= most
