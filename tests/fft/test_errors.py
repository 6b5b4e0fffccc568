"""What an FFT refuses, and what the simulator finds in one."""

import sys

import numpy as np
import pytest

import simgpu


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("fft", {"n": 0}, "at least one point"),
        ("fft", {"n": -1}, "at least one point"),
        ("fft", {"n": 2.5}, "n must be an integer"),
        ("fft", {"axis": 2}, "no axis 2"),
        ("fft", {"axis": None}, "must be an integer"),
        ("fft", {"norm": "unit"}, "norm must be"),
        ("fft", {"out": np.zeros((4, 1), np.complex64)}, "out= must be a Buffer"),
        ("fft", {"queue": 0}, "queue= takes a queue"),
        ("fftn", {"s": (4,), "axes": (0, 1)}, "one length for each"),
        ("fftn", {"s": (4, 0)}, "at least one point along axis 1"),
        ("fftn", {"s": (4, 4, 4)}, "no axis -3"),
        ("fftn", {"s": (4, "4")}, "each entry of s must be an integer"),
        ("fft", {"n": 1 << 70}, "impossibly large"),
        ("rfft", {}, "takes real input"),
        ("irfft", {}, "give the length with n="),
        ("irfftn", {"axes": ()}, "at least one axis"),
    ],
)
def test_bad_arguments_are_refused_before_anything_moves(sim, name, options, message):
    with pytest.raises(simgpu.ArgumentError, match=message):
        getattr(simgpu.fft, name)(sim.array(np.ones((4, 1), np.complex64)), **options)
    assert sim.stats.allocations == 0


def test_the_input_must_be_a_buffer_of_numbers(sim):
    with pytest.raises(simgpu.ArgumentError, match=r"ctx\.array"):
        simgpu.fft.fft(np.ones(4))
    for dtype in ("f4,f4", ">f4", "S4"):
        with pytest.raises(simgpu.ArgumentError, match="an FFT takes integers, or"):
            simgpu.fft.fft(sim.zeros(4, dtype))


def test_out_must_fit_the_result_and_the_context(sim):
    for shape, dtype in ((4, np.complex64), (3, np.complex128)):
        with pytest.raises(simgpu.ArgumentError, match=r"shape \(3,\) and complex64"):
            simgpu.fft.rfft(sim.zeros(4), out=sim.empty(shape, dtype))
    with simgpu.Context("sim") as other:
        with pytest.raises(simgpu.ArgumentError, match="another context"):
            simgpu.fft.rfft(sim.zeros(4), out=other.empty(3, np.complex64))
        orphan = other.zeros(4)
    with pytest.raises(simgpu.ArgumentError, match="closed"):
        simgpu.fft.rfft(orphan)


def test_double_precision_needs_a_device_that_has_it(tmp_path):
    profile = tmp_path / "single.toml"
    profile.write_text("version = 1\n[[device]]\nfp64 = false\n")
    with simgpu.Context("sim", profile=profile) as ctx:
        with pytest.raises(simgpu.UnsupportedError, match="use float32"):
            simgpu.fft.rfft(ctx.zeros(4, np.float64))
        assert not simgpu.fft.rfft(ctx.zeros(4)).numpy().any()


def test_without_pyvkfft_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvkfft.opencl", None)
    monkeypatch.delitem(sys.modules, "simgpu_opencl.vkapp", raising=False)
    with simgpu.Context("opencl") as ctx, pytest.raises(simgpu.BackendError) as raised:
        simgpu.fft.rfft(ctx.zeros(4))
    assert "pip install pyvkfft" in str(raised.value)


@pytest.mark.parametrize("written, findings", [(5, ["uninitialized-read"]), (8, [])])
def test_a_transform_of_never_written_data_is_a_finding(written, findings):
    with simgpu.Context("sim", on_finding="collect") as ctx:
        data = ctx.empty(8)
        data[:written] = 1
        simgpu.fft.rfft(data).numpy()
    assert [finding.kind for finding in ctx.findings] == findings
    for finding in ctx.findings:
        assert "3 of 8" in finding.summary and "rfft(data)" in finding.site.text


def test_a_failed_transform_leaves_out_as_it_was(sim):
    data, out = sim.full(4, 1), sim.array(np.full(3, 7, np.complex64))
    sim.inject("launch")
    simgpu.fft.rfft(data, out=out)
    with pytest.raises(simgpu.BackendError, match="FFT failed"):
        sim.finish()
    assert out.numpy().tolist() == [7, 7, 7]


def test_the_default_queue_is_on_the_device_that_has_the_data():
    with simgpu.Context("sim", profile="quad") as ctx:
        spectrum = simgpu.fft.rfft(ctx.array(np.ones(4)).to(ctx.devices[2]))
        assert {allocation.device for allocation in ctx.live()} == {ctx.devices[2]}
        assert spectrum.numpy().tolist() == [4, 0, 0]
