"""Makes real calls into a library that reaches OpenCL through its C API, and saves each result.

python -m benchmarks.native_support.libraries FOLDER (halide | tinygrad | pyclesperanto | pyvkfft)
"""

import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

_random = np.random.default_rng(0)
IMAGE = _random.random((96, 128), np.float32)
VOLUME = _random.random((12, 16, 20), np.float32)


def halide_calls():
    import halide as hl

    target = hl.get_host_target().with_feature(hl.TargetFeature.OpenCL)
    x, y, xi, yi = map(hl.Var, ("x", "y", "xi", "yi"))

    def blurred(source, shared):
        across, down = hl.Func(), hl.Func()
        across[x, y] = (source[x - 1, y] + source[x, y] + source[x + 1, y]) / 3
        down[x, y] = (across[x, y - 1] + across[x, y] + across[x, y + 1]) / 3
        down.compute_root().gpu_tile(x, y, xi, yi, 16, 8)
        if shared:
            across.compute_at(down, x).gpu_threads(x, y)
        return down

    def edged(image):
        return hl.BoundaryConditions.repeat_edge(hl.Buffer(image.copy()).copy())

    def realized(stage):
        result = stage.realize(list(IMAGE.shape[::-1]), target)
        result.copy_to_host()
        return np.array(result)

    def into_a_slice():
        whole = hl.Buffer(np.zeros((3, *IMAGE.shape), np.float32)).copy()
        whole.device_malloc(target)
        whole.set_host_dirty()
        whole.copy_to_device(target)
        part = whole.sliced(2, 1)
        blurred(edged(IMAGE), shared=False).realize(part, target)
        part.copy_to_host()
        return np.array(whole)

    def from_six_threads():
        given = hl.ImageParam(hl.Float(32), 2)
        stage = hl.BoundaryConditions.repeat_edge(given)
        for _ in range(30):
            stage = blurred(stage, shared=False)
        pipeline = stage.compile_to_callable([given], target)

        def call(number):
            result = hl.Buffer(hl.Float(32), list(IMAGE.shape[::-1]))
            source = hl.Buffer(IMAGE + np.float32(number)).copy()
            source.set_host_dirty()
            pipeline(source, result)
            result.copy_to_host()
            return np.array(result)

        with ThreadPoolExecutor(6) as threads:
            return np.stack(list(threads.map(call, range(6))))

    return {
        "blur_in_tiles": lambda: realized(blurred(edged(IMAGE), shared=True)),
        "into_a_slice": into_a_slice,
        "thirty_stages_six_threads": from_six_threads,
    }


def tinygrad_calls():
    os.environ |= {"DEV": "CL", "CACHELEVEL": "0"}
    from tinygrad import Tensor

    image, volume = Tensor(IMAGE), Tensor(VOLUME)

    def gradient():
        weights = Tensor(IMAGE.T[:, :10].copy())
        loss = (image @ weights).relu().log_softmax().mean()
        return loss.gradient(weights)[0]

    def attention():
        heads = image.reshape(1, 4, 96, 32)
        return heads.scaled_dot_product_attention(heads, heads, is_causal=True)

    filters = Tensor(IMAGE[:4, :108].reshape(4, 12, 3, 3).copy())
    calls = {
        "matmul": lambda: image @ image.T,
        "softmax": lambda: image.softmax(),
        "conv2d": lambda: volume.unsqueeze(0).conv2d(filters, padding=1),
        "max_pool": lambda: volume.unsqueeze(0).max_pool2d(),
        "layernorm": lambda: image.layernorm(),
        "cumsum": lambda: image.cumsum(1),
        "argmax": lambda: image.argmax(1),
        "sort": lambda: image[0].sort()[0],
        "random": lambda: (Tensor.manual_seed(1), Tensor.rand(64, 64))[1],
        "attention": attention,
        "gradient": gradient,
    }
    return {name: lambda call=call: call().numpy() for name, call in calls.items()}


def pyclesperanto_calls():
    import pyclesperanto as cle

    def labels():
        return cle.connected_component_labeling(cle.gaussian_blur(IMAGE, None, 2, 2) > 0.53)

    calls = {
        "gaussian_blur": lambda: cle.gaussian_blur(VOLUME, None, 1, 2, 1),
        "median": lambda: cle.median(IMAGE, None, 1, 1),
        "top_hat": lambda: cle.top_hat(IMAGE, None, 3, 3),
        "sobel": lambda: cle.sobel(IMAGE),
        "threshold_otsu": lambda: cle.threshold_otsu(IMAGE),
        "labels": labels,
        "voronoi_otsu": lambda: cle.voronoi_otsu_labeling(IMAGE, None, 2, 1),
        "projection": lambda: cle.maximum_z_projection(VOLUME),
        "sum": lambda: cle.sum_of_all_pixels(IMAGE),
        "histogram": lambda: cle.histogram(IMAGE, None, 16, 0, 1),
        "rotate": lambda: cle.rotate(IMAGE, None, angle_z=20),
        "matmul": lambda: cle.multiply_matrix(IMAGE, IMAGE.T.copy()),
    }
    return {name: lambda call=call: np.asarray(call()) for name, call in calls.items()}


def pyvkfft_calls():
    import pyopencl as cl
    import pyopencl.array
    from pyvkfft import fft

    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    signal = (IMAGE[:48] + 1j * IMAGE[48:]).astype(np.complex64)

    def on_device(function, array, **options):
        array = cl.array.to_device(queue, np.ascontiguousarray(array))
        return lambda: function(array, **options).get()

    return {
        "fft2": on_device(fft.fftn, signal),
        "inverse": on_device(fft.ifftn, signal, ndim=1),
        "real": on_device(fft.rfftn, IMAGE),
        "volume": on_device(fft.fftn, VOLUME.astype(np.complex64)),
        "prime": on_device(fft.fftn, signal[:4, :97], ndim=1),
        "double": on_device(fft.fftn, signal.astype(np.complex128)),
        "long": on_device(fft.fftn, np.tile(signal[:32].ravel(), 16)),
        "dct": on_device(fft.dctn, IMAGE),
    }


LIBRARIES = {
    "halide": halide_calls,
    "tinygrad": tinygrad_calls,
    "pyclesperanto": pyclesperanto_calls,
    "pyvkfft": pyvkfft_calls,
}

if __name__ == "__main__":
    for name, call in LIBRARIES[sys.argv[2]]().items():
        try:
            np.save(Path(sys.argv[1], name), call())
        except Exception:
            traceback.print_exc()
