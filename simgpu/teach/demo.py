"""`simgpu demo`: blurs an image in tiles, and shows what moved and why."""

from __future__ import annotations

import itertools
import textwrap
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console

import simgpu
from simgpu import config
from simgpu.core.handle import record_of
from simgpu.teach.terminal import console

SIZE, TILE = 256, 64
SOURCE = """
// A kernel sees each crop as a dense array. `src` has one more pixel on every side.
__kernel void blur(__global float *dst, __global const float *src) {
    const int x = get_global_id(0), y = get_global_id(1), width = get_global_size(0);
    float sum = 0.0f;
    for (int dy = 0; dy < 3; dy++)
        for (int dx = 0; dx < 3; dx++)
            sum += src[(y + dy) * (width + 2) + x + dx];
    dst[y * width + x] = sum / 9.0f;
}
"""


def _blur_tile(blur: Any, result: simgpu.Buffer, image: simgpu.Buffer, y: int, x: int) -> None:
    tile = result[y : y + TILE, x : x + TILE]
    with_border = image[y : y + TILE + 2, x : x + TILE + 2]
    blur(simgpu.out(tile), with_border, global_size=(TILE, TILE))


def _numpy_blur(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (3, 3))
    return np.asarray(windows.mean(axis=(2, 3)))


class _Narrator:
    """Prints, stage by stage, the copies that the trace has gained."""

    def __init__(self, out: Console, ctx: simgpu.Context) -> None:
        self._out = out
        self._trace = ctx.trace
        self._told = 0
        self._numbers = itertools.count(1)

    def stage(self, title: str, buffer: simgpu.Buffer | None = None) -> None:
        steps = record_of(self._trace).recording().steps
        moved: Counter[tuple[str, str]] = Counter()
        for step in steps[self._told :]:
            if step.kind == "copy":
                moved["on device" if step.label == "copy" else step.label, step.why] += step.nbytes
        self._told = len(steps)
        self._out.print(f"\n{next(self._numbers)}. {title}", style="bold")
        for (route, why), nbytes in moved.items():
            style = "dim" if route == "on device" else "cyan"
            self._out.print(f"   {route:9} {nbytes:9,} B  {why}", style=style)
        if not moved:
            self._out.print("   nothing moved", style="cyan")
        if buffer is not None:
            self._out.print("\n" + textwrap.indent(buffer.explain(), "   "))


def _pipeline(ctx: simgpu.Context, narrator: _Narrator) -> bool:
    """Return whether every result agrees with NumPy's."""
    pixels = np.random.default_rng(0).random((SIZE + 2, SIZE + 2), np.float32)
    blur = ctx.program(SOURCE).blur
    image = ctx.array(pixels)
    result = ctx.empty((SIZE, SIZE), np.float32)
    tiles = list(itertools.product(range(0, SIZE, TILE), repeat=2))
    narrator.stage(f"Make a {SIZE} x {SIZE} image with a border, and an empty result.")

    for y, x in tiles[:6]:
        _blur_tile(blur, result, image, y, x)
    narrator.stage(
        f"Blur 6 of its {len(tiles)} tiles. Each is a crop, and shares the parent's state."
    )

    preview = result[:TILE, :TILE].numpy()
    agrees = np.allclose(preview, _numpy_blur(pixels)[:TILE, :TILE], atol=1e-5)
    narrator.stage("Look at the first tile. Only that tile comes back.", result)

    for y, x in tiles[6:]:
        _blur_tile(blur, result, image, y, x)
    narrator.stage("Blur the rest. Borders that are on the device already do not move again.")

    image[80:96, 80:96] = pixels[80:96, 80:96] = 1.0
    _blur_tile(blur, result, image, TILE, TILE)
    narrator.stage("Paint 16 x 16 pixels on the host, and blur their tile again. Only they go up.")

    agrees &= np.allclose(result.numpy(), _numpy_blur(pixels), atol=1e-5)
    narrator.stage("Read the whole result. The first tile is still current on the host.")
    return agrees


def main() -> int:
    out = console()
    with simgpu.Context(trace=True) as ctx:
        out.print(f"A blur in tiles, on the {ctx.backend} backend: {ctx.device.name}", style="bold")
        agrees = _pipeline(ctx, _Narrator(out, ctx))
    stats = ctx.stats
    out.print(
        f"\n{stats.launches} launches, {stats.bytes_to_device:,} bytes to the device and"
        f" {stats.bytes_to_host:,} to the host.\nThe program asked for no copy and no wait."
    )
    if not agrees:
        out.print("The result DIFFERS from NumPy's.", style="bold red")
        return 1
    out.print("The result matches NumPy's.", style="bold green")
    other = "" if config.backend() != "sim" else "SIMGPU_BACKEND=opencl simgpu demo, or "
    out.print(f"Next: {other}simgpu explain")
    return 0
