"""Every function gives NumPy's answer. A driver takes a second for a plan, so few are made."""

import numpy as np
import pytest

import simgpu
from tests.fft.cases import FUNCTIONS, assert_close, check_random_call, reference, values


@pytest.fixture(scope="module", params=["sim", "opencl", "check"])
def ctx(request):
    """Shared, so that the tests share plans."""
    with simgpu.Context(request.param) as context:
        yield context


def agree(ctx, name, data, view=lambda array: array, **options):
    result = getattr(simgpu.fft, name)(view(ctx.array(data)), **options)
    assert_close(result.numpy(), reference(name, view(data), **options))
    return result


def test_many_random_calls_on_four_simulated_devices():
    with simgpu.Context("sim", profile="islands") as ctx:
        for seed in range(600):
            check_random_call(ctx, seed)


@pytest.mark.parametrize("seed", range(len(FUNCTIONS)), ids=FUNCTIONS)
def test_a_random_call_on_the_driver(seed):
    with simgpu.Context("opencl") as ctx:
        check_random_call(ctx, seed)


def test_axes_of_length_one_among_others(ctx):
    agree(ctx, "fftn", values((3, 1, 2, 2), np.complex64))


def test_a_transposed_view_of_odd_length(ctx):
    agree(ctx, "fft", values((9, 4), np.complex64), lambda array: array.T)


@pytest.mark.parametrize("name", ["fft", "ifft"])
@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
def test_each_norm_counts_only_the_transformed_axis(ctx, name, norm):
    agree(ctx, name, values((4, 9), np.complex64), norm=norm)


def test_real_input_to_a_complex_transform(ctx):
    assert agree(ctx, "fft", values((4, 9), np.float32)).dtype == np.complex64


@pytest.mark.parametrize("name", FUNCTIONS)
def test_transforms_of_one_point(ctx, name):
    data = values((1, 1), np.float32 if name.startswith("r") else np.complex64)
    agree(ctx, name, data, **({"n": 1} if name[-1] == "t" else {"s": (1, 1), "axes": (0, 1)}))


@pytest.mark.parametrize("length", [8, 9])
def test_an_inverse_real_transform_ignores_the_imaginary_parts_of_its_end_bins(ctx, length):
    spectrum = values((4, 5), np.complex64)
    spectrum.imag[:, 0] = [1e9, np.nan, np.inf, 3]
    if length == 8:
        spectrum.imag[:, -1] = 1e9
    agree(ctx, "irfft", spectrum, n=length)


def test_a_2d_inverse_real_transform_leaves_the_spectrum_alone(ctx):
    data = values((4, 5), np.complex64)
    spectrum = ctx.array(data).copy(queue=ctx.device.queue)
    assert_close(simgpu.fft.irfft2(spectrum).numpy(), reference("irfft2", data))
    assert spectrum.device_dirty
    np.testing.assert_array_equal(spectrum.numpy(), data)


def test_the_rows_of_a_real_batch_do_not_spoil_each_other(ctx):
    data = values((4, 8), np.float32) * np.float32([[1e-15], [1e15], [np.nan], [1]])
    spectrum = simgpu.fft.rfft(ctx.array(data))
    forth, back = spectrum.numpy(), simgpu.fft.irfft(spectrum).numpy()
    for row in (0, 1, 3):
        assert_close(forth[row], reference("rfft", data[row]))
        assert_close(back[row], data[row])


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.uint64, np.float16])
def test_other_numbers_take_the_precision_that_numpy_gives_them(ctx, dtype):
    data = values((4, 9), dtype)
    assert agree(ctx, "fft", data).dtype == np.fft.fft(data).dtype


def test_the_input_may_be_out(ctx):
    data = values((4, 9), np.complex64)
    buffer = ctx.array(data)
    assert simgpu.fft.fft(buffer, out=buffer) is buffer
    assert_close(buffer.numpy(), reference("fft", data))
    simgpu.fft.ifft(buffer[::-1], out=buffer[::-1])
    assert_close(buffer.numpy(), data)


