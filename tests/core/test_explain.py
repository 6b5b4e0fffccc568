import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simgpu


def half_on_device(ctx):
    buffer = ctx.empty((4, 6), np.int32)
    buffer[0] = 1
    buffer[1:3].fill(2)
    buffer[1, :2].numpy()
    return buffer


def test_the_words_and_the_map_say_where_each_region_is(sim):
    title, *rest = half_on_device(sim).explain().splitlines()
    assert re.fullmatch(r"Buffer \(4, 6\) int32 made at test_explain.py:\d+", title)
    assert rest == [
        "  current only on the host, 24 bytes: [0, :]",
        "  current on the host and device 0, 8 bytes: [1, 0:2]",
        "  current only on device 0, 40 bytes: [1, 2:6] [2, :]",
        "  never written, 24 bytes: [3, :]",
        "",
        "  host       device 0",
        "  ######     xxxxxx",
        "  ##xxxx     ######",
        "  xxxxxx     ######",
        "  ......     ......",
        "  # current   x stale   . never written",
        "",
        "A read on the host would move 40 bytes.",
        "A read on device 0 would move 24 bytes.",
    ]


def test_explaining_and_drawing_move_nothing(ctx):
    buffer = half_on_device(ctx)
    before = ctx.stats, buffer.explain()
    markup = buffer._repr_html_()
    assert (ctx.stats, buffer.explain()) == before
    host = re.search(r"<figcaption>host</figcaption>(.*?)</figure>", markup)[1]
    assert "".join(re.findall(r'<i class="(.)"', host)) == "c" * 8 + "s" * 10 + "n" * 6


slices = st.builds(slice, st.integers(0, 5), st.integers(0, 7), st.sampled_from([1, 1, 2]))
keys = st.tuples(slices, slices)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.booleans(), keys), max_size=5), keys, st.sampled_from(["zeros", "empty"])
)
def test_a_read_moves_what_was_announced(writes, key, maker):
    with simgpu.Context("sim") as ctx:
        buffer = getattr(ctx, maker)((6, 7))
        for on_device, written in writes:
            if on_device:
                buffer[written].fill(1)
            else:
                buffer[written] = 2
        view = buffer[key].T
        for where, place, counter in (
            ("the host", "host", "bytes_to_host"),
            ("device 0", ctx.device, "bytes_to_device"),
        ):
            promise = re.search(rf"on {where} would move (\d+)", view.explain())
            before = getattr(ctx.stats, counter)
            view.to(place)
            assert getattr(ctx.stats, counter) - before == (int(promise[1]) if promise else 0)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (10**6,), (1000, 1001, 3), (2,) * 12])
def test_the_description_stays_small_for_any_shape(shape):
    with simgpu.Context("sim", profile="quad") as ctx:
        buffer = ctx.zeros(shape, np.uint8)
        lines = buffer.explain().splitlines()
        assert len(lines) < 40 and max(map(len, lines)) <= 100
        assert len(buffer._repr_html_()) < 100_000


def test_many_fragments_are_summed_up(sim):
    buffer = sim.empty(200, np.int8)
    for index in range(0, 200, 2):
        buffer[index] = 1
    text = buffer.explain()
    assert "only on the host, 100 bytes: [0] [2] [4] and 97 more" in text and "+ mixed" in text


def test_a_view_names_its_parent_and_a_part_of_an_element(sim):
    buffer = sim.array(np.ones(4, np.complex64))
    buffer.imag.fill(0)
    text = buffer.imag.explain()
    assert "a view of the (4,) buffer" in text and "[...] (bytes 4-7 of each)" in text


def test_a_field_name_stays_text_in_html(sim):
    markup = sim.zeros(2, [("<script>", "f4")])._repr_html_()
    assert "<script>" not in markup and "&lt;script&gt;" in markup


def test_lost_data_and_a_closed_context_are_said(sim):
    buffer = sim.empty(4)
    buffer.fill(1)
    sim.finish()
    sim.inject("device")
    with pytest.raises(simgpu.BackendError):
        buffer.numpy()
    assert "lost with its device" in buffer.explain() and "would fail" in buffer.explain()
    sim.close()
    assert "context is closed" in buffer.explain()
