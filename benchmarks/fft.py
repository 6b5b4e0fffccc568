"""Warm FFTs beside raw pyvkfft on the same device. A CPU device gets smaller arrays."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyvkfft.opencl import VkFFTApp

import simgpu
from benchmarks.timing import duration, race_on_a_gpu, table
from simgpu_opencl.devices import select

# The shape, and how many of its last axes are transformed.
ON_A_GPU = [((16, 2048, 2048), 2), ((256, 256, 256), 3), ((64, 1000, 1000), 2)]
ON_A_CPU = [((4, 256, 256), 2), ((64, 64, 64), 3), ((4, 250, 250), 2)]
IN_A_ROW = 20
TARGET = 1.1


def measure(ctx, queue, shape, ndim):
    """Yield a row for each way to call."""
    data = np.random.default_rng(0).random((*shape, 2), np.float32).view(np.complex64)[..., 0]
    axes = tuple(range(-ndim, 0))
    signal, spectrum = ctx.array(data), ctx.empty(shape, np.complex64)
    source = cla.to_device(queue, data)
    target = cla.empty_like(source)
    app = VkFFTApp(shape, np.complex64, queue, ndim=ndim, inplace=False)

    for how, calls, out in [
        (f"{IN_A_ROW} in a row, out=", IN_A_ROW, spectrum),
        (f"{IN_A_ROW} in a row, new result", IN_A_ROW, None),
        ("one and a wait, out=", 1, spectrum),
    ]:

        def ours(calls=calls, out=out):
            for _ in range(calls):
                simgpu.fft.fftn(signal, axes=axes, out=out)
            ctx.finish()

        def raw(calls=calls):
            for _ in range(calls):
                app.fft(source, target)
            queue.finish()

        times = race_on_a_gpu(ours, raw, rounds=max(7, 100 // calls))
        mine, theirs = (seconds / calls for seconds in times)
        verdict = "met" if mine <= TARGET * theirs else "MISSED"
        name = " x ".join(map(str, shape)) + f", {ndim}-D"
        yield name, how, duration(mine), duration(theirs), f"{mine / theirs:.3f}", verdict
    expected = target[0].get()
    np.testing.assert_allclose(spectrum[0].numpy(), expected, atol=1e-5 * abs(expected).max())


def main():
    device = select("")[0]
    queue = cl.CommandQueue(cl.Context([device]))
    cases = ON_A_GPU if device.type & cl.device_type.GPU else ON_A_CPU
    with simgpu.Context("opencl", timing=False) as ctx:
        rows = [row for case in cases for row in measure(ctx, queue, *case)]
    print(f"A warm complex64 FFT on {device.name.strip()}\n")
    table(["array", "call", "simgpu", "pyvkfft", "ratio", f"at most {TARGET}"], rows)


if __name__ == "__main__":
    main()
