"""The heat equation, split over four devices. The halo exchange is only a matter of slicing."""

import numpy as np

import simgpu

SOURCE = """
// `old` has one more row above and below than `new`.
__kernel void diffuse(__global float *new, __global const float *old, int width) {
    int x = get_global_id(0), y = get_global_id(1), i = (y + 1) * width + x;
    float change = 0;
    if (x > 0 && x < width - 1)
        change = old[i - 1] + old[i + 1] + old[i - width] + old[i + width] - 4 * old[i];
    new[y * width + x] = old[i] + 0.2f * change;
}
"""
ROWS, WIDTH, STEPS = 130, 128, 20

plate = np.zeros((ROWS, WIDTH), np.float32)
plate[0] = plate[50:80, 40:90] = 100

with simgpu.Context(profile="quad") as ctx:
    diffuse = ctx.program(SOURCE).diffuse
    old, new = ctx.array(plate), ctx.array(plate)
    edges = np.linspace(1, ROWS - 1, len(ctx.devices) + 1).astype(int).tolist()
    halos = 2 * (len(ctx.devices) - 1) * plate[0].nbytes
    for step in range(STEPS):
        before = ctx.stats
        for device, top, bottom in zip(ctx.devices, edges, edges[1:], strict=False):
            band, around = simgpu.out(new[top:bottom]), old[top - 1 : bottom + 1]
            diffuse(band, around, WIDTH, global_size=(WIDTH, bottom - top), queue=device.queue)
        old, new = new, old
        if step >= 2:  # by now both buffers are spread over the devices
            assert ctx.stats.bytes_between_devices - before.bytes_between_devices == halos
            assert ctx.stats.bytes_to_device == before.bytes_to_device
            assert ctx.stats.bytes_to_host == 0
    result = old.numpy()
    print(f"{len(ctx.devices)} devices: each step moves {halos} of {plate.nbytes} bytes")

for _ in range(STEPS):
    around = plate[1:-1, :-2] + plate[1:-1, 2:] + plate[:-2, 1:-1] + plate[2:, 1:-1]
    plate[1:-1, 1:-1] += np.float32(0.2) * (around - 4 * plate[1:-1, 1:-1])
np.testing.assert_allclose(result, plate, atol=1e-3)
print("the result matches NumPy")
