"""The check backend as a whole: its devices, its builds, and the simulator's own findings."""

import numpy as np
import pytest

import simgpu

DOUBLE = "__kernel void twice(__global int *a) { a[get_global_id(0)] *= 2; }"


def kinds(ctx):
    ctx.finish()
    return [finding.kind for finding in ctx.findings]


def test_the_simulator_takes_the_limits_of_the_real_devices(check):
    with simgpu.Context("opencl") as real:
        assert [(d.name, d.limits) for d in check.devices] == [
            (d.name, d.limits) for d in real.devices
        ]
    assert check.backend == "check"


def test_it_takes_the_selectors_of_opencl(check):
    with simgpu.Context(f"check:{check.device.name}") as chosen:
        assert chosen.device.name == check.device.name
    with pytest.raises(simgpu.BackendError, match="no OpenCL device matches 'abacus'"):
        simgpu.Context("check:abacus")


def test_other_backends_compare_nothing_and_ignore_tolerance():
    for backend in ("sim", "opencl"):
        with simgpu.Context(backend) as ctx, ctx.tolerance(rtol=0):
            ctx.array([1, 2]).to(ctx.device)
            assert (ctx.stats.bytes_compared, ctx.stats.bytes_not_compared) == (0, 0)


def test_a_missing_event_is_a_queue_race_and_no_divergence(check):
    device, data = check.device, np.arange(4, dtype=np.int32)
    twice, other = check.program(DOUBLE).twice, device.new_queue()
    with device.alloc(16) as memory:
        twice(memory, global_size=4, after=other.copy(memory, data))
        assert kinds(check) == []
        other.copy(memory, data)
        twice(memory, global_size=4)
        assert kinds(check) == ["queue-race"]


def test_an_array_changed_under_a_copy_is_a_host_race(check):
    data = np.arange(4, dtype=np.int32)
    with check.device.alloc(16) as memory:
        check.device.queue.copy(memory, data)
        data[0] = 9
        assert kinds(check) == ["host-race"]


def test_use_host_is_right_with_maps_and_a_finding_without(check):
    data, queue = np.arange(4, dtype=np.int32), check.device.queue
    twice = check.program(DOUBLE).twice
    with check.device.use_host(data) as memory:
        with queue.map(memory, "rw", np.int32) as array:
            array += 1
        twice(memory, global_size=4)
        with queue.map(memory, "r", np.int32) as array:
            assert array.tolist() == [2, 4, 6, 8]
        assert kinds(check) == []
        data[0] = 50
        twice(memory, global_size=4)
        with queue.map(memory, "r"):
            pass
    assert kinds(check) == ["unmapped-write"]


def test_memory_freed_under_pending_commands_stays_on_the_device_for_them(check):
    check.pool.enabled = False
    result = np.zeros(4, np.int32)
    with check.device.alloc(16) as memory:
        check.device.queue.fill(memory, np.int32(7))
        check.device.queue.copy(result, memory)
    check.device.alloc(16).free()
    assert kinds(check) == [] and result.tolist() == [7] * 4


def test_crops_and_strides_are_compared_on_every_device(check):
    expected = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
    buffer = check.array(expected)
    for device in check.devices:
        buffer[1:, 1:3].to(device)
        buffer[:, ::2, 1].fill(-1, queue=device.queue)
        expected[:, ::2, 1] = -1
    buffer[0] = buffer[2, ::-1]
    expected[0] = expected[2, ::-1]
    np.testing.assert_array_equal(buffer.numpy(), expected)
    assert kinds(check) == [] and check.stats.bytes_compared >= 2 * check.stats.bytes_to_host > 0


def test_printf_prints_once_and_still_evaluates_its_arguments(check, capfd):
    source = '__kernel void say(__global int *a) { printf("%d!\\n", a[0]++); }'
    value = check.full(1, 41, np.int32)
    check.program(source).say(value, global_size=1)
    assert value.numpy()[0] == 42 and kinds(check) == []
    assert capfd.readouterr().out == "41!\n"


def test_relaxed_math_keeps_its_macro_but_does_not_relax_the_device(check):
    source = """__kernel void sum(__global float *a) {
        a[0] = (a[0] + a[1]) - a[1] + __FAST_RELAXED_MATH__;
    }"""
    values = check.array([3, 1e9], np.float32)
    check.program(source, options="-cl-fast-relaxed-math").sum(values, global_size=1)
    assert values.numpy()[0] == 1 and kinds(check) == []


def test_images_are_compared(check):
    source = """__kernel void flip(__write_only image2d_t to, __read_only image2d_t from) {
        int x = get_global_id(0), y = get_global_id(1);
        write_imagef(to, (int2)(x, y), read_imagef(from, (int2)(3 - x, y)));
    }"""
    pixels = np.arange(32, dtype=np.float32).reshape(2, 4, 4)
    flipped = check.empty(pixels.shape)
    check.program(source).flip(flipped, check.array(pixels), global_size=(4, 2))
    np.testing.assert_array_equal(flipped.numpy(), pixels[:, ::-1])
    assert kinds(check) == [] and check.stats.bytes_not_compared == 0


def test_a_signature_that_depends_on_the_compiler_is_refused(check):
    source = """
    #if defined(__clang__) || defined(__NV_CL_C_VERSION)
    __kernel void store(__global long *a) { a[0] = 1; }
    #else
    __kernel void store(__global char *a) { a[0] = 1; }
    #endif"""
    with pytest.raises(simgpu.BuildError, match="different parameters for kernel `store`"):
        check.program(source)


def test_a_source_error_has_the_users_line(check):
    with pytest.raises(simgpu.BuildError) as raised:
        check.program("\n__kernel void k() { oops; }")
    assert raised.value.line == 2


def test_any_installed_backend_can_be_the_device():
    with simgpu.Context("check:sim", profile="quad") as ctx:
        buffer = ctx.array(np.arange(4, dtype=np.int32))
        ctx.program(DOUBLE).twice(buffer, global_size=4, queue=ctx.devices[3].queue)
        assert buffer.numpy().tolist() == [0, 2, 4, 6] and ctx.stats.bytes_compared == 48
