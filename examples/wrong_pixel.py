"""A blur with a bug that no check can see. One wrong pixel is traced back to its line."""

import numpy as np

import simgpu

SOURCE = """
uchar pixel(__global const uchar *image, int x, int y, int n) {
    return image[clamp(y, 0, n - 1) * n + clamp(x, 0, n - 1)];
}

__kernel void blur(__global uchar *out, __global const uchar *image, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    SUM sum = 0;
    for (int dx = -1; dx <= 1; dx++)
        sum += pixel(image, x + dx, y, n);
    out[y * n + x] = sum / 3;
}
"""
N = 16
image = np.full((N, N), 30, np.uint8)
image[5, 9] = 250
padded = np.pad(image.astype(int), ((0, 0), (1, 1)), "edge")
expected = (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) // 3

with simgpu.Context(record=True) as ctx:

    def blurred(sum_type):
        blur = ctx.program(SOURCE, options=f"-DSUM={sum_type}").blur
        out = ctx.empty((N, N), np.uint8)
        blur(out, ctx.array(image), N, global_size=(N, N))
        return out

    result = blurred("uchar")
    y, x = np.argwhere(result.numpy() != expected)[0]
    print(f"pixel ({y}, {x}) should be {expected[y, x]}")
    if ctx.backend != "opencl":
        origin = result.origin(y, x)
        print(origin)
        assert origin.steps[-1].variables["sum"] == (30 + 30 + 250) % 256

    np.testing.assert_array_equal(blurred("int").numpy(), expected)
    print("with an int for the sum, the result matches NumPy")
