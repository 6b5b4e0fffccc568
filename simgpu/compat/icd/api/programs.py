"""Programs, kernels and launches."""

import ctypes
from collections.abc import Callable

from simgpu.backend.operands import NDRange
from simgpu.backend.signature import Local, Param
from simgpu.clc import decode_source
from simgpu.compat.icd import data, handles
from simgpu.compat.icd.abi import After, Pointer, Size, UInt, objects_at, routine
from simgpu.compat.icd.api import objects
from simgpu.driver import constants as cl
from simgpu.driver import kernels, launches
from simgpu.driver.arguments import POINTER_BYTES, Plain, Value, mismatch
from simgpu.driver.contexts import Context
from simgpu.driver.devices import Device
from simgpu.driver.errors import Refusal
from simgpu.driver.events import Event
from simgpu.driver.images import Sampler
from simgpu.driver.kernels import Kernel
from simgpu.driver.memory import Memory
from simgpu.driver.programs import BuildFailure, Program
from simgpu.driver.queues import Queue

objects.define_counting("Program", Program)
objects.define("Kernel", Kernel)


def _devices(count: int, listed: int) -> list[Device]:
    data.check_list(count, listed, "devices")
    return objects_at(listed, count, Device)


@routine
def clCreateProgramWithSource(
    context: Context, count: UInt, strings: Pointer, lengths: Pointer
) -> Program:
    starts = data.words(count and strings, count, "the list of strings")
    sizes = data.words(lengths, count) if lengths else (0,) * count
    parts = (
        # Programs often count the closing zero, or give the size of a larger buffer.
        ctypes.string_at(data.needed(start, "a string"), size or -1).partition(b"\0")[0]
        for start, size in zip(starts, sizes, strict=True)
    )
    return Program.from_source(context, decode_source(b"".join(parts)))


@routine
def clCreateProgramWithBinary(
    context: Context,
    count: UInt,
    devices: Pointer,
    lengths: Pointer,
    binaries: Pointer,
    statuses_out: Pointer,
) -> Program:
    chosen = _devices(count, devices)
    parts = zip(data.words(binaries, count), data.words(lengths, count), strict=True)
    given = [ctypes.string_at(start, size) if start else b"" for start, size in parts]
    status = cl.status_code.SUCCESS
    try:
        return Program.from_binaries(context, chosen, given)
    except Refusal as refusal:
        status = refusal.code
        raise
    finally:
        if statuses_out:
            (ctypes.c_int32 * count).from_address(statuses_out)[:] = [status] * count


class _Notifying:
    """Calls the program back when a build has ended, well or badly."""

    def __init__(self, notify: int, user: int) -> None:
        self._call = data.callback(notify, user, ctypes.c_size_t)

    def after(self, program: Program, step: Callable[[], None]) -> None:
        try:
            step()
        except BuildFailure:
            self._tell(program)
            raise
        self._tell(program)

    def _tell(self, program: Program) -> None:
        if self._call is not None:
            self._call(handles.address_of(program))


@routine
def clBuildProgram(
    program: Program,
    count: UInt,
    devices: Pointer,
    options: Pointer,
    notify: Pointer,
    user: Pointer,
) -> None:
    chosen = _devices(count, devices)
    _Notifying(notify, user).after(program, lambda: program.build(data.text(options), chosen))


@routine
def clCompileProgram(
    program: Program,
    count: UInt,
    devices: Pointer,
    options: Pointer,
    header_count: UInt,
    headers: Pointer,
    names: Pointer,
    notify: Pointer,
    user: Pointer,
) -> None:
    chosen, text = _devices(count, devices), data.text(options)
    data.check_list(header_count, headers, "headers")
    data.check_list(header_count, names, "names")
    spelled = map(data.text, data.words(names, header_count) if names else ())
    named = list(zip(spelled, objects_at(headers, header_count, Program), strict=True))
    _Notifying(notify, user).after(program, lambda: program.compile(text, chosen, named))


@routine
def clLinkProgram(
    context: Context,
    count: UInt,
    devices: Pointer,
    options: Pointer,
    input_count: UInt,
    inputs: Pointer,
    notify: Pointer,
    user: Pointer,
) -> Program:
    notifying, chosen = _Notifying(notify, user), _devices(count, devices)
    data.check_list(input_count, inputs, "programs")
    program = Program.for_link(context, objects_at(inputs, input_count, Program), chosen)
    try:
        notifying.after(program, lambda: program.link(data.text(options)))
    except Refusal as refusal:
        if refusal.name == "LINK_PROGRAM_FAILURE":
            refusal.result = program  # which has the log
        else:
            program.release()
        raise
    return program


