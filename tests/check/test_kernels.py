"""What `check` compares in a kernel's output, and what it lets pass.

Drivers define `__clang__` or a vendor's macro and the simulator defines none, which is how these
kernels make the two sides disagree on purpose.
"""

import threading

import numpy as np
import pytest

import simgpu

SOURCE = """
#if defined(__clang__) || defined(__GNUC__) || defined(__NV_CL_C_VERSION)
#define ON_DEVICE 1
#else
#define ON_DEVICE 0
#endif
#define I get_global_id(0)
typedef struct { char tag; float3 position; int hits[2]; } Particle;

__kernel void bump(__global int *first, __global int *second, int from) {
    first[I] += 1;
    second[I] = 10 * I + (ON_DEVICE && I >= from);
}
__kernel void stretch(__global float *out, __global const float *in, float factor, float shift) {
    out[I] = ON_DEVICE ? in[I] * factor + shift : in[I];
}
__kernel void stray(__global int *out) { out[ON_DEVICE ? 5 : 0] = 1; }
__kernel void particles(__global Particle *out, int wrong) {
    Particle p = {1, (float3)(1.0f, 2.0f, 3.0f), {4, 5}};
    p.hits[1] += ON_DEVICE && I == wrong;
    out[I] = p;
}
__kernel void fused(__global float *out, __global const float *a) {
    out[I] = a[I] * a[I] - a[I + get_global_size(0)];
}
__kernel void cancel(__global float *out, __global const float *x, float error) {
    out[I] = exp(x[I]) - 1.0f - x[I] + sin(x[I]) - x[I] + ON_DEVICE * error;
}
__kernel void through_cast(__global char *out, __global const float *x) {
    ((__global float *)out)[I] = pow(x[I], 1.7f) + tgamma(x[I]);
}
__kernel void compact(__global int *kept, __global int *count, __global const int *in) {
    if (in[I] % 3) kept[atomic_inc(count)] = in[I];
}
__kernel void histogram(__global int *bins, __global const int *in) {
    atomic_inc(bins + in[I] % 4);
}
__kernel void decided(__global int *cut, __global int *branch, __global const float *x) {
    cut[I] = (int)(exp(x[I]) * 1e6f);
    if (sin(x[I]) > 0.5f) branch[I] = 1;
}
__kernel void sizes(__global int *out) { out[I] = get_local_size(0) * 1000 + __LINE__; }
__kernel void overrun(__global int *out, int reach) { out[I * reach] = 1 + ON_DEVICE; }
__kernel void spin(__global int *out) { while (out[0] == 0) {} }
"""
N = 256


@pytest.fixture(scope="module")
def shared():
    """One context and one build for the tests that raise what they find."""
    with simgpu.Context("check", step_limit=10_000) as context:
        yield context, context.program(SOURCE)


@pytest.fixture
def ctx(shared):
    return shared[0]


@pytest.fixture
def program(shared):
    return shared[1]


def ramp(ctx, low=1.0, high=2.0):
    return ctx.array(np.linspace(low, high, N, dtype=np.float32))


def finding_of(event):
    with pytest.raises(simgpu.HazardError) as raised:
        event.wait()
    return raised.value.finding


def counts(ctx, launch):
    """Return the bytes that a launch on resident buffers compared, and those that it did not."""
    before = ctx.stats
    launch()
    after = ctx.stats
    ctx.finish()
    return (
        after.bytes_compared - before.bytes_compared,
        after.bytes_not_compared - before.bytes_not_compared,
    )


def resident(ctx, values):
    return ctx.array(values).to(ctx.device)


def test_a_divergence_names_the_command_the_argument_the_index_and_both_values(ctx, program):
    first, second = ctx.zeros(8, np.int32), ctx.zeros(8, np.int32)
    finding = finding_of(program.bump(first, second, 5, global_size=8))
    assert (finding.kind, finding.kernel) == ("divergence", "bump")
    assert finding.site.filename == __file__ and "program.bump(" in finding.site.text
    assert "3 values of `second`" in finding.summary
    assert [line.split()[:3] for line in finding.details[:2]] == [
        ["first", "at", "second[5]"],
        ["simulator", "50"],
    ]
    assert finding.details[2].split()[:2] == ["device", "51"]


def test_equal_results_are_silent_and_all_counted(ctx, program):
    first, second = (resident(ctx, np.zeros(8, np.int32)) for _ in range(2))
    assert counts(ctx, lambda: program.bump(first, second, 8, global_size=8)) == (64, 0)
    assert second.numpy().tolist() == list(range(0, 80, 10))


