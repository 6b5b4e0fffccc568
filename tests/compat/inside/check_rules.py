"""Each misuse is refused with OpenCL's code for it, and a reason."""

import numpy as np
import pyopencl as cl
import pytest

from tests.compat.inside.helpers import RGBA_FLOAT, ints, mf, upload

IV = "INVALID_VALUE"
READ, WRITE = cl.map_flags.READ, cl.map_flags.WRITE
R_FLOAT = cl.ImageFormat(cl.channel_order.R, cl.channel_type.FLOAT)

# By code, the statements for which PoCL gives it too.
AGREED = {
    "INVALID_BUFFER_SIZE": [
        "cl.Buffer(ctx, 0, 0)",
        "cl.Buffer(ctx, 0, 1 << 60)",
        "buf.get_sub_region(0, 0)",
    ],
    IV: [
        "cl.Buffer(ctx, mf.USE_HOST_PTR | mf.COPY_HOST_PTR, hostbuf=ints(4))",
        "cl.Buffer(ctx, mf.USE_HOST_PTR | mf.ALLOC_HOST_PTR, hostbuf=ints(4))",
        "cl.Buffer(ctx, mf.READ_ONLY | mf.WRITE_ONLY, 4)",
        "cl.Buffer(ctx, mf.HOST_READ_ONLY | mf.HOST_NO_ACCESS, 4)",
        "cl.Buffer(ctx, mf.COPY_HOST_PTR, 17, hostbuf=ints(4))",
        "buf.release(); buf.release()",
        "buf.get_sub_region(1024, 4096)",
        "cl.Buffer(ctx, mf.READ_ONLY, 64).get_sub_region(0, 4, mf.READ_WRITE)",
        "buf[::2]",
        "copy(ints(1025), buf)",
        "copy(buf, ints(4), dst_offset=4081)",
        "copy(buf, upload(ctx, ints(4)), byte_count=0)",
        "copy(buf, upload(ctx, ints(4)), src_offset=4)",
        "rect(region=(0, 1))",
        "rect(region=(8, 2), buffer_pitches=(4,))",
        "rect(region=(8, 2, 2), buffer_pitches=(8, 8))",
        "rect(region=(8, 2, 2), buffer_pitches=(8, 20))",
        "rect(region=(8, 2), buffer_pitches=(4096,))",
        "fill(buf, np.zeros(3, np.int32), 0, 12)",
        "fill(buf, np.int32(0), 2, 8)",
        "fill(buf, np.int32(0), 0, 6)",
        "fill(buf, np.int32(0), 4096, 4)",
        "map(READ, 0, 0)",
        "map(READ, 4090, 8)",
        "base = map(READ, 0, 8).base; base.release().wait(); base.release()",
        "prg.twice(queue, (4, 4), (2,), buf)",
        "prg.add(queue, (4,), None, buf, buf, 1)",
        "cl.wait_for_events([])",
        "cl.UserEvent(ctx).set_status(cl.command_execution_status.RUNNING)",
        "copy(ints(64), image, origin=(3, 0), region=(2, 1))",
        "buf.get_host_array(4, np.int32)",
    ],
    "INVALID_HOST_PTR": [
        "cl.Buffer(ctx, mf.COPY_HOST_PTR, 4)",
        "cl.Buffer(ctx, 0, hostbuf=ints(4))",
    ],
    "MISALIGNED_SUB_BUFFER_OFFSET": ["buf[4:8]"],
    "INVALID_MEM_OBJECT": ["buf[0:1024][0:4]"],
    "INVALID_OPERATION": [
        "copy(ints(1), cl.Buffer(ctx, mf.HOST_WRITE_ONLY, 4))",
        "copy(cl.Buffer(ctx, mf.HOST_READ_ONLY, 4), ints(1))",
        "cl.enqueue_map_buffer(queue, cl.Buffer(ctx, mf.HOST_NO_ACCESS, 4), READ, 0, 4, 'u1')",
        "gate = cl.UserEvent(ctx); gate.set_status(0); gate.set_status(0)",
    ],
    "MEM_COPY_OVERLAP": [
        "copy(buf, buf, byte_count=8, dst_offset=4)",
        "copy(buf[0:2048], buf[1024:3072])",
        "copy(buf, buf, src_origin=(0, 0), dst_origin=(0, 1), region=(8, 2))",
    ],
    "INVALID_CONTEXT": [
        "copy(ints(1), upload(other, ints(1)))",
        "cl.enqueue_marker(queue, wait_for=[cl.enqueue_marker(cl.CommandQueue(other))])",
        "prg.twice(cl.CommandQueue(other), (1,), None, buf)",
    ],
    "INVALID_WORK_GROUP_SIZE": [
        "prg.twice(queue, (10,), (4,), buf)",
        "prg.fours(queue, (8,), (8,), buf)",
        "prg.fours(queue, (8,), None, buf)",
        "prg.twice(queue, (1024, 1024), (1024, 1024), buf)",
    ],
    "INVALID_WORK_DIMENSION": ["prg.twice(queue, (1, 1, 1, 1), None, buf)"],
    "INVALID_KERNEL_ARGS": ["cl.enqueue_nd_range_kernel(queue, prg.twice, (1,), None)"],
    "INVALID_ARG_INDEX": ["prg.twice.set_arg(1, buf)"],
    "INVALID_ARG_SIZE": [
        "prg.add.set_arg(2, np.int64(1))",
        "prg.add.set_arg(2, buf)",
        "prg.add.set_arg(0, ints(4))",
        "prg.reverse.set_arg(1, cl.LocalMemory(0))",
    ],
    "INVALID_ARG_VALUE": ["prg.reverse.set_arg(1, buf)"],
    "INVALID_KERNEL_NAME": ["cl.Kernel(prg, 'twise')"],
    "INVALID_PROGRAM_EXECUTABLE": ["cl.Kernel(cl.Program(ctx, 'kernel void k() {}'), 'k')"],
    "INVALID_BINARY": ["cl.Program(ctx, ctx.devices, [b'no binary at all'])"],
    "INVALID_BUILD_OPTIONS": ["cl.Program(ctx, 'kernel void k() {}').build('-no-such-option')"],
    "BUILD_PROGRAM_FAILURE": ["cl.Program(ctx, 'kernel void k() { x = 1; }').build()"],
    "PROFILING_INFO_NOT_AVAILABLE": ["e = cl.enqueue_marker(queue); e.wait(); e.profile.end"],
    "IMAGE_FORMAT_MISMATCH": [
        "copy(cl.create_image(ctx, 0, R_FLOAT, (4, 4)), image,"
        " src_origin=(0, 0), dest_origin=(0, 0), region=(1, 1))"
    ],
}
# What the specification, or another driver, refuses with a code that PoCL 3.1 does not give.
STRICTER = {
    IV: [
        "copy(buf, ints(0))",
        "copy(ints(0), buf)",
        "cl.enqueue_map_buffer(queue, buf, READ, 0, (2,), np.int32, strides=(16,))",
        "rect(region=(8, 100))",
        "copy(buf, buf, src_origin=(0, 0), dst_origin=(0, 9), region=(8, 2), dst_pitches=(16,))",
        "map(READ | cl.map_flags.WRITE_INVALIDATE_REGION, 0, 8)",
        "copy(ints(1), image, origin=(0, 0), region=(4, 4))",
        "cl.Sampler(ctx, False, cl.addressing_mode.REPEAT, cl.filter_mode.NEAREST)",
    ],
    "INVALID_OPERATION": ["first = map(WRITE, 0, 8); map(WRITE, 4, 8)"],
    "INVALID_CONTEXT": ["prg.twice.set_arg(0, upload(other, ints(1)))"],
    "INVALID_GLOBAL_WORK_SIZE": ["prg.twice(queue, (0,), None, buf)"],
    "OUT_OF_RESOURCES": [
        "prg.reverse(queue, (4,), (4,), buf, cl.LocalMemory(1 << 30))",
        "prg.lookup(queue, (1,), None, buf, cl.Buffer(ctx, 0, 1 << 20))",
    ],
    "MEM_OBJECT_ALLOCATION_FAILURE": [
        "held = [cl.Buffer(other, 0, size) for size in [other.devices[0].max_mem_alloc_size] * 5]"
    ],
    "INVALID_ARG_VALUE": [
        "prg.twice.set_arg(0, image)",
        "prg.layer.set_arg(1, image)",
        "prg.shift.set_arg(1, cl.create_image(ctx, mf.READ_ONLY, R_FLOAT, (4, 4)))",
    ],
    "INVALID_MEM_OBJECT": ["prg.shift.set_arg(0, buf)", "prg.twice.set_arg(0, np.int64(1))"],
    "INVALID_WORK_ITEM_SIZE": ["prg.twice(queue, (1, 1, 1 << 20), (1, 1, 1 << 20), buf)"],
    "INVALID_IMAGE_SIZE": ["cl.create_image(ctx, 0, R_FLOAT, (1 << 20, 1))"],
    "INVALID_SAMPLER": ["prg.shift.set_arg(2, buf)"],
    "KERNEL_ARG_INFO_NOT_AVAILABLE": [
        "cl.Program(ctx, 'kernel void k(int a) {}').build().k"
        ".get_arg_info(0, cl.kernel_arg_info.NAME)"
    ],
    "PROFILING_INFO_NOT_AVAILABLE": [
        "cl.enqueue_marker(cl.CommandQueue(ctx, None, 2)).profile.end"
    ],
    "IMAGE_FORMAT_NOT_SUPPORTED": [
        "cl.create_image(ctx, 0, cl.ImageFormat(cl.channel_order.BGRA, cl.channel_type.FLOAT),"
        " (4, 4))"
    ],
    "DEVICE_NOT_FOUND": ["cl.Context(dev_type=cl.device_type.CPU)"],
    "COMPILE_PROGRAM_FAILURE": [
        "cl.Program(ctx, '').compile(headers=[('../h.h', cl.Program(ctx, ''))])"
    ],
    "LINK_PROGRAM_FAILURE": [
        "cl.link_program(ctx, [cl.Program(ctx, 'void f(); kernel void k() { f(); }').compile()])"
    ],
    "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST": [
        "gate = cl.UserEvent(ctx); e = cl.enqueue_marker(queue, [gate]);"
        " gate.set_status(-1); e.wait()"
    ],
}


