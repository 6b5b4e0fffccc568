import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from simgpu.region import RegionMap, contains, flat_range, hull, intersection, overlaps, whole

shapes = st.lists(st.integers(1, 6), min_size=1, max_size=4).map(tuple)


def boxes(shape):
    def axis(extent):
        ends = st.lists(st.integers(0, extent), min_size=2, max_size=2, unique=True)
        return ends.map(lambda pair: tuple(sorted(pair)))

    return st.tuples(*map(axis, shape))


def cut(box):
    return tuple(slice(*ends) for ends in box)


def coverage(shape, region):
    counts = np.zeros(shape, int)
    for box in region:
        counts[cut(box)] += 1
    return counts


@settings(max_examples=150)
@given(st.data(), shapes)
def test_a_region_map_agrees_with_an_array(data, shape):
    regions, model = RegionMap(shape, 0), np.zeros(shape, int)
    for box, bit, replace in data.draw(
        st.lists(st.tuples(boxes(shape), st.sampled_from([1, 2, 4]), st.booleans()), max_size=10)
    ):
        kept = 0 if replace else -1
        regions = regions.updated([box], lambda old, bit=bit, kept=kept: old & kept | bit)
        model[cut(box)] = model[cut(box)] & kept | bit
    asked = data.draw(boxes(shape))
    pieces = regions.within((asked,))
    assert (coverage(shape, [box for box, _ in pieces]) == coverage(shape, [asked])).all()
    assert all((model[cut(box)] == value).all() for box, value in pieces)
    assert regions.fragments == len(regions.within((whole(shape),)))
    assert (regions.fragments == 1) == (len(np.unique(model)) == 1)


@given(st.data(), shapes)
def test_box_operations_agree_with_masks(data, shape):
    a, b = data.draw(boxes(shape)), data.draw(boxes(shape))
    in_a, in_b = coverage(shape, [a]), coverage(shape, [b])
    assert overlaps(a, b) == (in_a & in_b).any()
    assert contains(a, b) == (in_a >= in_b).all()
    assert (coverage(shape, intersection((a,), (b,))) == in_a & in_b).all()
    assert hull([a, b]) == tuple((i.min(), i.max() + 1) for i in np.nonzero(in_a | in_b))


@given(st.data(), shapes)
def test_a_flat_range_is_exactly_its_positions(data, shape):
    size = int(np.prod(shape))
    start = data.draw(st.integers(0, size))
    stop = data.draw(st.integers(start, size))
    expected = (start <= np.arange(size)) & (np.arange(size) < stop)
    assert (coverage(shape, flat_range(shape, start, stop)).ravel() == expected).all()


def test_tiles_merge_back_into_one_box():
    regions = RegionMap((8, 8), 0)
    for row in (4, 0):
        for column in (0, 4):
            regions = regions.updated([((row, row + 4), (column, column + 4))], lambda _: 1)
    assert regions.within((whole((8, 8)),)) == [(((0, 8), (0, 8)), 1)]
