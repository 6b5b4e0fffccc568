"""Enqueuing a kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from simgpu.backend.contract import Limits
from simgpu.backend.operands import Argument, Extras, Image, Mode, NDRange, Range
from simgpu.backend.signature import Param, Signature
from simgpu.core.kernels.binding import declaration
from simgpu.core.kernels.sizes import SizeError, check_sizes
from simgpu.driver.arguments import POINTER_BYTES, Plain, Value, misreads_array
from simgpu.driver.commands import WaitList, submit
from simgpu.driver.constants import mem_flags
from simgpu.driver.devices import COMMON
from simgpu.driver.errors import Refusal
from simgpu.driver.events import Event
from simgpu.driver.images import Sampler
from simgpu.driver.kernels import Kernel
from simgpu.driver.memory import Memory
from simgpu.driver.queues import Queue
from simgpu.driver.svm import SvmPointer
from simgpu.errors import site_line

_SIZE_CODES = {
    "global_size": "INVALID_GLOBAL_WORK_SIZE",
    "offset": "INVALID_GLOBAL_OFFSET",
    "local_size": "INVALID_WORK_GROUP_SIZE",
    "axis_limit": "INVALID_WORK_ITEM_SIZE",
}
_COUNTED = {
    "MAX_CONSTANT_ARGS": "__constant arguments",
    "MAX_READ_IMAGE_ARGS": "images to read",
    "MAX_WRITE_IMAGE_ARGS": "images to write",
    "MAX_SAMPLERS": "samplers",
    "MAX_PARAMETER_SIZE": "bytes of arguments",
}
_Bound = Sequence[tuple[Param, Memory]]


def check_axes(count: int) -> None:
    if not 1 <= count <= 3:
        raise Refusal("INVALID_WORK_DIMENSION", f"a launch has one to three axes, not {count}")


def _legal(signature: Signature, limits: Limits, sizes: NDRange) -> NDRange:
    total, group, _ = sizes
    check_axes(len(total))
    if limits.opencl == "1.2":
        if 0 in total:
            why = f"the global size {total} is empty, which OpenCL 1.2 forbids; skip the call"
            raise Refusal("INVALID_GLOBAL_WORK_SIZE", why)
        if group is None and (required := signature.required_local_size):
            why = f"kernel `{signature.name}` requires the local size {required}, so pass that"
            raise Refusal("INVALID_WORK_GROUP_SIZE", why)
    try:
        return check_sizes(signature, limits, *sizes)
    except SizeError as error:
        raise Refusal(_SIZE_CODES[error.rule], str(error)) from None


def _argument(param: Param, value: Value, limits: Limits) -> Argument:
    if isinstance(value, SvmPointer):  # even if it is const, another pointer may reach its memory
        return _range(*value)
    if not isinstance(value, Memory):
        if isinstance(value, Plain):
            return value.data
        return value.value if isinstance(value, Sampler) else value
    if value.holder and value.offset % limits.alignment:
        why = f"`{param.name}` starts at no multiple of this device's {limits.alignment} bytes"
        raise Refusal("MISALIGNED_SUB_BUFFER_OFFSET", why)
    if param.kind == "constant" and value.usable > limits.constant_memory:
        raise Refusal(
            "OUT_OF_RESOURCES",
            f"__constant `{param.name}` has {value.usable} bytes, but the device has room for"
            f" {limits.constant_memory}; declare it `__global const`",
        )
    span = _range(value, const=param.const)
    return span if value.image is None else Image(span, value.image.format)


def _range(memory: Memory, start: int = 0, *, const: bool = False) -> Range:
    mode: Mode = "r" if const or memory.flags & mem_flags.READ_ONLY else "rw"
    address = memory.allocation.address and memory.allocation.address + memory.offset
    extras = Extras(memory.holder, not memory.flags & mem_flags.WRITE_ONLY, address, start)
    return Range(memory.allocation.handle, memory.offset, memory.usable, mode).with_extras(extras)


def _check_counts(kernel: Kernel) -> None:
    counts: Counter[str] = Counter()
    for param in kernel.signature.params:
        by_value = param.kind == "value" and param.dtype is not None
        counts["MAX_PARAMETER_SIZE"] += param.dtype.itemsize if by_value else POINTER_BYTES  # type: ignore[union-attr]
        counts["MAX_CONSTANT_ARGS"] += param.kind == "constant"
        counts["MAX_SAMPLERS"] += param.kind == "sampler"
        if param.kind == "image" and not param.read_write:
            counts[f"MAX_{'READ' if param.const else 'WRITE'}_IMAGE_ARGS"] += 1
    for limit, count in counts.items():
        if count > COMMON[limit]:
            summary = f"there are {count} {_COUNTED[limit]}, and {limit} is {COMMON[limit]}"
            fix = "pass fewer, or put them in one __global buffer; other drivers refuse the launch"
            kernel.misuse("limits", summary, fix)


def _check_types(kernel: Kernel, bound: _Bound) -> None:
    for param, memory in bound:
        if memory.image is None and misreads_array(param, memory.uploaded):
            summary = f"`{declaration(param)}` points to an array of {memory.uploaded}"
            fix = "convert the array before it is uploaded, or change the pointer's type"
            kernel.misuse("array-type", summary, fix, site_line("allocated", memory.site))


def launch(
    queue: Queue, kernel: Kernel, sizes: NDRange, wait_list: WaitList, type: str = "NDRANGE_KERNEL"
) -> Event:
    limits, signature = queue.device.limits, kernel.signature
    queue.context.check_owns(kernel, "the kernel")
    if queue.device not in kernel.program.devices:
        raise Refusal("INVALID_PROGRAM_EXECUTABLE", "the program is not for the queue's device")
    values = kernel.take_arguments()
    sizes = _legal(signature, limits, sizes)
    if (needed := kernel.local_bytes()) > limits.local_memory:
        why = f"it needs {needed} bytes of local memory, and the device has {limits.local_memory}"
        raise Refusal("OUT_OF_RESOURCES", why)
    pairs = list(zip(signature.params, values, strict=True))
    args = [_argument(param, value, limits) for param, value in pairs]
    bound = [(param, value) for param, value in pairs if isinstance(value, Memory)]
    used = [memory for _, memory in bound]
    used += [value.memory for value in values if isinstance(value, SvmPointer)]
    for memory in kernel.reachable:
        if memory not in used:
            used.append(memory)
            args.append(_range(memory))
    if not kernel.was_launched:
        kernel.was_launched = True
        _check_counts(kernel)
    if "types" in kernel.machine.checks:
        _check_types(kernel, bound)
    enqueue = queue.machine.stream.launcher(kernel.handle, signature.name, sizes, signature.params)
    work = None if 0 in sizes.global_size else lambda on, after: enqueue(on, after, args)
    return submit(queue, wait_list, type, used, work)
