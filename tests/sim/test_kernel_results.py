"""What the host gets from a kernel that left a hole in its result, or that was stopped."""

import io
import sys

import numpy as np
import pytest

import simgpu
from simgpu.lanes.exec import progress
from simgpu.testing import expect_finding

on_simulators = pytest.mark.parametrize("backend", ["sim", "check"])

HOLES = """kernel void holes(global int *out) {
    int i = get_global_id(0), first, second;
    if (i == 1) out[i] = first;
    else if (i == 3) out[i] = second;
    else out[i] = i;
}
kernel void mend(global int *out) { out[1] = out[3] = 0; }"""


@pytest.fixture
def collecting(backend):
    with simgpu.Context(backend, on_finding="collect") as ctx:
        yield ctx


def lines(ctx):
    assert {finding.kind for finding in ctx.findings} <= {"undefined-result"}
    return sorted(finding.line for finding in ctx.findings)


def copied_on_the_host(ctx, out):
    out.to("host")
    other = ctx.array(np.zeros(4, np.int32))
    other[...] = out
    return other.numpy()


def evicted_and_back(ctx, out):
    ctx.release_all()
    return out.to(ctx.device).copy().numpy()


@on_simulators
@pytest.mark.parametrize(
    ("read", "blamed"),
    [
        (lambda ctx, out: out.numpy(), [3, 4]),
        (lambda ctx, out: out[2:].numpy(), [4]),
        (lambda ctx, out: out[::-1].copy()[2].numpy(), [3]),
        (copied_on_the_host, [3, 4]),
        (evicted_and_back, [3, 4]),
        (lambda ctx, out: out[::2].numpy(), []),
        (lambda ctx, out: (out.to("host"), ctx.release_all()), []),
        (lambda ctx, out: (ctx.program(HOLES).mend(out, global_size=1), out.numpy()), []),
        (lambda ctx, out: (out.to("host"), out[1::2].fill(0), out.numpy()), []),
    ],
)
def test_a_never_written_number_is_a_finding_just_where_the_host_reads_it(collecting, read, blamed):
    out = collecting.zeros(4, np.int32)
    collecting.program(HOLES).holes(out, global_size=4).wait()
    assert not collecting.findings
    read(collecting, out)
    assert lines(collecting) == blamed


@on_simulators
@pytest.mark.parametrize("how", ["copy", "map"])
def test_the_explicit_level_reports_a_never_written_number_too(collecting, how):
    queue = collecting.device.queue
    with collecting.device.alloc(16) as memory:
        collecting.program(HOLES).holes(memory, global_size=2)
        if how == "copy":
            queue.copy(np.empty(4, np.int32), memory).wait()
        else:
            with queue.map(memory, "r"):
                pass
    assert lines(collecting) == [3]


def test_the_warning_names_the_launch_and_the_read(sim):
    out = sim.zeros(4, np.int32)
    sim.program(HOLES).holes(out, global_size=2)
    with pytest.warns(simgpu.HazardWarning, match=r"(?s)`first`.*\.holes\(.*host at .*out\.numpy"):
        out.numpy()
    with pytest.warns(simgpu.HazardWarning, match="reaches the host"), out.host("r"):
        pass


SPIN = """kernel void spin(global int *out, global int *other) {
    out[get_global_id(0)] = 1;
    while (other[0] == 7) {}
}"""


@on_simulators
def test_a_stopped_kernel_hands_over_nothing_even_if_its_finding_is_allowed(ctx):
    ctx.allow("no-progress")
    out, other = ctx.zeros(4, np.int32), ctx.full(1, 7, np.int32)
    event = ctx.program(SPIN).spin(out, other, global_size=4)
    for use in (event.wait, out.numpy, out.copy().numpy):
        with pytest.raises(simgpu.BackendError, match="was stopped: the loop on line 3"):
            use()
    assert other.numpy().tolist() == [7]
    out.fill(2)
    assert out.numpy().tolist() == [2] * 4


def test_a_stopped_kernel_raises_its_finding_first(sim):
    out = sim.zeros(4, np.int32)
    sim.program(SPIN).spin(out, sim.full(1, 7, np.int32), global_size=4)
    with pytest.raises(simgpu.HazardError, match="no-progress"):
        out.numpy()
    with pytest.raises(simgpu.BackendError, match="incomplete"):
        out.numpy()


def test_a_test_may_expect_the_finding_that_stops_a_kernel_whose_result_it_reads(sim):
    out, spin = sim.zeros(4, np.int32), sim.program(SPIN).spin
    with expect_finding(sim, "no-progress") as found:
        spin(out, sim.full(1, 7, np.int32), global_size=4).wait()
    assert found[0].line == 3
    with pytest.raises(AssertionError, match="found nothing"), expect_finding(sim, "no-progress"):
        out.numpy()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_launch_shows_its_progress_on_a_terminal_only(sim, monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    sim.elementwise("int *x", "x[i] = i")(sim.empty(1 << 16, np.int32)).wait()
    shown = stderr.getvalue()
    assert ("25.0% of its work-items" in shown and shown.endswith(" \r")) == is_terminal
    assert is_terminal or not shown