def cases(table, mark):
    return [pytest.param(code, s, marks=mark, id=s) for code in table for s in table[code]]


@pytest.fixture
def scene(ctx, queue, prg):
    buf = upload(ctx, ints(1024))
    origins = {"buffer_origin": (0, 0), "host_origin": (0, 0)}
    return globals() | dict(  # noqa: C408
        np=np,
        ctx=ctx,
        queue=queue,
        prg=prg,
        buf=buf,
        other=cl.Context(ctx.devices),
        image=cl.create_image(ctx, mf.READ_WRITE, RGBA_FLOAT, (4, 4)),
        copy=lambda dst, src, **options: cl.enqueue_copy(queue, dst, src, **options),
        rect=lambda **options: cl.enqueue_copy(queue, ints(64), buf, **origins, **options),
        fill=lambda *args: cl.enqueue_fill_buffer(queue, *args),
        map=lambda flags, at, size: cl.enqueue_map_buffer(queue, buf, flags, at, size, "u1")[0],
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("code", "statement"), cases(AGREED, pytest.mark.pocl) + cases(STRICTER, pytest.mark.simulator)
)
def test_misuse_has_its_code(scene, code, statement):
    with pytest.raises(cl.Error) as caught:
        exec(statement, scene)
    assert cl.status_code.to_string(caught.value.code) == code