@routine
def clGetProgramInfo(
    program: Program, query: UInt, room: Size, out: Pointer, size_out: Pointer
) -> None:
    answer = program.info(query)
    if query != cl.program_info.BINARIES:
        data.reply(answer, query, room, out, size_out)
        return
    # The program gives an array of pointers, and each binary goes to where its pointer points.
    nbytes = len(answer) * POINTER_BYTES
    if out and room < nbytes:
        raise Refusal("INVALID_VALUE", f"give a pointer for each of the {len(answer)} devices")
    for target, binary in zip(data.words(out, len(answer)) if out else (), answer, strict=False):
        ctypes.memmove(target, binary, len(binary) if target else 0)
    data.put(size_out, nbytes)


@routine
def clGetProgramBuildInfo(
    program: Program, device: Device, query: UInt, room: Size, out: Pointer, size_out: Pointer
) -> None:
    data.reply(program.build_info(device, query), query, room, out, size_out)


@routine
def clCreateKernel(program: Program, name: Pointer) -> Kernel:
    return Kernel(program, data.text(data.needed(name, "the kernel's name")))


@routine
def clCreateKernelsInProgram(
    program: Program, room: UInt, out: Pointer, count_out: Pointer
) -> None:
    count = len(program.executable().signatures)
    if out and room < count:
        raise Refusal("INVALID_VALUE", f"the program has {count} kernels")
    if out and count:
        data.reply_list(kernels.all_kernels(program), room, out, 0)
    data.put(count_out, count, ctypes.c_uint32)


@routine
def clCloneKernel(kernel: Kernel) -> Kernel:
    return kernel.clone()


def _value(param: Param, size: int, address: int) -> Value:
    if not address and param.kind == "local":
        return Local(size)
    if not address and (param.kind not in ("global", "constant") or size != POINTER_BYTES):
        is_pointer = param.kind in ("global", "constant")
        raise mismatch("INVALID_ARG_SIZE" if is_pointer else "INVALID_ARG_VALUE", param, "null")
    if param.kind == "value" and param.dtype is not None and size == param.dtype.itemsize:
        return Plain(ctypes.string_at(address, size))
    if param.kind in ("value", "local") or size != POINTER_BYTES:
        return Plain(bytes(min(size, 1 << 20)))  # it is refused, and the size may be wrong
    handle = address and data.words(address, 1)[0]
    if param.kind == "sampler":
        return handles.lookup(handle, Sampler)
    return handles.lookup(handle, Memory) if handle else None


@routine
def clSetKernelArg(kernel: Kernel, index: UInt, size: Size, address: Pointer) -> None:
    kernel.set_argument(index, _value(kernel.param(index), size, address))


@routine
def clGetKernelWorkGroupInfo(
    kernel: Kernel, device: Device | None, query: UInt, room: Size, out: Pointer, size_out: Pointer
) -> None:
    data.reply(kernel.work_group_info(device, query), query, room, out, size_out)


@routine
def clGetKernelSubGroupInfo(
    kernel: Kernel,
    device: Device | None,
    query: UInt,
    given_size: Size,
    given: Pointer,
    room: Size,
    out: Pointer,
    size_out: Pointer,
) -> None:
    sizes = data.words(given, min(given_size // handles.WORD, 3)) if given else ()
    answer = kernel.sub_group_info(device, query, sizes)
    if isinstance(answer, list) and out:  # the room says how many axes the program has in mind
        answer = answer[: max(room // handles.WORD, 1)]
    data.reply(answer, query, room, out, size_out)


routine(clGetKernelSubGroupInfo, "clGetKernelSubGroupInfoKHR")


@routine
def clGetKernelArgInfo(
    kernel: Kernel, index: UInt, query: UInt, room: Size, out: Pointer, size_out: Pointer
) -> None:
    data.reply(kernel.argument_info(index, query), query, room, out, size_out)


def _launch(queue: Queue, kernel: Kernel, sizes: NDRange, after: After, type: str) -> Event:
    for value in list(kernel.values.values()):
        if isinstance(value, Memory | Sampler) and value.deleted:
            released = value.released_at or value.site
            why = handles.report_released(value.noun, value.site, released, releasing=False)
            raise Refusal(value.invalid, why)
    return launches.launch(queue, kernel, sizes, after, type)


@routine
def clEnqueueNDRangeKernel(
    queue: Queue,
    kernel: Kernel,
    axes: UInt,
    offset: Pointer,
    global_size: Pointer,
    local_size: Pointer,
    after: After,
) -> Event:
    launches.check_axes(axes)
    total, group, start = (
        data.words(address, axes) if address else None
        for address in (global_size, local_size, offset)
    )
    return _launch(
        queue, kernel, NDRange(total or (0,) * axes, group, start), after, "NDRANGE_KERNEL"
    )


@routine
def clEnqueueTask(queue: Queue, kernel: Kernel, after: After) -> Event:
    return _launch(queue, kernel, NDRange((1,), (1,), None), after, "TASK")
