"""The trace page as a student and an engineer use it: where is the data, and what went wrong?"""

import contextlib
import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import simgpu
from examples import pipelines
from simgpu.core.tracing.native import assigned_name
from simgpu.errors import Site
from tests.report.sample import SOURCE

EXAMPLES = Path(__file__).parents[2] / "examples"
STEP = """__kernel void step(__global float *new, __global const float *old, float k) {
    new[get_global_id(0)] = k * old[get_global_id(0)];
}"""
CARD = """[node.querySelector("h3").textContent, Object.fromEntries(
    [...node.querySelectorAll("figure")].map((figure) => [
        figure.firstChild.textContent,
        [...figure.querySelectorAll(".plane")].flatMap((plane) => [...plane.querySelectorAll("i")])
            .map((cell) => cell.className).join("").replace(/(.)\\1+/g, "$1"),
    ]))]"""


def states(page):
    """Return, by name and place, the runs of cells: current, stale, never written or lost."""
    return dict(page.each(".buffer", CARD))


def facts(page):
    return dict(page.each("#facts dt", "[node.textContent, node.nextSibling.textContent]"))


def go(page, headline, line=""):
    """Step forward to the next step with these words in its headline and in its line."""
    for _ in range(100):
        page.press("ArrowRight")
        if headline in page.each("#headline")[0] and line in "".join(page.each("#source .now")):
            return
    raise AssertionError(f"there is no step {headline!r} at {line!r}")


