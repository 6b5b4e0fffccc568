"""Enqueuing a kernel."""

from __future__ import annotations

import operator
from typing import Any

from simgpu.backend.contract import Limits
from simgpu.backend.operands import Argument, Image, NDRange, Range
from simgpu.backend.signature import Param, Signature
from simgpu.compat.pyopencl.arguments import Value
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.constants import mem_flags
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned_tuple
from simgpu.compat.pyopencl.events import Event
from simgpu.compat.pyopencl.kernels import Kernel
from simgpu.compat.pyopencl.memory import Storage
from simgpu.compat.pyopencl.queues import CommandQueue, WaitList, checked, enqueue_marker, submit
from simgpu.core.kernels.sizes import SizeError, check_sizes

_SIZE_CODES = {
    "global_size": "INVALID_GLOBAL_WORK_SIZE",
    "offset": "INVALID_GLOBAL_OFFSET",
    "local_size": "INVALID_WORK_GROUP_SIZE",
    "axis_limit": "INVALID_WORK_ITEM_SIZE",
}


def _requested(global_size: Any, local_size: Any, offset: Any, in_groups: bool) -> NDRange:
    total = unsigned_tuple(global_size, "the global size")
    group = None if local_size is None else unsigned_tuple(local_size, "the local size")
    start = None if offset is None else unsigned_tuple(offset, "the global offset")
    if group is not None and in_groups:
        axes = max(len(total), len(group))
        total, group = (sizes + (1,) * (axes - len(sizes)) for sizes in (total, group))
    if any(sizes is not None and len(sizes) != len(total) for sizes in (group, start)):
        raise Refusal("INVALID_VALUE", "the global size, local size and offset differ in length")
    if group is not None and in_groups:
        total = tuple(map(operator.mul, total, group))
        start = start and tuple(map(operator.mul, start, group))
    return NDRange(total, group, start)


def _legal(signature: Signature, limits: Limits, sizes: NDRange) -> NDRange:
    total, group, _ = sizes
    if not 1 <= len(total) <= 3:
        raise Refusal("INVALID_WORK_DIMENSION", f"the global size {total} needs one to three axes")
    if 0 in total:
        why = f"the global size {total} is empty; skip the call, or pass allow_empty_ndrange=True"
        raise Refusal("INVALID_GLOBAL_WORK_SIZE", why)
    if group is None and (required := signature.required_local_size):
        why = f"kernel `{signature.name}` requires the local size {required}, so pass that"
        raise Refusal("INVALID_WORK_GROUP_SIZE", why)
    try:
        return check_sizes(signature, limits, *sizes)
    except SizeError as error:
        raise Refusal(_SIZE_CODES[error.rule], str(error)) from None


def _argument(param: Param, value: Value, limits: Limits) -> Argument:
    if not isinstance(value, Storage):
        return value
    if value.offset % limits.alignment:
        why = f"`{param.name}` starts at no multiple of this device's {limits.alignment} bytes"
        raise Refusal("MISALIGNED_SUB_BUFFER_OFFSET", why)
    if param.kind == "constant" and value.usable > limits.constant_memory:
        raise Refusal(
            "OUT_OF_RESOURCES",
            f"__constant `{param.name}` has {value.usable} bytes, but the device has room for"
            f" {limits.constant_memory}; declare it `__global const`",
        )
    read_only = param.const or value.flags & mem_flags.READ_ONLY
    span = Range(value.handle, value.offset, value.usable, "r" if read_only else "rw")
    return span if value.image is None else Image(span, value.image.format)


@entry("clEnqueueNDRangeKernel")
def enqueue_nd_range_kernel(
    queue: CommandQueue,
    kernel: Kernel,
    global_work_size: Any,
    local_work_size: Any,
    global_work_offset: Any = None,
    wait_for: WaitList = None,
    g_times_l: bool = False,
    allow_empty_ndrange: bool = False,
) -> Event:
    limits, signature = checked(queue)._device._limits, expect(kernel, Kernel, "kernel")._signature
    sizes = _requested(global_work_size, local_work_size, global_work_offset, g_times_l)
    if allow_empty_ndrange and 0 in (*sizes.global_size, *(sizes.local_size or ())):
        return enqueue_marker(queue, wait_for)
    queue._context._check_owns(kernel._program._context, "the kernel")
    values = dict(kernel._values)
    if len(values) < len(signature.params):
        unset = (f"`{param.name}`" for n, param in enumerate(signature.params) if n not in values)
        raise Refusal("INVALID_KERNEL_ARGS", f"no value was set for {', '.join(unset)}")
    sizes = _legal(signature, limits, sizes)
    if (needed := kernel._local_bytes()) > limits.local_memory:
        why = (
            f"the kernel needs {needed} bytes of local memory; the device has {limits.local_memory}"
        )
        raise Refusal("OUT_OF_RESOURCES", why)
    args = [_argument(param, values[n], limits) for n, param in enumerate(signature.params)]
    launch = queue._commands.launcher(kernel._handle, signature.name, sizes)
    return submit(
        queue,
        wait_for,
        "NDRANGE_KERNEL",
        [value for value in values.values() if isinstance(value, Storage)],
        lambda on, after: launch(on, after, args),
    )
