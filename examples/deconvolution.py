"""Richardson-Lucy deconvolution with FFTs and kernels. Nothing crosses the bus between steps."""

import numpy as np

import simgpu

SOURCE = """
// Multiplies by the blur's spectrum, or with a sign of -1 by that of its mirror image.
__kernel void filter(__global float2 *spectrum, __global const float2 *blur, float sign) {
    int i = get_global_id(0);
    float2 a = spectrum[i], b = (float2)(blur[i].x, sign * blur[i].y);
    spectrum[i] = (float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}
__kernel void ratio(__global float *expected, __global const float *observed) {
    int i = get_global_id(0);
    expected[i] = observed[i] / expected[i];
}
__kernel void correct(__global float *estimate, __global const float *factor) {
    estimate[get_global_id(0)] *= factor[get_global_id(0)];
}
"""
SHAPE, STEPS = (96, 128), 25

# Stars on a grey sky, through a lens that smears them sideways.
rng = np.random.default_rng(0)
sky = np.full(SHAPE, 0.1)
sky.flat[rng.choice(sky.size, 40)] = rng.uniform(5, 10, 40)
y, x = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in SHAPE), indexing="ij")
lens = np.exp(-(y**2) / 2 - (x - 1) ** 2 / 6)
lens /= lens.sum()
photo = np.fft.irfft2(np.fft.rfft2(sky) * np.fft.rfft2(lens))

with simgpu.Context() as ctx:
    program = ctx.program(SOURCE)
    blur = simgpu.fft.rfft2(ctx.array(lens, np.float32))
    observed = ctx.array(photo, np.float32).to(ctx.device)
    estimate = ctx.full(SHAPE, photo.mean())

    def blurred(image, sign):
        spectrum = simgpu.fft.rfft2(image)
        program.filter(spectrum, blur, sign, global_size=spectrum.size)
        return simgpu.fft.irfft2(spectrum)

    uploaded = ctx.stats.bytes_to_device
    for _ in range(STEPS):
        expected = blurred(estimate, 1)
        program.ratio(expected, observed, global_size=expected.size)
        program.correct(estimate, blurred(expected, -1), global_size=estimate.size)
    assert (ctx.stats.bytes_to_device, ctx.stats.bytes_to_host) == (uploaded, 0)
    result = estimate.numpy()
    print(f"{ctx.stats.launches} kernels and FFTs, {uploaded} bytes up, {result.nbytes} down")

reference, response = np.full(SHAPE, photo.mean()), np.fft.rfft2(lens)
for _ in range(STEPS):
    ratio = photo / np.fft.irfft2(np.fft.rfft2(reference) * response)
    reference *= np.fft.irfft2(np.fft.rfft2(ratio) * response.conj())
np.testing.assert_allclose(result, reference, rtol=1e-3)
print(
    f"the brightest star: {sky.max():.1f}, blurred {photo.max():.1f}, restored {result.max():.1f}"
)
