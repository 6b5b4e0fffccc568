"""Backends that are broken on purpose are caught, by the suite and by `check`."""

import re

import numpy as np
import pytest

import simgpu
from simgpu import conformance
from simgpu.backend.operands import Range, Window
from simgpu.errors import NOWHERE
from simgpu.sim.backend import SimBackend
from simgpu.sim.fft import SimPlan
from simgpu_opencl.backend import OpenCLBackend
from simgpu_opencl.fft import VkPlan


def dropped_events(method, self, order, *args):
    return method(self, order._replace(after=()), *args)


def dropped_wait(method, self, subject):
    pass


def barrier_as_marker(method, self, order, kind):
    return method(self, order, "marker" if kind == "barrier" else kind)


def wrong_pitch(method, self, order, dst, src):
    """Take the rows of the source to be adjacent."""
    if len(src.shape) == 2 and src.strides[0] > 0:
        src = src._replace(strides=(src.shape[1], 1))
    return method(self, order, dst, src)


def short_fill(method, self, order, dst, pattern):
    if dst.shape[-1] > len(pattern):
        dst = dst._replace(shape=(*dst.shape[:-1], dst.shape[-1] - len(pattern)))
    return method(self, order, dst, pattern)


def flipped_bit_in_upload(method, self, order, dst, src):
    if src.on_host and src.nbytes > 100:
        src = src._replace(memory=src.memory.copy())
        src.view(src.memory).flat[77] ^= 1
    return method(self, order, dst, src)


def dropped_row_in_download(method, self, order, dst, src):
    if dst.on_host and len(dst.shape) == 2:
        dst, src = (end._replace(shape=(end.shape[0] - 1, end.shape[1])) for end in (dst, src))
    return method(self, order, dst, src)


def shifted_map(method, self, order, window, mode):
    return method(self, order, window._replace(offset=0), mode)


def flipped_bit_after_kernel(method, self, order, kernel, args, sizes):
    self.wait([method(self, order, kernel, args, sizes)])
    span = next(arg for arg in args if isinstance(arg, Range))
    byte = Window.flat(np.zeros(1, np.uint8), 0, 1)
    target, alone = Window.flat(span.memory, span.offset, 1), order._replace(site=NOWHERE)
    self.wait([self.copy(alone, byte, target)])
    byte.memory[0] ^= 1
    return self.copy(alone, target, byte)


def dropped_offset(method, self, order, kernel, args, sizes):
    return method(self, order, kernel, args, sizes._replace(offset=None))


def dropped_norm(method, self, order, dst, src, inverse, norm):
    return method(self, order, dst, src, inverse, "backward")


def crash(method, self, *args):
    raise KeyError("oops")


@pytest.fixture
def sabotage(monkeypatch):
    def replace(owner, name, fault):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: fault(method, *args))

    return replace


@pytest.mark.parametrize(
    "name, fault, rule",
    [
        ("launch", dropped_events, "every command waits for events of another queue"),
        ("copy", dropped_events, "every command waits for events in an out-of-order queue"),
        ("marker", dropped_events, "every command waits for events of another queue"),
        ("marker", barrier_as_marker, "a barrier holds back"),
        ("wait", dropped_wait, "wait, finish and poll"),
        ("finish", dropped_wait, "wait, finish and poll"),
        ("copy", wrong_pitch, "a crop is downloaded"),
        ("copy", dropped_row_in_download, "a crop is downloaded"),
        ("map", shifted_map, "a map shows the data"),
        ("fill", short_fill, "a fill repeats"),
        ("copy", flipped_bit_in_upload, "each kind of memory keeps its own bytes"),
        ("launch", flipped_bit_after_kernel, "values, constant memory"),
        ("launch", dropped_offset, "each work-item runs once"),
        ("run", dropped_norm, "FFT plans agree"),
        ("use_host", crash, "use_host starts with its array, and maps to it\n  raised KeyError"),
    ],
    ids=lambda value: getattr(value, "__name__", None) or value.split()[0],
)
def test_the_suite_names_the_broken_rule(sabotage, capsys, name, fault, rule):
    sabotage(SimPlan if name == "run" else SimBackend, name, fault)
    assert conformance.main("sim") == 1
    output = capsys.readouterr().out
    assert f"FAILED: {rule}" in output
    assert not re.search(r"\b0 (passed|failed)", output)


def program(ctx):
    """A correct program, with one line for each kind of command."""
    image = ctx.array(np.arange(600, dtype=np.int32).reshape(20, 30))
    image[2:9, 3:11].to(ctx.device)
    image[10].fill(-1)
    source = "__kernel void mark(__global int *a) { a[get_global_id(0)] = -1; }"
    ctx.program(source).mark(image[0], global_size=8, offset=2)
    image[:, :5].fill(3)
    image[12:15, 1:4].numpy()
    memory = ctx.device.use_host(np.arange(8, dtype=np.uint8))
    with memory, ctx.device.queue.map(memory[4:], "r"):
        pass
    signal = ctx.array(np.arange(10, dtype=np.complex64))
    simgpu.fft.fft(signal, norm="ortho")


@pytest.mark.parametrize(
    "name, fault, line, summary",
    [
        ("copy", wrong_pitch, ".to(ctx.device)", "of `destination` after copy"),
        ("copy", flipped_bit_in_upload, ".to(ctx.device)", "of `destination` after copy"),
        ("copy", dropped_row_in_download, ".numpy()", "12 bytes of `array` after copy"),
        ("map", shifted_map, ".map(", "4 bytes of `array` after map"),
        ("fill", short_fill, ".fill(-1)", "4 bytes of `destination` after fill"),
        ("launch", flipped_bit_after_kernel, ".mark(", "1 value of `a` after kernel `mark`"),
        ("launch", dropped_offset, ".mark(", "4 values of `a` after kernel `mark`"),
        ("run", dropped_norm, "fft.fft(", "10 values of `result` after FFT"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_check_names_the_command_that_the_device_got_wrong(sabotage, name, fault, line, summary):
    sabotage(VkPlan if name == "run" else OpenCLBackend, name, fault)
    with simgpu.Context("check", on_finding="collect") as ctx:
        program(ctx)
    finding = ctx.findings[0]
    assert finding.kind == "divergence" and summary in finding.summary
    assert line in finding.site.text


def test_check_is_silent_on_the_sound_device():
    with simgpu.Context("check", on_finding="collect") as ctx:
        program(ctx)
    assert not ctx.findings and ctx.stats.bytes_compared
