"""Kernels. PyOpenCL generates the code that calls one, and that code sets arguments here."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from simgpu.backend.operands import NDRange
from simgpu.backend.signature import Local, Param
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.contexts import Device
from simgpu.compat.pyopencl.errors import expect, unsigned, unsigned_tuple
from simgpu.compat.pyopencl.events import Event, WaitList, enqueue_marker, listed
from simgpu.compat.pyopencl.hostarrays import dtype_of, host_bytes
from simgpu.compat.pyopencl.images import Sampler
from simgpu.compat.pyopencl.memory import MemoryObjectHolder
from simgpu.compat.pyopencl.objects import Wrapper, inner
from simgpu.compat.pyopencl.programs import Program
from simgpu.compat.pyopencl.queues import CommandQueue, usable
from simgpu.compat.pyopencl.svm import SVMPointer
from simgpu.driver import constants as cl
from simgpu.driver import kernels, launches
from simgpu.driver.arguments import Plain, Value, mismatch
from simgpu.driver.errors import Refusal

Invoker = Callable[..., Any]


class LocalMemory:
    def __init__(self, size: int) -> None:
        self.size = unsigned(size, "size")


def _packed(typechar: bytes, number: Any) -> Plain:
    """Convert a number for a kernel that was given `set_scalar_arg_dtypes`."""
    code = typechar.decode()
    try:
        if code in "cbB":  # the extension module takes any int for these, and cuts it down
            return Plain(struct.pack("<i", number)[:1], np.dtype(np.uint8))
        return Plain(struct.pack(code, number), np.dtype(code))
    except (struct.error, TypeError) as error:
        raise RuntimeError(f"{number!r} does not fit the argument's type: {error}") from None


def _value(param: Param, arg: object) -> Value:
    if arg is None or isinstance(arg, Plain):
        return arg
    if isinstance(arg, MemoryObjectHolder | Sampler):
        return arg._inner
    if isinstance(arg, LocalMemory):
        return Local(arg.size)
    try:
        return Plain(arg if isinstance(arg, bytes) else host_bytes(arg).tobytes(), dtype_of(arg))
    except (TypeError, ValueError):
        hint = ""
        if hasattr(arg, "base_data"):
            hint = " (perhaps you meant to pass 'array.data' instead of the array itself?)"
        elif param.kind == "value":
            hint = "; pass a NumPy scalar"
        raise mismatch("INVALID_VALUE", param, type(arg).__name__ + hint) from None


class Kernel(Wrapper[kernels.Kernel], wraps=kernels.Kernel, query="clGetKernelInfo"):
    _invokers: tuple[Invoker, Invoker] | None = None
    _source: str | None = None

    @entry("clCreateKernel")
    def __init__(self, program: Any, name: str) -> None:
        built = program._get_prg() if hasattr(type(program), "_get_prg") else program
        owner = inner(built, Program, "program")
        self._own(kernels.Kernel(owner, expect(name, str, "the kernel's name")))
        self._source = vars(program).get("_source")

    @entry("clCloneKernel")
    def clone(self) -> Kernel:
        return Kernel._owning(self._inner.clone())

    def _set_enqueue_and_set_args(self, enqueue: Invoker, set_args: Invoker) -> None:
        self._invokers = enqueue, set_args

    def _get_invokers(self) -> tuple[Invoker, Invoker]:
        if self._invokers is None:
            from pyopencl import invoker

            generate: Any = invoker.generate_enqueue_and_set_args
            name, count = self._inner.signature.name, len(self._inner.signature.params)
            devices = [Device._owning(device) for device in self._inner.program.devices]
            self._invokers = generate(name, count, count, None, None, None, devices)
        return self._invokers

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._get_invokers()[0](self, *args, **kwargs)

    def set_args(self, *args: Any, **kwargs: Any) -> None:
        self._get_invokers()[1](self, *args, **kwargs)

    def _set(self, index: int, arg: object) -> None:
        param = self._inner.param(unsigned(index, "the index"))
        try:
            if isinstance(arg, SVMPointer):
                self._inner.set_svm_argument(index, arg.svm_ptr)
            else:
                self._inner.set_argument(index, _value(param, arg))
        except Refusal as refusal:
            refusal.why = f"when processing arg#{index + 1} (1-based): {refusal.why}"
            raise

    @entry("clSetKernelArg")
    def set_arg(self, arg_index: int, arg: object) -> None:
        self._set(arg_index, arg)

    def _set_arg_null(self, index: int) -> None:
        self.set_arg(index, None)

    @entry("clSetKernelArg")
    def _set_arg_multi(self, flat: tuple[Any, ...]) -> None:
        for index, arg in zip(flat[::2], flat[1::2], strict=True):
            self._set(index, arg)

    _set_arg_buf = _set_arg_svm = set_arg
    _set_arg_buf_multi = _set_arg_multi

    @entry("clSetKernelArg")
    def _set_arg_buf_pack_multi(self, flat: tuple[Any, ...]) -> None:
        for index, typechar, number in zip(flat[::3], flat[1::3], flat[2::3], strict=True):
            try:
                self._set(index, _packed(typechar, number))
            except RuntimeError as error:
                raise RuntimeError(f"when processing arg#{index + 1} (1-based): {error}") from None

    @entry("clGetKernelWorkGroupInfo")
    def get_work_group_info(self, param: int, device: Device) -> Any:
        query = unsigned(param, "the query")
        return self._inner.work_group_info(inner(device, Device, "device"), query)

    @entry("clGetKernelSubGroupInfo")
    def get_sub_group_info(self, device: Device, param: int, input_value: Any = None) -> Any:
        if param == cl.kernel_sub_group_info.LOCAL_SIZE_FOR_SUB_GROUP_COUNT:
            input_value = [input_value]
        given = unsigned_tuple(input_value or (), "input_value")
        return self._inner.sub_group_info(inner(device, Device, "device"), param, given)

    @entry("clGetKernelArgInfo")
    def get_arg_info(self, arg_index: int, param: int) -> Any:
        asked = unsigned(arg_index, "the index"), unsigned(param, "the query")
        return self._inner.argument_info(*asked)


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
    sizes = _requested(global_work_size, local_work_size, global_work_offset, g_times_l)
    if allow_empty_ndrange and 0 in (*sizes.global_size, *(sizes.local_size or ())):
        return enqueue_marker(queue, wait_for)
    event = launches.launch(usable(queue), inner(kernel, Kernel, "kernel"), sizes, listed(wait_for))
    return Event._owning(event)
