"""A kernel's page, from an event and from a trace. The expected places are worked out by hand."""

import html
import re

import numpy as np
import pytest

import simgpu
from simgpu.core.tracing import launches

SOURCE = """
__kernel void gather(__global int *out, __global const int *in, int stride) {
    __local int tile[128];
    int i = get_global_id(0);
    tile[2 * i] = in[i * stride];  // </script><img src=x>
    int value = tile[2 * i];
    for (int turn = 0; turn < 2; turn++)
        value += 1000;
    out[i] = value;
}
__kernel void late(__global int *a, int turns, int bad) {
    for (int turn = 0; turn < turns; turn++)
        a[turn == bad] = turn;
}
"""
ROWS = "[...node.children].map((cell) => cell.textContent)"


def context(backend="sim", **options):
    options = {"counters": True, "record": True, "on_finding": "collect"} | options
    return simgpu.Context(backend, **options)


def gather(ctx, stride=4):
    data = ctx.array(np.arange(256, dtype=np.int32))
    out = ctx.empty(128, np.int32)[::2]  # it is packed, so the event is of a later command
    return ctx.program(SOURCE).gather(out, data, stride, global_size=64, local_size=64)


@pytest.fixture
def cell(show, tmp_path):
    """Opens what a notebook shows for a value."""

    def cell(value, **options):
        framed = re.search(r'srcdoc="([^"]*)"', value._repr_html_())[1]
        (tmp_path / "cell.html").write_text(html.unescape(framed), "utf-8")
        return show(tmp_path / "cell.html", **options)

    return cell


def line(page):
    return page.each("[aria-selected=true] .text")[0]


def variables(page):
    return {name: value for _, name, value in page.each(".variables tr", ROWS)}


def test_a_warp_is_drawn_in_its_sectors_and_banks(cell):
    with context() as ctx:
        page = cell(gather(ctx))
    assert line(page).startswith("tile[2 * i] = in[") and page.each("img") == []
    assert page.each("[aria-selected=true] .wasteful") == ["16.0", "2.0"]
    cells = "[...node.querySelectorAll('.lane')].map((lane) => lane.textContent)"
    assert page.each(".sector", cells) == [
        [str(2 * n), "", "", "", str(2 * n + 1), "", "", ""] for n in range(16)
    ]
    assert page.each(".bank", cells)[:3] == [["0", "16"], [""], ["1", "17"]]
    assert page.each(".request tr", ROWS)[1 + 5] == ["5", "5", "20", "2"]
    page.press("ArrowUp")
    assert line(page).startswith("int i =") and page.each(".request") == []
    page.click("[data-row='7']")
    assert page.each("h3") == ["store to out: 4 sectors"] and page.each(".advice") == []


def test_a_work_item_steps_forward_and_back(cell):
    with context() as ctx:
        page = cell(gather(ctx).steps(37))
    for _ in range(20):
        if not line(page).startswith("tile[2 * i]"):
            page.press("ArrowRight")
    assert page.each(".effects code") == ["in[148] = 148", "tile[74] = 148"]
    page.press("End")
    assert line(page) == "out[i] = value;" and variables(page)["value"] == "2148"
    for _ in range(4):
        page.press("ArrowLeft")
    assert line(page) == "value += 1000;" and page.each(".changed th") == ["value"]
    assert variables(page)["value"] == "1148"


def test_a_finding_in_a_long_run_opens_at_its_step_unless_it_is_allowed(cell):
    with context() as ctx:
        late, one = ctx.program(SOURCE).late, ctx.zeros(1, np.int32)
        page = cell(late(one, 600, 300, global_size=1))
        assert page.each(".finding b") == ["out-of-bounds"] and variables(page)["turn"] == "300"
        page.press("ArrowRight")
        assert "steps that this page leaves out" in page.each(".effects")[0]
        ctx.allow("out-of-bounds")
        assert cell(late(one, 2, 1, global_size=1)).each(".finding") == []


def test_showing_an_event_hides_no_race():
    with context() as ctx, ctx.device.alloc(4) as memory:
        assert ctx.program(SOURCE).late(memory, 1, 9, global_size=1)._repr_html_()
        ctx.device.new_queue().fill(memory, np.int32(0))
    assert [finding.kind for finding in ctx.findings] == ["queue-race"]


def test_a_part_that_was_not_kept_says_how_to_get_it(cell, monkeypatch):
    with context(record=False) as ctx:
        page = cell(gather(ctx))
    page.click("#steps-tab")
    assert "record=True" in page.each(".stepping")[0] and page.box(".stepping")["height"]
    with context(counters=False) as ctx:
        page = cell(gather(ctx))
    page.click("#warp-tab")
    assert "counters=True" in page.each(".warp")[0] and page.box(".warp")["height"]
    monkeypatch.setenv("SIMGPU_RECORD_MIB", "1")
    with context() as ctx:
        large = ctx.array(np.zeros(1 << 20, np.int32))
        page = cell(ctx.program(SOURCE).late(large, 1, 9, global_size=1))
    assert "SIMGPU_RECORD_MIB" in page.each(".stepping")[0]


def test_only_a_simulated_launch_that_was_looked_into_has_a_page():
    with context() as ctx, ctx.device.alloc(4) as memory:
        assert ctx.device.queue.fill(memory, np.int32(0))._repr_html_() is None
    with context(counters=False, record=False) as plain, context("opencl") as real:
        assert gather(plain)._repr_html_() is None and gather(real)._repr_html_() is None
    with context("check") as both:
        assert "kernel gather" in gather(both)._repr_html_()


def test_the_source_stays_legible_on_a_phone(cell):
    with context() as ctx:
        page = cell(gather(ctx), size=(390, 844))
    assert page.box(".text")["width"] > 250
    assert page.value("document.documentElement.scrollWidth") <= 390


def test_a_trace_leads_to_the_first_launches_of_a_line_and_to_one_with_a_finding(show, monkeypatch):
    monkeypatch.setattr(launches, "_MOST_RECENT", 2)
    with context(trace=True) as ctx, ctx.device.alloc(4) as memory:
        late = ctx.program(SOURCE).late
        for number in range(1, 13):
            late(memory, number, 0 if number == 7 else -1, global_size=1).wait()
    for number, shown in {2: 2, 6: 4, 7: 7, 12: 7}.items():
        page = show(ctx, f"#step={2 * number - 1}")
        assert ("earlier launch" in page.each("#open-kernel")[0]) == (number != shown)
        page.press("k")
        page.press("End")
        assert variables(page)["turns"] == str(shown)
        assert bool(page.each("#kernel .finding")) == (shown == 7)
    page.click("#close-kernel")
    page.press("ArrowLeft")
    assert page.each("#position")[0].startswith("step 22 of")
