"""Real work runs under `check` with no divergence, and is really compared."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import simgpu
from benchmarks import simulator_kernels as kernels
from benchmarks.corpus.sources import missing_packages
from benchmarks.simulator import CASES, measure
from benchmarks.simulator import check as assert_expected
from tests.fft.cases import check_random_call

SMALL = {
    kernels.saxpy: 1024,
    kernels.matrix_product: 32,
    kernels.stencil: 32,
    kernels.reduction: 1024,
    kernels.scan: 1024,
    kernels.histogram: 1024,
    kernels.mandelbrot: 32,
    kernels.n_body: 256,
    kernels.bilateral_filter: 32,
    kernels.azimuthal_integration: 8,
    kernels.one_item: 100,
    kernels.straggler: 1,
    kernels.float_bins: 1024,
}


@pytest.mark.parametrize("name, make", CASES.items())
def test_a_benchmark_kernel(name, make):
    if name in kernels.PUBLISHED and (missing := missing_packages()):
        pytest.skip(f"its source comes with packages that are not installed: {missing}")
    case = make(SMALL[make])
    _, result = measure(case, "check", repeats=1)
    if case.expected is not None:
        assert_expected(name, result, case.expected)


def test_threads_share_one_context_under_a_tight_limit():
    def work(start):
        values = ctx.full(500, start, np.int32)
        for _ in range(20):
            values = values.copy(queue=ctx.device.new_queue())
            increment(values[1:])
        return values.numpy()

    with simgpu.Context("check", memory_limit=10_000) as ctx, ThreadPoolExecutor(4) as threads:
        increment = ctx.elementwise("int *a", "a[i] += 1")
        for start, result in enumerate(threads.map(work, range(4))):
            assert result.tolist() == [start] + [start + 20] * 499
        assert not ctx.stats.bytes_not_compared


@pytest.mark.parametrize("seed", [0, 2, 3, 7])
def test_a_random_fft(check, seed):
    check_random_call(check, seed)
    assert not check.findings and check.stats.bytes_compared


def test_an_fft_is_held_to_the_largest_magnitude_of_each_transform(check):
    # Most bins of a pure tone are rounding noise, which no two libraries share.
    tone = np.exp(2j * np.pi * np.arange(9) / 9).astype(np.complex64)
    rows = check.array(np.array([tone, tone * 1e9, tone * np.nan, tone]))
    assert abs(simgpu.fft.fft(rows).numpy()[0, 1]) == pytest.approx(9)
    assert not check.findings and check.stats.bytes_not_compared == tone.nbytes
    with check.tolerance(rtol=1e-12):
        simgpu.fft.fft(rows).numpy()
    (finding,) = check.findings
    assert finding.kind == "divergence" and "after FFT" in finding.summary
