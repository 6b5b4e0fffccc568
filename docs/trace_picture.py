"""Remakes trace.png and kernel.png with Chromium. Run `python -m docs.trace_picture`."""

import tempfile
from pathlib import Path

import numpy as np

import simgpu
from tests.report.browser import launched

SOURCE = """
__kernel void scale(__global float *dst, __global const float *src, __constant float *gain) {
    dst[get_global_id(0)] = src[get_global_id(0)] * gain[0];
}
__kernel void transpose(__global float *out, __global const float *in, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    float value = in[y * n + x];
    out[x * n + y] = value;
}
"""


def pipeline(ctx):
    scale = ctx.program(SOURCE).scale
    upload = ctx.device.new_queue()
    image = ctx.array(np.ones((64, 64), np.float32))
    out = ctx.empty((64, 64), np.float32)
    with ctx.device.alloc(4) as gain:
        image[:32].to(ctx.device, queue=upload)
        upload.copy(gain, np.array([1.5], np.float32))
        scale(out[:32], image[:32], gain, global_size=2048)
        corner = out[:16, :32].numpy()
        image[16:48, 40:56] = corner.max()
    ctx.finish()


def transpose(ctx):
    out, matrix = ctx.empty((64, 64)), ctx.zeros((64, 64))
    ctx.program(SOURCE).transpose(out, matrix, 64, global_size=(64, 64), local_size=(32, 8))


def main():
    with simgpu.Context("sim", trace=True, on_finding="collect") as ctx:
        pipeline(ctx)
    with simgpu.Context("sim", trace=True, counters=True, record=True) as counted:
        transpose(counted)
    with tempfile.TemporaryDirectory() as folder, launched() as browser:
        page = Path(folder, "trace.html")
        ctx.trace.save(page)
        browser.open(page, "#step=6", size=(1200, 826))
        Path(__file__).with_name("trace.png").write_bytes(browser.screenshot())
        counted.trace.save(page)
        browser.open(page, "#step=4", size=(1240, 640))
        browser.press("k")
        Path(__file__).with_name("kernel.png").write_bytes(browser.screenshot())


if __name__ == "__main__":
    main()