def test_both_sides_go_on_from_the_values_of_the_device(ctx, program):
    first, second = ctx.zeros(8, np.int32), ctx.zeros(8, np.int32)
    finding_of(program.bump(first, second, 7, global_size=8))
    program.bump(second, first, 8, global_size=8).wait()
    assert second.numpy()[-2:].tolist() == [61, 72]


def test_rounding_does_not_build_up(ctx, program):
    values, factor = ctx.full(N, 1.0), np.float32(1 + 2e-6)
    expected = np.float32(1)
    for _ in range(50):
        program.stretch(values, values, factor, 0.0, global_size=N)
        expected *= factor
    assert (values.numpy() == expected).all()


def test_elements_that_the_simulator_did_not_write_are_compared_too(ctx, program):
    finding = finding_of(program.stray(ctx.zeros(8, np.int32), global_size=1))
    assert "2 values" in finding.summary


def test_a_write_into_the_gap_of_a_strided_view_is_seen(ctx, program):
    gaps = simgpu.strided(resident(ctx, np.zeros(8, np.int32))[::2])
    assert "2 values" in finding_of(program.stray(gaps, global_size=1)).summary


@pytest.mark.parametrize("factor, agrees", [(1 + 2e-6, True), (1 + 1e-4, False), (np.nan, False)])
def test_floats_match_within_a_few_ulps(ctx, program, factor, agrees):
    out = ctx.empty(N)
    event = program.stretch(out, ramp(ctx), factor, 0.0, global_size=N)
    if agrees:
        event.wait()
        np.testing.assert_array_equal(out.numpy(), ramp(ctx).numpy() * np.float32(factor))
    else:
        assert f"{N} values" in finding_of(event).summary


def test_a_small_float_beside_large_ones_is_held_to_its_own_size(ctx, program):
    values = ctx.array([1e9, 1e-3], np.float32)
    finding = finding_of(program.stretch(ctx.empty(2), values, 1.0, 1e-4, global_size=2))
    assert "out[1]" in finding.details[0]


def test_nan_infinity_and_flushed_subnormals_match(ctx, program):
    out, values = ctx.empty(4), ctx.array([np.nan, np.inf, -np.inf, 1e-40], np.float32)
    program.stretch(out, values, 0.5, 0.0, global_size=4).wait()
    assert np.isnan(out.numpy()[0])


def test_tolerance_holds_for_the_commands_enqueued_in_its_block(ctx, program):
    def launch(factor, shift=0.0):
        return program.stretch(ctx.empty(N), ramp(ctx), factor, shift, global_size=N)

    with ctx.tolerance(rtol=1e-2):
        launch(1.001)
        with ctx.tolerance(atol=0.5):
            launch(1.001, 0.5)
        assert finding_of(launch(1.001, 0.5)).kind == "divergence"
        launch(1.001)
    ctx.finish()
    assert finding_of(launch(1.001)).kind == "divergence"
    with ctx.tolerance(rtol=0):
        assert finding_of(launch(1 + 2e-7)).kind == "divergence"


def test_tolerance_is_for_one_thread_and_never_for_integers(ctx, program):
    events = []

    def launch():
        events.append(program.stretch(ctx.empty(N), ramp(ctx), 1.001, 0.0, global_size=N))

    with ctx.tolerance(rtol=1, atol=100):
        thread = threading.Thread(target=launch)
        thread.start()
        thread.join()
        assert finding_of(events[0]).kernel == "stretch"
        first, second = ctx.zeros(8, np.int32), ctx.zeros(8, np.int32)
        assert finding_of(program.bump(first, second, 7, global_size=8)).kernel == "bump"


def test_structs_are_compared_by_member_and_without_their_padding(ctx, program):
    out = resident(ctx, np.zeros(4, simgpu.dtype_of(program, "Particle")))
    members = 1 + 3 * 4 + 2 * 4
    launch = lambda: program.particles(out, -1, global_size=4)  # noqa: E731
    assert counts(ctx, launch) == (4 * members, out.nbytes - 4 * members)
    assert "out[2].hits[1]" in finding_of(program.particles(out, 2, global_size=4)).details[0]


