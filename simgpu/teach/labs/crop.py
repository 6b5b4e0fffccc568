"""Move only the part of an image that you need.

The bus between the host and a device is slow. A slice of a Buffer is a view, as in NumPy, and a
kernel can take one. simgpu then moves only the bytes of that view.

The code below gives the right pixels, but it brightens and moves the whole image.
"""

import numpy as np

import simgpu
from simgpu import lab


def brighten_square(
    ctx: simgpu.Context, image: simgpu.Buffer, top: int, left: int, size: int
) -> np.ndarray:
    brighten = ctx.elementwise("int *pixel", "pixel[i] += 100")
    # GAP: Brighten only this square of the image, and return its pixels.
    # | brighten(image)
    # | return image.numpy()[top : top + size, left : left + size]
    square = image[top : top + size, left : left + size]
    brighten(square)
    return square.numpy()
    # END GAP


# The rest grades your answer.


def check(ctx: simgpu.Context, expect: lab.Expect) -> None:
    pixels = np.random.default_rng(0).integers(0, 100, (256, 256), np.int32)
    image, square = ctx.array(pixels), pixels[40:56, 200:216]
    expect.equal(
        brighten_square(ctx, image, 40, 200, 16),
        square + 100,
        "the square is brighter",
        "The square has `size` rows from `top` on, and `size` columns from `left` on.",
        mistakes={
            "The row comes first in an index, and then the column.": pixels[200:216, 40:56] + 100
        },
    )
    moved = ctx.stats
    hint = "Slice the Buffer, and pass the slice to the kernel."
    if moved.bytes_to_device == pixels[40:56].nbytes:
        hint = "You move whole rows. Slice the columns too."
    expect.at_most(moved.bytes_to_device, square.nbytes, "bytes to the device", hint)
    expect.at_most(moved.bytes_to_host, square.nbytes, "bytes to the host", "Read only the square.")
    pixels[40:56, 200:216] += 100
    expect.equal(
        image,
        pixels,
        "the image has changed there, and only there",
        "Work on a view, and on no copy.",
    )


HINTS: dict[str, lab.Hint] = {
    "ArgumentError": "A kernel takes a Buffer. Slice `image` itself, before any call of numpy().",
}

if __name__ == "__main__":
    lab.grade(check, hints=HINTS)
