"""Remakes docs/trace.png. Run `python -m docs.trace_picture` in the checkout; needs Chromium."""

import tempfile
from pathlib import Path

import numpy as np

import simgpu
from tests.report.browser import launched

SOURCE = """
__kernel void scale(__global float *dst, __global const float *src, __constant float *gain) {
    dst[get_global_id(0)] = src[get_global_id(0)] * gain[0];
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


def main():
    with simgpu.Context("sim", trace=True, on_finding="collect") as ctx:
        pipeline(ctx)
    with tempfile.TemporaryDirectory() as folder, launched() as browser:
        page = Path(folder, "trace.html")
        ctx.trace.save(page)
        browser.open(page, "#step=6", size=(1200, 826))
        Path(__file__).with_name("trace.png").write_bytes(browser.screenshot())


if __name__ == "__main__":
    main()