def test_the_device_does_not_fuse_a_multiply_and_an_add(ctx, program):
    a = np.linspace(1, 2, N, dtype=np.float32)
    out = ctx.empty(N)
    program.fused(out, ctx.array(np.concatenate([a, a * a])), global_size=N)
    assert not out.numpy().any()


def test_legal_errors_that_cancellation_magnifies_pass_but_larger_ones_do_not(ctx, program):
    x = ramp(ctx, 1e-4, 1e-2)
    program.cancel(ctx.empty(N), x, 2e-7, global_size=N).wait()
    assert finding_of(program.cancel(ctx.empty(N), x, 1e-4, global_size=N)).kind == "divergence"


def test_an_inexact_float_stored_through_a_cast_may_differ(ctx, program):
    out, x = ctx.empty(N), ramp(ctx)
    program.through_cast(out, x, global_size=N)
    assert out.numpy()[0] == pytest.approx(2)


def test_never_written_bytes_are_not_compared_and_stay_poison(ctx, program):
    out, values = ctx.empty(N), ramp(ctx).to(ctx.device)
    launch = lambda: program.stretch(out, values, 1.0, 0.0, global_size=N // 4)  # noqa: E731
    assert counts(ctx, launch) == (N, 3 * N)
    assert np.isnan(out.numpy()[N // 4 :]).all()


def test_what_depends_on_the_order_of_atomics_is_not_compared(ctx, program):
    values = np.arange(4 * N, dtype=np.int32)
    kept, count = ctx.empty(4 * N, np.int32), resident(ctx, np.zeros(1, np.int32))
    source = resident(ctx, values)
    launch = lambda: program.compact(kept, count, source, global_size=4 * N)  # noqa: E731
    assert counts(ctx, launch) == (4, kept.nbytes)
    found = kept[: count.numpy()[0]]
    assert sorted(found.numpy()) == [value for value in values if value % 3]

    bins = resident(ctx, np.zeros(4, np.int32))
    assert counts(ctx, lambda: program.histogram(bins, found, global_size=len(found))) == (16, 0)


def test_what_an_inexact_built_in_decides_is_compared_unless_it_is_too_close_to_call(ctx, program):
    cut, branch = (resident(ctx, np.zeros(N, np.int32)) for _ in range(2))
    x = ramp(ctx, 0, 1).to(ctx.device)
    assert counts(ctx, lambda: program.decided(cut, branch, x, global_size=N)) == (4 * N, 4 * N)
    np.testing.assert_allclose(cut.numpy(), np.exp(x.numpy()) * 1e6, atol=2)


@pytest.mark.parametrize(("real", "expected"), [("float", (4 * N, 0)), ("double", (0, 8 * N))])
def test_smoothstep_is_compared_only_for_floats(ctx, real, expected):
    step = ctx.elementwise(f"{real} *x", f"x[i] = smoothstep(({real})0, ({real})1, x[i])")
    t = np.linspace(0, 1, N, dtype=real[0])
    x = resident(ctx, t)
    assert counts(ctx, lambda: step(x)) == expected
    np.testing.assert_allclose(x.numpy(), t * t * (3 - 2 * t), atol=1e-5)


def test_both_sides_get_one_local_size_and_the_same_line_numbers(ctx, program):
    out = ctx.empty(3000, np.int32)
    program.sizes(out, global_size=3000)
    line = next(n for n, text in enumerate(SOURCE.split("\n"), 1) if "void sizes" in text)
    assert set(out.numpy() % 1000) == {line}


def test_a_faulty_kernel_never_reaches_the_driver(ctx, program):
    out = resident(ctx, np.zeros(4, np.int32))
    assert finding_of(program.spin(out, global_size=1)).kind == "no-progress"
    assert finding_of(program.overrun(out, 1 << 29, global_size=4)).kind == "out-of-bounds"
    # The device would have written 2. It goes on from what the simulator wrote.
    program.bump(out, ctx.zeros(4, np.int32), 4, global_size=4)
    assert out.numpy().tolist() == [2, 1, 1, 1]


def test_an_allowed_fault_is_still_kept_from_the_driver(check):
    source = "__kernel void overrun(__global int *out) { out[get_global_id(0) << 29] = 1; }"
    check.allow("out-of-bounds")
    out, kernel = resident(check, np.zeros(4, np.int32)), check.program(source).overrun
    assert counts(check, lambda: kernel(out, global_size=4)) == (0, 16)
    assert out.numpy().tolist() == [1, 0, 0, 0] and not check.findings