@pytest.mark.pocl
@pytest.mark.parametrize(
    ("error", "statement"),
    [
        (cl.RuntimeError, "copy(buf, buf)"),
        (cl.LogicError, "copy(ints(2000), buf)"),
        (ValueError, "copy(buf, ints(8)[::2])"),
        (ValueError, "copy(np.frombuffer(bytes(4), 'u1'), buf)"),
        (TypeError, "cl.Buffer(ctx, 0, -1)"),
        (TypeError, "cl.Buffer(queue, 0, 4)"),
        (TypeError, "cl.enqueue_nd_range_kernel(ctx, prg.twice, (1,), None)"),
        (TypeError, "prg.twice(queue, 4, None, buf)"),
        (TypeError, "__import__('copy').copy(buf)"),
        (AttributeError, "prg.twise"),
        (
            RuntimeError,
            "k = prg.add; k.set_arg_types([None, None, 'i']); k.set_args(buf, buf, 1.5)",
        ),
        (
            RuntimeError,
            "k = prg.add; k.set_arg_types([None, None, 'i']); k.set_args(buf, buf, 2**31)",
        ),
    ],
)
def test_misuse_has_its_class(scene, error, statement):
    with pytest.raises(error):
        exec(statement, scene)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("name", "statement"),
    [
        ("SVM", "cl.csvm_empty(ctx, 4, np.int32)"),
        ("SVM", "cl.tools.SVMAllocator(ctx)"),
        ("OpenGL", "cl.GLBuffer(ctx, 0, 1)"),
        ("OpenGL", "cl.Context(ctx.devices, [(0x2008, 1)])"),
        ("native pointers", "cl.Context.from_int_ptr(4096)"),
        ("native pointers", "cl.Buffer.from_int_ptr(ctx.int_ptr)"),
        ("modern", "prg.twice.clone()"),
        ("pipes", "cl.Pipe(ctx, 0, 4, 4)"),
        ("SPIR-V", r"cl.Program(ctx, b'\x03\x02\x23\x07')"),
    ],
)
def test_what_is_left_out_is_refused_by_name(scene, name, statement):
    import simgpu

    with pytest.raises(simgpu.UnsupportedError, match=name) as caught:
        exec(statement, scene)
    assert isinstance(caught.value, cl.Error)


def test_a_failed_build_has_the_line_in_its_log(ctx):
    with pytest.raises(cl.RuntimeError, match=r"(?s):2:\d+.*missing"):
        cl.Program(ctx, "kernel void k() {\n missing = 1; }").build()


@pytest.mark.simulator
def test_an_image_over_a_released_buffer_is_refused(ctx):
    buffer = cl.Buffer(ctx, mf.READ_WRITE, 64)
    buffer.release()
    with pytest.raises(cl.Error, match="INVALID_MEM_OBJECT"):
        cl.create_image(ctx, mf.READ_ONLY, R_FLOAT, (16,), buffer=buffer)
