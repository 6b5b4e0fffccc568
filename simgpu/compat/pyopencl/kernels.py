"""Kernels. PyOpenCL generates the code that calls one, and that code sets arguments here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from simgpu.backend.ndrange import group_limit
from simgpu.backend.signature import Local
from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl.arguments import Value, convert, packed
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.devices import Device
from simgpu.compat.pyopencl.errors import Refusal, expect, unsigned
from simgpu.compat.pyopencl.memory import Storage
from simgpu.compat.pyopencl.objects import Addressed, answer
from simgpu.compat.pyopencl.programs import Program
from simgpu.errors import suggestion

Invoker = Callable[..., Any]
_PREFERRED_MULTIPLE = 32


class Kernel(Addressed):
    @entry("clCreateKernel")
    def __init__(self, program: Any, name: str) -> None:
        inner = program._get_prg() if hasattr(type(program), "_get_prg") else program
        self._program = expect(inner, Program, "program")
        self._source = vars(program).get("_source")
        signatures = self._program._executable().signatures
        if expect(name, str, "the kernel's name") not in signatures:
            raise Refusal("INVALID_KERNEL_NAME", f"{name!r}; {suggestion(name, signatures)}")
        self._signature = signatures[name]
        self._handle = self._program._handle(name)
        self._values: dict[int, Value] = {}
        self._invokers: tuple[Invoker, Invoker] | None = None

    def _set_enqueue_and_set_args(self, enqueue: Invoker, set_args: Invoker) -> None:
        self._invokers = enqueue, set_args

    def _get_invokers(self) -> tuple[Invoker, Invoker]:
        if self._invokers is None:
            from pyopencl import invoker

            generate: Any = invoker.generate_enqueue_and_set_args
            name, count = self._signature.name, len(self._signature.params)
            self._invokers = generate(name, count, count, None, None, None, self._program._devices)
        return self._invokers

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._get_invokers()[0](self, *args, **kwargs)

    def set_args(self, *args: Any, **kwargs: Any) -> None:
        self._get_invokers()[1](self, *args, **kwargs)

    def _param(self, index: int) -> Any:
        params = self._signature.params
        if unsigned(index, "the index") >= len(params):
            why = f"kernel `{self._signature.name}` has {len(params)} arguments"
            raise Refusal("INVALID_ARG_INDEX", why)
        return params[index]

    def _set(self, index: int, arg: object) -> None:
        param = self._param(index)
        try:
            value = convert(param, arg)
            if isinstance(value, Storage):
                self._program._context._check_owns(value.context, f"`{param.name}`")
        except Refusal as refusal:
            refusal.why = f"when processing arg#{index + 1} (1-based): {refusal.why}"
            raise
        self._values[index] = value

    @entry("clSetKernelArg")
    def set_arg(self, arg_index: int, arg: object) -> None:
        self._set(arg_index, arg)

    def _set_arg_null(self, index: int) -> None:
        self.set_arg(index, None)

    @entry("clSetKernelArg")
    def _set_arg_multi(self, flat: tuple[Any, ...]) -> None:
        for index, arg in zip(flat[::2], flat[1::2], strict=True):
            self._set(index, arg)

    _set_arg_buf = set_arg
    _set_arg_buf_multi = _set_arg_multi

    @entry("clSetKernelArg")
    def _set_arg_buf_pack_multi(self, flat: tuple[Any, ...]) -> None:
        for index, typechar, number in zip(flat[::3], flat[1::3], flat[2::3], strict=True):
            try:
                self._set(index, packed(typechar, number))
            except RuntimeError as error:
                raise RuntimeError(f"when processing arg#{index + 1} (1-based): {error}") from None

    def _local_bytes(self) -> int:
        given = (value.nbytes for value in self._values.values() if isinstance(value, Local))
        return self._signature.local_bytes + sum(given)

    @entry("clGetKernelInfo")
    def get_info(self, param: int) -> Any:
        required = self._signature.required_local_size
        answers = {
            "FUNCTION_NAME": self._signature.name,
            "NUM_ARGS": len(self._signature.params),
            "REFERENCE_COUNT": 1,
            "CONTEXT": self._program._context,
            "PROGRAM": self._program,
            "ATTRIBUTES": f"reqd_work_group_size{required}".replace(" ", "") if required else "",
        }
        return answer(cl.kernel_info, param, answers)

    @entry("clGetKernelWorkGroupInfo")
    def get_work_group_info(self, param: int, device: Device) -> Any:
        limits = self._program._context._own_device(device)._limits
        largest = group_limit(self._signature, limits)
        answers = {
            "WORK_GROUP_SIZE": largest,
            "COMPILE_WORK_GROUP_SIZE": list(self._signature.required_local_size or (0, 0, 0)),
            "LOCAL_MEM_SIZE": self._local_bytes,
            "PRIVATE_MEM_SIZE": 0,
            "PREFERRED_WORK_GROUP_SIZE_MULTIPLE": min(_PREFERRED_MULTIPLE, largest),
        }
        return answer(cl.kernel_work_group_info, param, answers)

    @entry("clGetKernelArgInfo")
    def get_arg_info(self, arg_index: int, param: int) -> Any:
        asked, program = self._param(arg_index), self._program
        with_info = any("-cl-kernel-arg-info" in unit.words() for unit in program._units)
        if program._kind == cl.program_kind.BINARY or not with_info:
            why = "build the program from source with the option -cl-kernel-arg-info"
            raise Refusal("KERNEL_ARG_INFO_NOT_AVAILABLE", why)
        image = asked.kind == "image"
        space = {"value": "private", "sampler": "private", "image": "global"}.get(asked.kind)
        access = ("READ_ONLY" if asked.const else "WRITE_ONLY") if image else "NONE"
        answers = {
            "NAME": asked.name,
            "TYPE_NAME": asked.type_name,
            "ADDRESS_QUALIFIER": getattr(
                cl.kernel_arg_address_qualifier, (space or asked.kind).upper()
            ),
            "ACCESS_QUALIFIER": getattr(cl.kernel_arg_access_qualifier, access),
            "TYPE_QUALIFIER": cl.kernel_arg_type_qualifier.CONST * (asked.const and not image),
        }
        return answer(cl.kernel_arg_info, param, answers)