def run(script, folder, *flags):
    command = [Path(sys.executable).with_name("simgpu"), "run", *flags]
    command += ["--trace", folder / "t.html", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ring")
    return folder, run(EXAMPLES / "peer_ring.py", folder).stdout


def test_a_lent_array_and_its_device_copy_part_only_on_a_discrete_device(show, tmp_path):
    run(EXAMPLES / "use_host.py", tmp_path)
    page = show(tmp_path / "t.html")
    assert states(page)["src #1"] == {"host": "c", "device 0": "s"}  # it is mapped for writing
    go(page, "kernel")
    assert states(page)["dst #1"] == {"host": "s", "device 0": "c"}
    go(page, "map r")
    assert states(page)["dst #1"] == {"host": "c", "device 0": "c"}
    page.press("f")
    assert page.each(".finding b") == ["unmapped-write"]
    assert states(page)["src #2"]["device 0"].startswith("s")
    assert states(page)["dst #2"] == {"host": "s", "device 0": "c"}
    page = show(tmp_path / "t-2.html")
    page.press("f")
    assert [*states(page).values()] == [{"host": "c", "device 0": "c"}] * 2


def test_each_memory_of_the_ring_is_shown_where_it_lives(show, ring):
    page = show(ring[0] / "t-2.html")
    go(page, "peer copy")
    assert facts(page)["from"] == "blocks[0] on device 0"
    assert facts(page)["to"] == "blocks[1] on device 1"
    assert states(page)["blocks[1]"] == {"device 1": "c"}
    assert states(page)["blocks[2]"] == {"device 2": "n"}


def test_each_page_of_a_program_names_its_context_and_links_to_the_others(show, ring):
    titles = set()
    page = show(ring[0] / "t.html")
    for number in (2, 3, 4, 5, 1):
        titles.add(page.value("document.title"))
        assert len(page.each("#siblings a")) == 4
        page.click(f"#siblings :nth-child({number})")
        page.until(f"document.querySelector('#siblings b')?.textContent.startsWith('{number}.')")
    assert len(titles) == 5
    assert any(t.startswith("peer_ring.py: context 5 of 5, islands, made at peer_") for t in titles)
    assert ring[1].startswith("peer-access")


def test_a_routed_copy_names_the_device_that_needs_the_data(show):
    with simgpu.Context("sim", profile="islands", trace=True) as ctx:
        data = ctx.empty(4)
        data.fill(1)
        ctx.program(SOURCE).twice(data, global_size=4, queue=ctx.devices[2].queue)
    page = show(ctx)
    go(page, "download")
    assert "stale on device 2; device 0 has it" in facts(page)["why"]


def test_what_runs_at_exit_has_no_line_of_the_launcher(show, tmp_path):
    (tmp_path / "open.py").write_text("import simgpu\nsimgpu.Context().zeros(4).fill(1)\n")
    run(tmp_path / "open.py", tmp_path)
    page = show(tmp_path / "t.html")
    page.press("End")
    assert facts(page)["line"] == "none: the program had ended" and page.each("#source") == [""]


def test_a_pyopencl_program_shows_its_copies_parting(show, tmp_path):
    run(Path(__file__).parents[1] / "compat" / "planted" / "use_host_ptr_unread.py", tmp_path)
    page = show(tmp_path / "t.html")
    assert page.each("#headline") == ["kernel twice, on queue “queue”"]
    assert facts(page)["a"] == "buf on device 0, read and written"
    assert states(page) == {"buf": {"host": "s", "device 0": "c"}}
    assert page.each(".finding b") == ["unread-result"] and "--counters" in facts(page)["inside"]


SVM = """import pyopencl as cl
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
data = cl.SVM(cl.csvm_empty(queue.context, 4, "f4"))
cl.enqueue_svm_memfill(queue, data, b"0000", byte_count=8).wait()
"""


def test_shared_virtual_memory_starts_never_written(show, tmp_path):
    (tmp_path / "svm.py").write_text(SVM)
    run(tmp_path / "svm.py", tmp_path, "--profile", "modern")
    page = show(tmp_path / "t.html")
    assert states(page) == {"data": {"host": "sn", "device 0": "cn"}}
    assert page.each(".buffer small")[0].startswith("16 bytes of shared virtual memory")


def test_a_native_program_has_its_lines_and_names_like_a_python_one(show, tmp_path):
    source = Path(__file__).with_name("native.c")
    subprocess.run(["cc", "-g", source, "-o", tmp_path / "app", "-lOpenCL"], check=True)
    run(tmp_path / "app", tmp_path, "--counters", "--watch", "twice:5")
    page = show(tmp_path / "t.html")
    assert page.each("#program") == ["app"]
    assert page.each("#timeline .name") == ["host", "upload", "compute"]
    go(page, "kernel", "clEnqueueNDRangeKernel(queue,")
    assert facts(page)["dst"].startswith("lent ") and facts(page)["src"].startswith("grid.cells ")
    assert re.fullmatch(r"native.c:\d+, called from native.c:\d+", facts(page)["line"])
    assert states(page)["lent"] == {"host": "s", "device 0": "c"}
    assert page.each(".finding b")[0] == "queue-race"
    page.press("k")
    assert page.each("#kernel option") == ["work-item 5"] and len(page.each(".sector")) == 8


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("cl_mem a =\n    clCreateBuffer(c, // b = (\n 0);", "a"),
        ("x = 1;\n\tcl_mem *s->a[2] = (cl_mem)make(c);", "s->a[2]"),
        ("\nfor (int i = 0; i < 2; i++) { blocks[i] = make(c); }", "blocks"),
        ("\ncl::Buffer a(context, 0, 4);", "a"),
        ("\nblocks.emplace_back(context, 0, 4);", "blocks"),
        ("\nlet mut a: Buffer<f32> = Buffer::create(&c)?;", "a"),
        ("\na = make(c); b = make(c);", None),
        ("\na = make(c), b = make(c);", None),
        ("\nerr = make(c, &a);", None),
        ("a = 0;\nuse(make(c));", None),
        ("\nif (x) f(); else make(c);", None),
    ],
)
def test_a_native_name_is_read_from_the_statement_or_left_out(text, name, tmp_path):
    (tmp_path / "app.c").write_text(text)
    assert assigned_name(Site(str(tmp_path / "app.c"), 2)) == name


def test_a_halo_copy_names_its_row_and_changes_the_picture(show):
    with simgpu.Context("sim", profile="quad", trace=True) as ctx:
        plate, band = ctx.empty((130, 128)), ctx.empty((34, 128))
        plate[:33].fill(1)
        plate[33:].fill(2, queue=ctx.devices[1].queue)
        ctx.program(STEP).step(simgpu.out(band), plate[:34], 0.5, global_size=band.size)
    page = show(ctx, "#step=4")
    before = len(page.each("figure:nth-child(2) i.c"))
    go(page, "peer copy")
    assert facts(page)["from"] == "plate[33, :] on device 1"
    assert facts(page)["to"] == "plate[33, :] on device 0"
    assert len(page.each("figure:nth-child(2) i.c")) == before + 16
    assert page.box(".plane .touch.w")["height"] < page.box(".plane")["height"] / 5
    go(page, "kernel")
    assert [facts(page)[role] for role in ("size", "new", "old", "k")] == [
        "4352 work-items",
        "band on device 0, written",
        "plate[0:34, :] on device 0, read",
        "0.5",
    ]


