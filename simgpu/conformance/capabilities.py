"""Rules for what a backend may leave out."""

from __future__ import annotations

import itertools
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from simgpu.backend.fft import Form, Geometry, Norm
from simgpu.backend.operands import Image, Window
from simgpu.backend.signature import ImageFormat, Sampler
from simgpu.conformance.bench import Absent, Bench, Rules, expect, require
from simgpu.errors import NOWHERE, Error, UnsupportedError

RULES = Rules("optional")
_IMAGES = """
#ifdef __IMAGE_SUPPORT__
__kernel void shift(__write_only image2d_t to, __read_only image2d_t from, sampler_t sampler) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(to, at, read_imagef(from, sampler, at + (int2)(1, 0)));
}
#endif
"""
_GEOMETRIES = (
    Geometry((6, 3, 7), (0, 2), double=False),
    Geometry((3, 10), (1,), double=False, in_place=True),
    Geometry((3, 10), (1,), double=False, real=True),
)


@RULES.add("images are read through samplers, and written")
def _images(bench: Bench) -> None:
    pixels, layout = np.arange(60, dtype=np.float32), ImageFormat((5, 3), "RGBA", "FLOAT")
    source, target = bench.upload(pixels), bench.allocate(pixels.nbytes)
    images = [Image(target._replace(mode="w"), layout), Image(source._replace(mode="r"), layout)]
    try:
        if not bench.program(_IMAGES).signatures:
            raise Absent("the compiler does not define __IMAGE_SUPPORT__")
        bench.launch(_IMAGES, "shift", [*images, Sampler(addressing="CLAMP_TO_EDGE")], (5, 3))
    except UnsupportedError as error:
        raise Absent(str(error)) from None
    expected = pixels.reshape(3, 5, 4)[:, [1, 2, 3, 4, 4]]
    expect("the image", bench.download(target, np.float32), expected)


def _numbers(bench: Bench, form: Form) -> NDArray[Any]:
    shape, dtype = form
    parts = bench.noise(2 * int(np.prod(shape))).reshape(2, *shape) / 128 - 1
    return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0], dtype)


@RULES.add("FFT plans agree with NumPy, and spare their input")
def _ffts(bench: Bench) -> None:
    try:
        capability = bench.backend.fft()
    except Error as error:
        raise Absent(str(error)) from None
    for geometry in _GEOMETRIES:
        plan = capability.plan(0, geometry)
        require(plan.nbytes >= 0, f"a plan holds {plan.nbytes} bytes")
        for norm, inverse in itertools.product(get_args(Norm), (False, True)):
            signal = _numbers(bench, geometry.signal)
            forward = np.fft.rfftn if geometry.real else np.fft.fftn
            spectrum = forward(signal, None, geometry.axes, norm)
            given, expected = (spectrum, signal) if inverse else (signal, spectrum)
            source = bench.upload(np.ascontiguousarray(given))
            target = source if geometry.in_place else bench.allocate(expected.nbytes)
            queue = bench.new_queue(out_of_order=inverse)
            bench.backend.wait([plan.run(bench.order(queue), target, source, inverse, norm)])
            what = f'{"inverse" if inverse else "forward"} "{norm}" FFT of {geometry}'
            atol = 1e-5 * np.abs(expected).max()
            expect(f"the {what}", bench.download(target, expected.dtype), expected, atol)
            if not geometry.in_place and not (geometry.real and inverse):
                expect(f"the input of the {what}", bench.download(source, given.dtype), given)


@RULES.add("pinned host memory is copied from and to")
def _pinned(bench: Bench) -> None:
    pin = bench.backend.pin
    if pin is None:
        raise Absent("the backend pins no memory")
    source, target, span = pin(5000), pin(5000), bench.allocate(5000)
    source[...], target[...] = bench.noise(5000), 0
    bench.copy(span.window, Window(source, 0, (5000,), (1,), pinned=True))
    bench.copy(Window(target, 0, (5000,), (1,), pinned=True), span.window)
    expect("the pinned array", target, source)


@RULES.add("a user event holds back a command until it is complete")
def _user_events(bench: Bench) -> None:
    backend, events = bench.backend, bench.backend.user_events
    if events is None:
        raise Absent("the backend has no user events")
    span = bench.upload(np.zeros(4, np.uint8))
    gate = events.create(NOWHERE, bench.order().serial)
    try:
        held = backend.fill(bench.order(bench.new_queue(), [gate]), span.window, b"\x01")
        require(not any(backend.poll(held) for _ in range(10)), "the command ran too early")
    finally:
        events.complete(gate)
    backend.wait([held])
    expect("the memory", bench.download(span), [1] * 4)
