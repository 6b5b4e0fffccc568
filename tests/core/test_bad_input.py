"""Whatever a call is given, it works or raises a short `simgpu.Error`, with little work."""

import itertools
import pathlib

import numpy as np
import pytest

import simgpu
from tests.helpers import count_calls, write_profile

SOURCE = """
typedef struct { float x; int y; } Pair;
typedef struct { Pair pairs[100000000]; } Vast;
kernel void k(global int *p, int n, float x, float4 v, Pair s, local int *t, sampler_t z) {}
kernel void vast(global Vast *p) {}
"""
VAST = np.dtype([("pairs", [("x", "i4"), ("y", "f4")], 100_000_000)])
VALUES = [
    *(None, True, -1, 1.5, float("nan"), 1j, "", "a\0b", "\ud800", "x" * 100_000, b"x" * 100_000),
    *(2**63, 10**5000, -(10**5000), (10**5000,), [10**5000] * 3, slice(10**5000, "a"), ...),
    *((1,) * 70, (None,) * 70, (0, 2**62, 2**62), (2**40, 2**40), range(10**15), [[1], [1, 2]]),
    *({}, {1}, object(), int, np.zeros((2, 2)), np.zeros(100_000, int), np.array(None), VAST),
    *(pathlib.Path("a\0"), pathlib.Path("n" * 5000), "~nobodyhere/a.toml", itertools.count()),
]


def calls(ctx, memory):
    """Yield each public function, with arguments that it accepts."""
    buffer, device, queue = ctx.zeros((2, 2), np.int32), ctx.device, ctx.device.queue
    program, signal = ctx.program(SOURCE), ctx.zeros(4, np.complex64)

    def context(**options):
        simgpu.Context(**options).close()

    def launch(p, n, x, v, s, t, z, **options):
        program.k(p, n, x, v, s, t, z, **options)

    options = ("backend", "profile", "seed", "memory_limit", "step_limit", "trace", "timing")
    yield context, dict.fromkeys(options) | {"on_finding": "raise"}
    yield lambda shape, dtype: ctx.empty(shape, dtype)[...], {"shape": 1, "dtype": "f4"}
    yield lambda shape: ctx.zeros(shape).explain(), {"shape": 1}
    yield ctx.full, {"shape": 1, "value": 1, "dtype": "f4"}
    yield ctx.array, {"data": [], "dtype": None}
    yield ctx.wrap, {"array": np.zeros(1)}
    yield ctx.program, {"source": "", "options": "", "name": None}
    yield ctx.elementwise, {"arguments": "int *a", "operation": "", "preamble": ""}
    yield ctx.allow, {"kind": "leak", "kernel": "none", "line": 1}
    yield ctx.tolerance, {"rtol": None, "atol": None}
    yield ctx.inject, {"what": "alloc", "nth": 10**9, "times": 1}
    yield ctx.trace.save, {"path": "/nowhere/trace.json"}
    yield lambda value: setattr(ctx.pool, "enabled", value), {"value": True}
    yield buffer.__getitem__, {"key": 0}
    yield buffer.__setitem__, {"key": 0, "value": 0}
    yield buffer.__eq__, {"other": 0}
    yield buffer.crop, {"axis": 0, "start": 0, "extent": 1}
    yield lambda axes: buffer.transpose(axes), {"axes": None}
    yield lambda shape: buffer.reshape(shape), {"shape": 4}
    yield lambda shape: buffer[:0].reshape(shape).numpy(), {"shape": 0}
    yield buffer.view, {"dtype": "f4"}
    yield buffer.fill, {"value": 0, "queue": None}
    yield buffer.host, {"mode": "r"}
    yield buffer.to, {"place": "host", "queue": None}
    yield program.__getitem__, {"name": "k"}
    yield lambda name: simgpu.dtype_of(program, name), {"name": "Pair"}
    arguments = {"p": buffer, "n": 1, "x": 1, "v": (1,) * 4, "s": (1, 1), "t": simgpu.local(4)}
    sizes = {"global_size": 0, "local_size": None, "offset": None, "queue": None, "after": ()}
    yield launch, arguments | {"z": "CLK_FILTER_NEAREST"} | sizes
    yield simgpu.local, {"nbytes": 1}
    yield simgpu.strided, {"buffer": buffer}
    yield lambda **given: device.alloc(**given).free(), {"nbytes": 1, "kind": "device"}
    yield lambda array: device.use_host(array).free(), {"array": np.zeros(1)}
    yield device.new_queue, {"out_of_order": False}
    yield device.can_access_peer, {"other": device}
    yield memory.__getitem__, {"key": slice(None)}
    yield queue.copy, {"dst": memory, "src": np.zeros(4, np.int32), "after": ()}
    yield queue.fill, {"mem": memory, "value": np.int32(0)}
    yield queue.map, {"mem": memory, "mode": "r", "dtype": "u1"}
    yield simgpu.fft.fft, {"a": signal, "n": None, "axis": 0, "norm": None, "out": None}
    yield simgpu.fft.fftn, {"a": signal, "s": None, "axes": None}


@pytest.mark.filterwarnings("ignore")
def test_every_error_is_a_short_simgpu_error():
    wrong = []
    with simgpu.Context("sim", trace=True) as ctx, ctx.device.alloc(16) as memory:
        for number, (call, good) in enumerate(calls(ctx, memory)):
            for name, (position, value) in itertools.product(good, enumerate(VALUES)):
                try:
                    call(**good | {name: value})
                except simgpu.Error as error:
                    if len(str(error)) > 2000 and not isinstance(error, simgpu.BuildError):
                        wrong.append((number, name, position, "too long"))
                except Exception as error:
                    wrong.append((number, name, position, f"{error!r:.100}"))
    assert not wrong


def test_a_vast_struct_is_accepted_or_refused_without_going_through_it(sim):
    program = sim.program(SOURCE)
    right, wrong = sim.empty(0, simgpu.dtype_of(program, "Vast")), sim.empty(0, VAST)

    def refuse():
        with pytest.raises(simgpu.ArgumentError, match="layout"):
            program.vast(wrong, global_size=0)

    assert count_calls(lambda: program.vast(right, global_size=0)) < 1000
    assert count_calls(refuse) < 1000


@pytest.mark.parametrize("line", [{"launch_latency": "9" * 400}, {"count": "0x" + "f" * 9999}])
def test_a_vast_number_in_a_profile_is_refused_by_its_key(tmp_path, line):
    with pytest.raises(simgpu.ArgumentError, match=next(iter(line))):
        simgpu.Context("sim", profile=write_profile(tmp_path, **line))


def test_as_many_axes_as_numpy_has_work(ctx):
    shape = (1,) * 62 + (2, 3)
    buffer = ctx.array(np.arange(6, dtype=np.int32).reshape(shape))
    buffer[..., 0].fill(9)
    ctx.elementwise("int *a", "a[i] += 1")(buffer[..., ::2])
    assert buffer.numpy().ravel().tolist() == [10, 1, 3, 10, 4, 6]


def test_errors_that_a_protocol_prescribes_are_simgpu_errors_too(sim):
    for kind, call in [(TypeError, len), (ValueError, lambda b: np.asarray(b, copy=False))]:
        with pytest.raises(kind) as caught:
            call(sim.zeros(()))
        assert isinstance(caught.value, simgpu.Error)