def test_a_packed_argument_is_shown_as_its_view(show):
    with simgpu.Context("sim", trace=True) as ctx:
        image = ctx.zeros((8, 8))
        ctx.program(STEP).step(simgpu.out(image[:4, 2]), image[4:, 5], 1, global_size=4)
    page = show(ctx)
    go(page, "copy")
    assert (facts(page)["from"], facts(page)["to"]) == (
        "image[4:8, 5] on device 0",
        "a packed copy",
    )
    go(page, "kernel")
    assert facts(page)["new"].startswith("image[0:4, 2]")


def test_of_thirty_buffers_the_touched_come_first_and_any_can_be_found(show):
    with simgpu.Context("sim", trace=True, on_finding="collect") as ctx:
        kept = []
        for _ in range(30):
            b = ctx.zeros(16)
            kept.append(b)
        ctx.program(SOURCE).twice(kept[20][:8], global_size=9)
    page = show(ctx)
    page.press("f")
    assert page.each(".buffer h3")[0] == page.each(".changed h3")[0] == "kept[20]"
    assert len(page.each(".buffer")) == 12
    page.click("#more")
    assert len(set(page.each(".buffer h3"))) == 30
    page.type("#search", "b #27")
    assert page.each(".buffer h3") == ["kept[26]"]


def test_names_follow_a_swap_and_a_given_name_stands(show):
    def made(ctx):
        return ctx.zeros(4)

    with simgpu.Context("sim", trace=True) as ctx:
        step = ctx.program(STEP).step
        old, new = made(ctx), ctx.zeros((2, 2)).reshape(4)
        other = ctx.zeros(4, name="weights")
        for _ in range(2):
            event = step(new, old, 2, global_size=4)
            old, new = new, old
        event = step(other, ctx.zeros(4), 2, global_size=4)
    page = show(ctx)
    origins = []
    for _ in range(2):
        go(page, "kernel")
        assert page.each(".changed h3") == ["new"] and facts(page)["old"].startswith("old ")
        origins += page.each(".changed small")
    assert "made as" not in origins[0] and "made as old" in origins[1]
    go(page, "kernel")
    assert (facts(page)["new"][:7], facts(page)["old"][:8]) == ("weights", "buffer 4") and event


def test_every_refused_or_bad_command_is_marked_and_a_refusal_changes_nothing(show):
    with simgpu.Context("sim", trace=True, on_finding="collect") as ctx:
        twice, data = ctx.program(SOURCE).twice, ctx.zeros(4)
        gone = ctx.device.alloc(16)
        gone.free()
        for _ in range(3):
            ctx.device.queue.fill(gone, np.float32(1))
            twice(data, global_size=5)
    page = show(ctx)
    assert len(page.each("#timeline .guilty")) == 6 and len(page.each("#timeline .bad")) == 3
    for _ in range(3):
        go(page, "fill", "gone")
        assert (
            facts(page)["refused"].startswith("use-after-free: ") and facts(page)["uses"] == "gone"
        )
        assert states(page)["gone"] == {"device 0": "n"} and "freed" in page.each(".absent")[0]
        go(page, "kernel")
        assert page.each(".finding b") == ["out-of-bounds"]


def test_a_failed_command_changes_nothing_and_lost_data_is_drawn_as_lost(show):
    with simgpu.Context("sim", trace=True) as ctx, ctx.device.alloc(4) as memory:
        ctx.device.alloc(4, name="freed").free()
        data = ctx.array(np.ones(4))
        _crowd = [ctx.empty(1) for _ in range(12)]
        result = ctx.empty(4)
        result.fill(1)
        ctx.device.queue.fill(memory, np.int32(1)).wait()
        for fault in ("copy", "device"):
            ctx.inject(fault)
            data.to(ctx.device)
            with pytest.raises(simgpu.BackendError):
                ctx.finish()
    page = show(ctx)
    for reason in ("an injected copy fault", "device 0 is lost"):
        go(page, "upload")
        assert reason in facts(page)["failed"]
        assert states(page)["data"] == {"host": "c", "device 0": "s"}
    go(page, "device 0 lost")
    assert states(page)["result"] == {"host": "l", "device 0": "l"}
    assert states(page)["memory"] == {"device 0": "l"}
    assert states(page)["data"]["host"] == "c" and "freed" not in states(page)


