import re
import runpy

import numpy as np
import pytest

import simgpu
from tests.report.sample import traced


def current_line(page):
    (text,) = page.each("#source .now", "node.lastChild.textContent")
    return text.strip()


def rows(page):
    """Return the first cell of each row of each memory."""
    cells = page.each("figure", "[...node.querySelectorAll('i')].map((cell) => cell.className)")
    return ["".join(memory[::16]) for memory in cells]


def test_keys_and_buttons_step_through_lines_and_buffers(show):
    page = show(traced())
    assert current_line(page).startswith("image = ") and rows(page) == ["cccc", "ssss"]
    page.press("ArrowRight")
    assert current_line(page).startswith("image[:2].to(") and rows(page) == ["cccc", "ccss"]
    page.click("#next")
    assert current_line(page).startswith("twice(") and rows(page) == ["sscc", "ccss"]
    page.click("#next")
    assert "host reads" in page.each("#facts")[0] and rows(page) == ["cscc", "ccss"]
    page.click("#previous")
    page.press("ArrowLeft")
    assert page.each("#headline")[0].startswith("upload, 1,024 bytes, on queue “upload”")
    page.press("End")
    page.press("ArrowRight")
    assert page.each("#position") == ["step 10 of 10"] and page.each("h3") == ["memory"]
    page.press("Home")
    page.click("#timeline [data-step='2'] rect")
    assert page.each("#position") == ["step 3 of 10"]


@pytest.mark.parametrize("mode", ["#by-step", "#by-time"])
def test_the_timeline_has_queues_arrows_and_both_parties_to_a_race(show, mode):
    page = show(traced(), "#step=3")
    page.click(mode)
    assert page.each("#timeline .name") == ["host", "upload", "main"]
    assert len(page.each(".arrow")) == 5 and len(page.each(".arrow.now")) == 1
    assert page.each(".guilty", "node.querySelector('.mark') && node.dataset.step") == ["6", "7"]
    for line in ("upload.fill(", "twice(memory"):
        page.click("#next-finding")
        assert current_line(page).startswith(line)
        assert page.each(".finding.now b") == ["queue-race"]


def luminance(colour):
    channels = np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_are_legible_and_the_button_switches(show, scheme):
    page = show(traced(), scheme=scheme)

    def background():
        return luminance(page.each(".card", "getComputedStyle(node).backgroundColor")[0])

    assert (background() > 0.5) == (scheme == "light")
    for colour in page.each("h2, dt, .finding b, .link", "getComputedStyle(node).color"):
        darker, lighter = sorted((luminance(colour), background()))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5
    page.click("#theme")
    assert (background() > 0.5) != (scheme == "light")


def test_states_differ_by_more_than_colour(show):
    look = "((s) => s.backgroundImage + s.borderTopWidth)(getComputedStyle(node))"
    looks = show(traced()).each(".legend i", look)
    assert len({re.sub(r"rgba?\(.*?\)", "", one) for one in looks}) == len(looks) == 6


def test_names_and_source_stay_text(show, tmp_path):
    markup = "</script><!--<img src=x onerror=document.title=1>$data"
    script = tmp_path / "<b>bold.py"
    script.write_text(f"ctx.zeros(1).fill(1)  # {markup}\nctx.device.alloc(1)  # {markup}\n")
    profile = tmp_path / "profile.toml"
    profile.write_text(f'version = 1\n[[device]]\nname = "{markup}"\n')
    with simgpu.Context("sim", profile=profile, trace=True, on_finding="collect") as ctx:
        runpy.run_path(str(script), {"ctx": ctx})
    page = show(ctx)
    page.press("f")
    assert all(markup in page.each(part)[0] for part in ("#source", "#summary", ".finding"))
    assert "<b>bold.py" in page.each("#facts")[0]
    assert page.each("img") == [] and markup not in page.value("document.title")


def test_an_empty_trace_says_so(show):
    with simgpu.Context("sim", trace=True) as ctx:
        page = show(ctx)
    for control in ("#next", "#by-time", "#zoom-in"):
        page.click(control)
    assert page.each("#headline") == ["Nothing has happened yet."]


def test_a_narrow_window_needs_no_sideways_scrolling(show):
    page = show(traced(), size=(400, 800))
    assert page.value("document.documentElement.scrollWidth") <= 400


def test_ten_thousand_commands_draw_a_bounded_page(show):
    with simgpu.Context("sim", trace=True) as ctx, ctx.device.alloc(4) as memory:
        for _ in range(10_000):
            ctx.device.queue.fill(memory, np.int32(1))
    page = show(ctx, "#step=9000")
    for mode in ("#by-step", "#by-time"):
        page.click(mode)
        page.press("ArrowRight")
        assert page.value("document.querySelectorAll('*').length") < 1000
        left, right = page.each(".step.now", "node.getBoundingClientRect().x")[0], 1280
        assert 0 < left < right
    assert page.each("#position") == ["step 9002 of 10001"]
    for _ in range(10):
        page.press("-")
    assert 1000 < page.value("document.querySelectorAll('*').length") < 4000


def test_a_notebook_gets_the_page_in_a_frame(browser, tmp_path):
    trace = traced().trace
    trace.save(tmp_path / "trace.html")
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{trace._repr_html_()}", "utf-8")
    browser.open(tmp_path / "cell.html")
    assert browser.each("iframe", "node.srcdoc") == [(tmp_path / "trace.html").read_text("utf-8")]