def test_out_may_overlap_the_input(ctx):
    data = values((5, 9), np.complex64)
    buffer = ctx.array(data)
    simgpu.fft.fft(buffer[:4], out=buffer[1:])
    assert_close(buffer.numpy(), np.vstack([data[:1], reference("fft", data[:4])]))


def test_a_real_transform_in_a_padded_array(ctx):
    data = values((4, 10), np.float32)
    buffer = ctx.array(data)
    result = simgpu.fft.rfft(buffer[:, :8], out=buffer.view(np.complex64))
    assert_close(result.numpy(), reference("rfft", data[:, :8]))


def test_aligned_views_inside_a_buffer_are_used_in_place(ctx):
    data = values((3, 1024), np.complex64)
    source, target = ctx.array(data), ctx.zeros(data.shape, np.complex64)
    packed = ctx.stats.bytes_packed
    simgpu.fft.fft(source[1, :36].reshape(4, 9), out=target[2, :36].reshape(4, 9))
    assert ctx.stats.bytes_packed == packed
    expected = np.zeros_like(data)
    expected[2, :36] = reference("fft", data[1, :36].reshape(4, 9)).ravel()
    assert_close(target.numpy(), expected)


def test_empty_batches_and_empty_input(ctx):
    assert simgpu.fft.rfft(ctx.empty((0, 8))).shape == (0, 5)
    agree(ctx, "fft", np.zeros((4, 0), np.complex64), n=9)


def test_data_filled_on_one_queue_is_transformed_on_another(ctx):
    for device in ctx.devices:
        for out_of_order in (False, True):
            data = ctx.empty((4, 9), np.complex64)
            data.fill(2, queue=ctx.device.new_queue())
            spectrum = simgpu.fft.fft(data, queue=device.new_queue(out_of_order))
            data.fill(5, queue=ctx.device.new_queue())
            assert_close(spectrum.numpy(), reference("fft", np.full((4, 9), 2)))
    assert not ctx.findings


@pytest.mark.parametrize(
    "name, options",
    [
        ("fftn", {"axes": ()}),
        ("fftn", {"s": (-1, 7), "axes": (0, 2)}),
        ("fftn", {"s": (3, 5, 2), "axes": (1, 1, 0)}),
        ("fft2", {"axes": (0, 1, 2)}),
        ("fftn", {"axes": range(2)}),
        ("irfftn", {"s": (4, -1), "axes": (0, 1)}),
        ("irfftn", {"axes": (2, 2)}),
    ],
)
def test_the_corners_of_numpys_arguments(sim, name, options):
    agree(sim, name, values((2, 3, 4), np.complex128), **options)


def test_lengths_without_axes_are_for_the_last_axes(sim):
    data = values((2, 3, 4), np.float64)
    result = simgpu.fft.rfftn(sim.array(data), s=(None, 6))
    assert_close(result.numpy(), np.fft.rfftn(data, (3, 6), (1, 2)))


def test_more_axes_than_any_library_takes(sim):
    agree(sim, "rfftn", values((2,) * 12, np.float64), axes=range(0, 12, 2))


def test_a_loop_in_its_steady_state_stays_ordered_with_other_queues_and_the_host(ctx):
    data = values((4, 9), np.complex64)
    signal, kept, other = ctx.array(data), ctx.empty((4, 9), np.complex64), ctx.device.new_queue()
    for turn in range(1, 4):
        for _ in range(3):
            simgpu.fft.ifft(simgpu.fft.fft(signal), out=kept)
            simgpu.fft.fft(kept, out=kept)
        expected = reference("fft", data)
        signal.fill(turn, queue=other)
        data[...] = turn
        assert_close(kept.copy(queue=other).numpy(), expected)
        assert_close(kept.numpy(), expected)
    assert not ctx.findings


def test_a_row_that_would_overflow_the_stack_of_a_cpu_work_group(ctx):
    agree(ctx, "fft", values(128_700, np.complex64))