def with_three_findings():
    with simgpu.Context("sim", trace=True, on_finding="collect") as ctx:
        crowd = [ctx.zeros((64, 64)) for _ in range(12)]
        ctx.device.alloc(4)
        twice = ctx.program(SOURCE).twice
        with ctx.device.alloc(16) as a_memory_with_a_long_name:
            ctx.device.new_queue().fill(a_memory_with_a_long_name, np.float32(1), after=[])
            twice(a_memory_with_a_long_name, global_size=4, local_size=1, offset=0, after=[])
        twice(crowd[0], global_size=4097)
    return ctx


def on_screen(page, selector):
    box, (width, height) = page.box(selector), page.value("[innerWidth, innerHeight]")
    return (
        box["left"] >= 0 and box["right"] <= width and box["top"] >= 0 and box["bottom"] <= height
    )


def test_the_findings_button_brings_every_finding_on_screen(show):
    page, seen = show(with_three_findings(), size=(1024, 768)), []
    for _ in range(5):
        page.click("#next-finding")
        assert on_screen(page, ".finding")
        seen += page.each(".finding b")[:1]
    assert seen == ["queue-race", "queue-race", "out-of-bounds", "leak", "queue-race"]
    for number in range(3):
        page.click(f"[data-finding='{number}']")
        assert on_screen(page, ".finding")
        assert page.each(f"[data-finding='{number}']")[0].startswith(page.each(".finding h2")[0])


def test_the_address_opens_at_the_step_that_was_reached(show, tmp_path):
    page = show(with_three_findings())
    for _ in range(5):
        page.press("ArrowRight")
    page.until("location.hash === '#step=6'")
    page = show(tmp_path / "trace.html", page.value("location.hash"))
    assert page.each("#position")[0].startswith("step 6 of")


@pytest.mark.parametrize("size", [(1024, 768), (390, 844)])
def test_keys_alone_show_the_whole_line_and_the_whole_fix(show, size):
    page = show(with_three_findings(), size=size)
    while page.each(".finding b")[:1] != ["queue-race"]:
        page.press("f")
    fix = ".finding .line:nth-last-child(2)"
    assert page.each(fix)[0].endswith("with after=[event]") and on_screen(page, fix)
    assert page.each("#source .now")[0].endswith("after=[])")
    for _ in range(200):
        if on_screen(page, "#source .now"):
            break
        page.press("ArrowDown")
        page.value("new Promise(requestAnimationFrame)")
    assert on_screen(page, "#source .now")
    overflowing = "node.scrollWidth > node.clientWidth + 1"
    assert not any(page.each("html, .card, .line, #source > div", overflowing))


@pytest.fixture(scope="module")
def long_run():
    with simgpu.Context("sim", trace=True) as ctx:
        program = ctx.program(pipelines.SOURCE)
        for _, (pipeline, *values) in itertools.product(range(8), pipelines.PIPELINES):
            pipeline(ctx, program, *values)[0, 0].item()
    return ctx


def test_a_long_timeline_pans_by_wheel_and_by_drag(show, long_run):
    page = show(long_run)

    def first():
        return min(page.each("#timeline .step", "Number(node.dataset.step)"))

    page.wheel("#timeline", 2000)
    page.until("!document.querySelector('#timeline .now')")
    wheeled = first()
    page.drag("#timeline", 400)
    assert 0 < first() < wheeled and page.each("#position")[0].startswith("step 1 of")
    assert set(page.each(".later, .later text", "getComputedStyle(node).opacity")) == {"1"}
    page.press("ArrowRight")
    assert page.each("#timeline .step.now")


def test_time_labels_differ_at_any_zoom(show, long_run):
    page = show(long_run, "#step=1400")
    page.click("#by-time")
    for _ in range(5):
        labels = page.each("#drawing > text.middle")
        assert len(set(labels)) == len(labels) > 3
        for _ in range(4):
            page.press("+")


def test_a_page_grows_by_a_few_bytes_for_each_step(long_run, tmp_path):
    long_run.trace.save(tmp_path / "long.html")
    with contextlib.closing(simgpu.Context("sim", trace=True)) as ctx:
        program = ctx.program(pipelines.SOURCE)
        for pipeline, *values in pipelines.PIPELINES:
            pipeline(ctx, program, *values)[0, 0].item()
    ctx.trace.save(tmp_path / "short.html")
    long, short = ((tmp_path / name).stat().st_size for name in ("long.html", "short.html"))
    assert (long - short) / (7 * 3 * 2 * pipelines.STAGES) < 45
