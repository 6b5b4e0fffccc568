"""Kernel objects, which keep their arguments from one launch to the next."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simgpu.backend.ndrange import group_limit
from simgpu.backend.signature import Local, Param
from simgpu.core.kernels.binding import declaration
from simgpu.driver import arguments, svm
from simgpu.driver import constants as cl
from simgpu.driver.arguments import Plain, Value
from simgpu.driver.devices import Device
from simgpu.driver.errors import Refusal
from simgpu.driver.objects import Counted
from simgpu.driver.programs import Program
from simgpu.driver.queries import Answers, answer
from simgpu.errors import Finding, Site, caller_site, site_line, suggestion

_SPACES = {"value": "PRIVATE", "sampler": "PRIVATE", "image": "GLOBAL"}


class _Overwritten(NamedTuple):
    """An argument that one thread set, and that another replaced before the first had launched."""

    param: Param
    site: Site


class Kernel(Counted):
    noun, invalid, queries = "kernel", "INVALID_KERNEL", cl.kernel_info

    def __init__(self, program: Program, name: str) -> None:
        signatures = program.executable().signatures
        if name not in signatures:
            raise Refusal("INVALID_KERNEL_NAME", f"{name!r}; {suggestion(name, signatures)}")
        self.handle = program.handle(name)
        super().__init__(program.machine, program)
        self.program = program
        self.signature = signatures[name]
        self.values: dict[int, Value] = {}
        self.reachable: list[svm.Svm] = []
        """The SVM that it may reach through pointers in memory, besides its arguments."""
        self.was_launched = False
        self._setters: dict[int, int] = {}
        """For each argument, the thread that set it and has not launched since."""
        self._overwritten: dict[int, dict[int, _Overwritten]] = {}
        """What each thread has lost, by the argument's index."""
        program.kernels += 1

    def _delete(self) -> None:
        self.program.kernels -= 1

    def clone(self) -> Kernel:
        self.program.devices[0].require("clCloneKernel")
        twin = Kernel(self.program, self.signature.name)
        twin.values, twin.reachable = dict(self.values), self.reachable
        return twin

    # Arguments

    def param(self, index: int) -> Param:
        params = self.signature.params
        if index >= len(params):
            why = f"kernel `{self.signature.name}` has {len(params)} arguments"
            raise Refusal("INVALID_ARG_INDEX", why)
        return params[index]

    def set_argument(self, index: int, value: Value) -> None:
        param, thread = self.param(index), threading.get_ident()
        arguments.check(param, value)
        if isinstance(value, Counted):
            self.program.context.check_owns(value, f"`{param.name}`")
        elif isinstance(value, Plain):
            self._check_type(param, value)
        with self.machine.stream.lock:
            setter = self._setters.get(index, thread)
            if setter != thread and self.values[index] != value:
                self._overwritten.setdefault(setter, {})[index] = _Overwritten(param, caller_site())
            if thread in self._overwritten:
                self._overwritten[thread].pop(index, None)
            self.values[index], self._setters[index] = value, thread

    def set_svm_argument(self, index: int, address: int) -> None:
        context = self.program.context
        svm.require(context)
        self.set_argument(index, svm.pointer(context, address) if address else None)

    def _check_type(self, param: Param, value: Plain) -> None:
        given = arguments.misread_value(param, value, guess="types" in self.machine.checks)
        if given is not None:
            seen = np.frombuffer(value.data, param.dtype)[0]
            summary = f"`{declaration(param)}` is given {given}, whose bytes it reads as {seen!s}"
            fix = f"convert the value to {param.type_name} on the host"
            self.misuse("scalar-type", summary, fix)

    def take_arguments(self) -> list[Value]:
        """Return the arguments for a launch by this thread."""
        thread, params = threading.get_ident(), self.signature.params
        with self.machine.stream.lock:
            if len(self.values) < len(params):
                unset = (f"`{p.name}`" for n, p in enumerate(params) if n not in self.values)
                raise Refusal("INVALID_KERNEL_ARGS", f"no value was set for {', '.join(unset)}")
            self._setters = {n: other for n, other in self._setters.items() if other != thread}
            lost = self._overwritten.pop(thread, None)
            values = [self.values[index] for index in range(len(params))]
        if lost:
            param, site = lost[min(lost)]
            summary = f"another thread replaced `{param.name}` after this one had set it"
            fix = "give each thread a kernel object of its own, or hold a lock from set to launch"
            self.misuse("threads", summary, fix, site_line("replaced", site))
        return values

    def misuse(self, cause: str, summary: str, fix: str, *details: str) -> None:
        site, name = caller_site(), self.signature.name
        summary, details = f"in kernel `{name}`, {summary}", (site_line("called", site), *details)
        self.machine.report(Finding("api-misuse", summary, details, fix, site, name, cause=cause))

    def local_bytes(self) -> int:
        given = (value.nbytes for value in list(self.values.values()) if isinstance(value, Local))
        return self.signature.local_bytes + sum(given)

    # Queries

    def answers(self) -> Answers:
        required = self.signature.required_local_size
        return {
            "FUNCTION_NAME": self.signature.name,
            "NUM_ARGS": len(self.signature.params),
            "REFERENCE_COUNT": self.references,
            "CONTEXT": self.program.context,
            "PROGRAM": self.program,
            "ATTRIBUTES": f"reqd_work_group_size{required}".replace(" ", "") if required else "",
        }

    def _device(self, device: Device | None) -> Device:
        devices = self.program.devices
        if device not in devices and (device is not None or len(devices) > 1):
            raise Refusal("INVALID_DEVICE", "name one of the devices of the kernel's program")
        return device or devices[0]

    def work_group_info(self, device: Device | None, query: int) -> Any:
        limits = self._device(device).limits
        largest = group_limit(self.signature, limits)
        answers = {
            "WORK_GROUP_SIZE": largest,
            "COMPILE_WORK_GROUP_SIZE": list(self.signature.required_local_size or (0, 0, 0)),
            "LOCAL_MEM_SIZE": self.local_bytes,
            "PRIVATE_MEM_SIZE": 0,
            "PREFERRED_WORK_GROUP_SIZE_MULTIPLE": min(limits.warp_size, largest),
        }
        return answer(cl.kernel_work_group_info, query, answers)

    def sub_group_info(self, device: Device | None, query: int, given: Sequence[int]) -> Any:
        """`given` is a local size, or a count of sub-groups."""
        chosen = self._device(device)
        if "__opencl_c_subgroups" not in chosen.limits.simulated_extensions:
            chosen.require("sub-groups", "cl_khr_subgroups")
        size = self.signature.sub_group_size or chosen.limits.warp_size
        largest = group_limit(self.signature, chosen.limits)
        answers: dict[str, Any] = {
            "MAX_NUM_SUB_GROUPS": -(-largest // size),
            "COMPILE_NUM_SUB_GROUPS": 0,
            "COMPILE_SUB_GROUP_SIZE_INTEL": self.signature.sub_group_size or 0,
        }
        if given:
            wanted = given[0] * size
            answers["MAX_SUB_GROUP_SIZE_FOR_NDRANGE"] = size
            answers["SUB_GROUP_COUNT_FOR_NDRANGE"] = -(-math.prod(given) // size)
            fits = wanted <= min(largest, chosen.limits.max_work_item_sizes[0])
            answers["LOCAL_SIZE_FOR_SUB_GROUP_COUNT"] = [wanted, 1, 1] if fits else [0, 0, 0]
        return answer(cl.kernel_sub_group_info, query, answers)

    def argument_info(self, index: int, query: int) -> Any:
        param = self.param(index)
        if not self.program.has_argument_info():
            why = "build the program from source with the option -cl-kernel-arg-info"
            raise Refusal("KERNEL_ARG_INFO_NOT_AVAILABLE", why)
        is_image = param.kind == "image"
        space = _SPACES.get(param.kind, param.kind.upper())
        access = arguments.image_access(param).upper() if is_image else "NONE"
        answers = {
            "NAME": param.name,
            "TYPE_NAME": param.type_name,
            "ADDRESS_QUALIFIER": getattr(cl.kernel_arg_address_qualifier, space),
            "ACCESS_QUALIFIER": getattr(cl.kernel_arg_access_qualifier, access),
            "TYPE_QUALIFIER": cl.kernel_arg_type_qualifier.CONST * (param.const and not is_image),
        }
        return answer(cl.kernel_arg_info, query, answers)


def all_kernels(program: Program) -> list[Kernel]:
    return [Kernel(program, name) for name in program.executable().signatures]
