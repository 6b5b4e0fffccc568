"""Makes real calls into a library that is built on PyOpenCL, and saves each result.

python -m benchmarks.pyopencl_support.libraries FOLDER (gputools | silx | reikna)
"""

import sys
import traceback
from pathlib import Path

import numpy as np

_random = np.random.default_rng(0)
IMAGE = _random.random((48, 64), np.float32)
VOLUME = _random.random((12, 16, 20), np.float32)
KERNEL = _random.random((5, 5), np.float32)
SIGNAL = (IMAGE[:32] + 1j * IMAGE[16:]).astype(np.complex64)


def gputools_calls():
    import gputools as g
    from gputools.convolve import median_filter

    return {
        "convolve": lambda: g.convolve(IMAGE, KERNEL),
        "convolve_sep3": lambda: g.convolve_sep3(VOLUME, *KERNEL[:3]),
        "gaussian_filter": lambda: g.gaussian_filter(IMAGE, 2),
        "max_filter": lambda: g.max_filter(VOLUME, 3),
        "median_filter": lambda: median_filter(IMAGE, 3),
        "bilateral2": lambda: g.denoise.bilateral2(IMAGE, 3, 0.5),
        "nlm2": lambda: g.denoise.nlm2(IMAGE, 0.3, 1, 2),
        "scale": lambda: g.scale(VOLUME, 1.5),
        "rotate": lambda: g.rotate(VOLUME, angle=0.3),
        "integral_image": lambda: g.transforms.integral_image(IMAGE),
        "fft": lambda: g.fft(SIGNAL),
    }


def silx_calls():
    from silx.opencl import backprojection, convolution, image, medfilt, projection, statistics
    from silx.opencl.codec.byte_offset import ByteOffset

    counts = (IMAGE * 1000).astype(np.int32)
    angles = np.linspace(0, np.pi, 48, endpoint=False, dtype=np.float32)

    def byte_offset():
        codec = ByteOffset(dec_size=counts.size)
        return codec.decode(codec.encode_to_bytes(counts)).get()

    return {
        "medfilt2d": lambda: medfilt.medfilt2d(IMAGE, 3),
        "Convolution": lambda: convolution.Convolution(IMAGE.shape, KERNEL)(IMAGE),
        "Statistics": lambda: np.array(statistics.Statistics(template=IMAGE)(IMAGE)),
        "histogram": lambda: image.ImageProcessing(template=IMAGE).histogram(IMAGE, 16)[0],
        "Projection": lambda: projection.Projection((48, 48), angles)(IMAGE[:, :48].copy()),
        "Backprojection": lambda: backprojection.Backprojection(IMAGE.shape).backprojection(IMAGE),
        "ByteOffset": byte_offset,
    }


def reikna_calls():
    from reikna import algorithms, cluda, fft, linalg

    thread = cluda.ocl_api().Thread.create(interactive=False)
    counts = (IMAGE * 100).astype(np.int32).ravel()

    def run(computation, *arrays):
        out = thread.empty_like(computation.parameter.output)
        computation.compile(thread)(out, *map(thread.to_device, arrays))
        return out.get()

    add, columns = algorithms.predicate_sum, IMAGE.T.copy()
    return {
        "FFT": lambda: run(fft.FFT(SIGNAL), SIGNAL),
        "FFT of odd length": lambda: run(fft.FFT(odd := SIGNAL[0, :37].copy()), odd),
        "FFTShift": lambda: run(fft.FFTShift(IMAGE), IMAGE),
        "MatrixMul": lambda: run(linalg.MatrixMul(IMAGE, columns), IMAGE, columns),
        "Transpose": lambda: run(algorithms.Transpose(VOLUME), VOLUME),
        "Reduce": lambda: run(algorithms.Reduce(IMAGE, add(np.float32), axes=(1,)), IMAGE),
        "Scan": lambda: run(algorithms.Scan(counts, add(np.int32)), counts),
    }


LIBRARIES = {"gputools": gputools_calls, "silx": silx_calls, "reikna": reikna_calls}

if __name__ == "__main__":
    failures = 0
    for name, call in LIBRARIES[sys.argv[2]]().items():
        try:
            np.save(Path(sys.argv[1], f"{name}.npy"), call())
        except Exception:
            traceback.print_exc()
            failures += 1
    sys.exit(bool(failures))
