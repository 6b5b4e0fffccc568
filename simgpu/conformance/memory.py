"""Rules for devices, allocations, copies, fills and maps. NumPy says what each should do."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.backend.operands import Bytes, MemoryKind, Mode, Range, Window
from simgpu.conformance.bench import Absent, Bench, Rules, expect, host, refuses, require
from simgpu.errors import NOWHERE, OutOfMemoryError

RULES = Rules("memory")
_View = Callable[[Bytes], Any]
_KINDS: tuple[MemoryKind, ...] = ("device", "shared", "host")
_MODES: tuple[Mode, ...] = ("r", "w", "rw")
_ROOM = 3360

# Pairs of crops of one shape, from arrays whose pitches differ.
_CROPS: list[tuple[_View, _View]] = [
    (lambda a: a[5:12], lambda a: a[3001:3008]),
    (lambda a: a.reshape(-1, 40)[2:9, 3:20], lambda a: a.reshape(-1, 28)[50:57, 11:]),
    (lambda a: a.reshape(-1, 40)[4:, 39:], lambda a: a.reshape(-1, 21)[:80, 2:3]),
    (lambda a: a.reshape(-1, 6, 10)[1:5, 2:5, 1:8], lambda a: a.reshape(-1, 4, 12)[3:7, 1:, 5:]),
    (
        lambda a: a.reshape(-1, 4, 5, 8)[1:3, 1:, 2:4, 4:],
        lambda a: a.reshape(-1, 7, 3, 4)[5:7, 2:5, :2],
    ),
]
_STRIDED: list[tuple[_View, _View]] = [
    (lambda a: a.reshape(-1, 4)[:200:2], lambda a: a.reshape(-1, 4)[700:600:-1]),
    (lambda a: a.reshape(-1, 3)[99::-1], lambda a: a.reshape(-1, 12)[:100, 5:8]),
    (lambda a: a[:240].reshape(5, 6, 8), lambda a: a[:240].reshape(6, 5, 8).transpose(1, 0, 2)),
    (lambda a: a.reshape(-1, 32)[:9, 16:], lambda a: np.broadcast_to(a[48:64], (9, 16))),
]


def _window(memory: Any, array: Bytes, view: _View) -> Window:
    """Return the window on `memory` that `view` takes of `array`."""
    part = view(array)
    return Window(memory, part.ctypes.data - array.ctypes.data, part.shape, part.strides)


def _check_copy(bench: Bench, to: _View, origin: _View, host_side: str = "") -> None:
    """Copy one view to another, and check all the bytes on both sides."""
    arrays = {"destination": bench.noise(_ROOM), "source": bench.noise(_ROOM)}
    places: dict[str, Any] = {
        name: array.copy() if name == host_side else bench.upload(array)
        for name, array in arrays.items()
    }
    dst, src = (
        _window(place.memory if isinstance(place, Range) else place, array, view)
        for place, array, view in zip(places.values(), arrays.values(), (to, origin), strict=True)
    )
    bench.copy(dst, src)
    to(arrays["destination"])[...] = origin(arrays["source"])
    for name, place in places.items():
        actual = bench.download(place) if isinstance(place, Range) else place
        what = f"the {name} of a copy of shape {dst.shape}, strides {src.strides} to {dst.strides}"
        expect(what, actual, arrays[name])


@RULES.add("devices have names, usable limits and real peers")
def _devices(bench: Bench) -> None:
    devices = bench.backend.devices
    require(devices and bench.backend.name, "a backend needs a name and at least one device")
    for index, device in enumerate(devices):
        limits, others = device.limits, set(range(len(devices))) - {index}
        sizes = (limits.local_memory, limits.constant_memory, limits.max_work_group_size)
        for sound, complaint in (
            (device.name, "has no name"),
            (0 < limits.max_allocation <= limits.global_memory, "has a wrong max_allocation"),
            (limits.alignment.bit_count() == 1, "has an alignment that is no power of two"),
            (len(limits.max_work_item_sizes) == 3, "needs three max_work_item_sizes"),
            (min(*sizes, *limits.max_work_item_sizes) > 0, "has a limit below 1"),
            (device.peers <= others, "has a peer that is no other device"),
        ):
            require(sound, f"device {index} {complaint}")


@RULES.add("each kind of memory keeps its own bytes, at any size")
def _round_trips(bench: Bench) -> None:
    arrays = [(kind, bench.noise(n)) for kind in _KINDS for n in (1, 3, 4096, 70_001)]
    spans = [bench.upload(array, kind) for kind, array in arrays]
    for span, (kind, array) in zip(spans, arrays, strict=True):
        expect(f"{array.size} bytes of {kind} memory", bench.download(span), array)


@RULES.add("a large array arrives whole")
def _large(bench: Bench) -> None:
    array = bench.noise(min((33 << 20) + 5, bench.backend.devices[0].limits.max_allocation // 2))
    expect("the array", bench.download(bench.upload(array)), array)


@RULES.add("too large an allocation is an OutOfMemoryError")
def _too_large(bench: Bench) -> None:
    with refuses(OutOfMemoryError, "an allocation above max_allocation"):
        bench.allocate(bench.backend.devices[0].limits.max_allocation + 1)


@RULES.add("a crop is uploaded, and nothing around it")
def _uploads(bench: Bench) -> None:
    for to, origin in _CROPS:
        _check_copy(bench, to, origin, "source")


@RULES.add("a crop is downloaded, and nothing around it")
def _downloads(bench: Bench) -> None:
    for to, origin in _CROPS:
        _check_copy(bench, to, origin, "destination")


@RULES.add("allocations are copied with any strides")
def _strides(bench: Bench) -> None:
    for to, origin in _CROPS + _STRIDED:
        _check_copy(bench, to, origin)


@RULES.add("a copy may stay within one allocation, or the host")
def _one_side(bench: Bench) -> None:
    array = bench.noise(_ROOM)
    span = bench.upload(array)
    even, odd = (Window(span.memory, start, (_ROOM // 8, 4), (8, 1)) for start in (0, 4))
    bench.copy(even, odd)
    even.view(array)[...] = odd.view(array)
    expect("the allocation", bench.download(span), array)
    target = bench.noise(_ROOM)
    bench.copy(host(target), host(array))
    expect("the host array", target, array)


@RULES.add("a copy keeps its host array alive")
def _dropped_array(bench: Bench) -> None:
    array, span = bench.noise(1 << 20), bench.allocate(1 << 20)
    bench.backend.copy(bench.order(), span.window, host(array.copy()))
    gc.collect()
    scribbles = [np.zeros_like(array) + turn for turn in range(4)]
    expect("the allocation", bench.download(span), array)
    del scribbles


@RULES.add("a device reaches the memory of its peers")
def _peers(bench: Bench) -> None:
    devices = bench.backend.devices
    pairs = [(here, there) for here, device in enumerate(devices) for there in device.peers]
    if not pairs:
        raise Absent("no two devices are peers")
    for here, there in pairs:
        array, arrived = bench.noise(_ROOM), bench.noise(_ROOM)
        near, far = (bench.allocate(_ROOM, device=device).window for device in (here, there))
        bench.copy(far, host(array), bench.new_queue(there))
        queue = bench.new_queue(here)
        bench.copy(near, far, queue)
        bench.copy(host(arrived), near, queue)
        expect(f"what device {here} fetched from device {there}", arrived, array)


@RULES.add("a fill repeats any pattern over all of its window")
def _fills(bench: Bench) -> None:
    patterns = [bench.noise(n) for n in (1, 2, 3, 4, 8, 12, 16, 128, 200)]
    for pattern in (*patterns, np.zeros(4, np.uint8)):
        run = 3 * pattern.size
        for offset, shape in ((0, (run,)), (pattern.size, (run,)), (7, (run,)), (16, (4, run))):
            array = bench.noise(_ROOM)
            span = bench.upload(array)
            window = Window(span.memory, offset, shape, (run + 16, 1)[-len(shape) :])
            bench.backend.fill(bench.order(), window, pattern.tobytes())
            window.view(array)[...] = np.tile(pattern, 3)
            what = f"a fill of shape {shape} at {offset} with a pattern of {pattern.size} bytes"
            expect(what, bench.download(span), array)


def _check_maps(bench: Bench, span: Range, array: Bytes, backing: Bytes | None = None) -> None:
    backend, part = bench.backend, slice(100, 400)
    for mode in _MODES:
        mapped, event = backend.map(bench.order(), Window.flat(span.memory, 100, 300), mode)
        backend.wait([event])
        try:
            if backing is not None:
                same = mapped.ctypes.data == backing[part].ctypes.data
                require(same, "a map of use_host memory should be the array itself")
            if mode != "w":
                expect(f'a "{mode}" map', mapped, array[part])
            if mode != "r":
                mapped[...] = array[part] = bench.noise(300)
        finally:
            backend.wait([backend.unmap(bench.order(), span.memory, mapped)])
        expect(f'the memory after a "{mode}" map', bench.download(span), array)


@RULES.add("a map shows the data, and an unmap takes it back")
def _maps(bench: Bench) -> None:
    for kind in _KINDS:
        array = bench.noise(_ROOM)
        _check_maps(bench, bench.upload(array, kind), array)


@RULES.add("use_host starts with its array, and maps to it")
def _use_host(bench: Bench) -> None:
    backing = bench.noise(_ROOM)
    array = backing.copy()
    span = bench.own(bench.backend.use_host(0, backing, NOWHERE), _ROOM)
    expect("the memory", bench.download(span), array)
    bench.backend.fill(bench.order(), Window.flat(span.memory, 200, 64), b"\x07")
    array[200:264] = 7
    _check_maps(bench, span, array, backing)
