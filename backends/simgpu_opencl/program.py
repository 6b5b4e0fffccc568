"""Builds source on the driver, and reads the kernels' signatures."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from simgpu.backend.builds import BuildCache
from simgpu.backend.features import LARGEST_WARP, NON_UNIFORM_GROUPS
from simgpu.backend.signature import Param, ParamKind, Signature
from simgpu.clc.dialect import STANDARDS, Target
from simgpu.errors import BuildError, UnsupportedError
from simgpu_opencl.devices import describe
from simgpu_opencl.driver import translated
from simgpu_opencl.layouts import SourceTypes, built_in_type
from simgpu_opencl.private import DriverBuildError, bytes_setter, compile_quietly
from simgpu_opencl.sources import driver_source, included_texts

if TYPE_CHECKING:
    from simgpu.clc import ir

_SPACES: dict[int, ParamKind] = {
    cl.kernel_arg_address_qualifier.GLOBAL: "global",
    cl.kernel_arg_address_qualifier.CONSTANT: "constant",
    cl.kernel_arg_address_qualifier.LOCAL: "local",
    cl.kernel_arg_address_qualifier.PRIVATE: "value",
}
_ERROR_LINES = (
    re.compile(r"error: [^\n]*?:(\d+):\d+"),
    re.compile(r":(\d+):\d+: (?:fatal )?error"),
    re.compile(r"line (\d+): error"),
)
_OWN_NAMES = re.compile(r"\S*/tempfile_\w+\.cl|<kernel>")
"""What PoCL and NVIDIA call the main source in a log."""
UNSET = object()


def _build(context: cl.Context, source: str, options: Sequence[str], name: str) -> Any:
    with driver_source(source, options) as (text, words, originals):
        try:
            return compile_quietly(context, text, [*words, "-cl-kernel-arg-info"])
        except DriverBuildError as error:
            log = error.log
    for clean, original in originals.items():
        log = log.replace(clean, original)
    log = _OWN_NAMES.sub(lambda _: name, log)
    found = next(filter(None, (pattern.search(log) for pattern in _ERROR_LINES)), None)
    raise BuildError(f"the OpenCL driver cannot build {name}:\n{log}", found and int(found[1]))


class CLKernel:
    """A kernel, and the arguments that it still has from its last launch."""

    __slots__ = ("constants", "kernel", "last", "set_bytes", "signature")

    def __init__(self, kernel: cl.Kernel, signature: Signature) -> None:
        self.kernel = kernel
        self.signature = signature
        self.set_bytes = bytes_setter(kernel)
        self.constants = {n for n, param in enumerate(signature.params) if param.kind == "constant"}
        self.forget_arguments()

    def forget_arguments(self) -> None:
        self.last: list[object] = [UNSET] * len(self.signature.params)


class CLProgram:
    """The driver says what the parameters are. Our front end only adds what it leaves out."""

    def __init__(self, context: cl.Context, source: str, options: Sequence[str], name: str) -> None:
        self._context, self._source = context, source
        target = Target.of([device.limits for device in describe(context.devices)])
        self._features = target.features
        self._non_uniform = (
            NON_UNIFORM_GROUPS in target.features
            and any(STANDARDS.get(word, 0) >= 200 for word in options)
            and "-cl-uniform-work-group-size" not in options
        )
        self._types = SourceTypes(source, options, name, target)
        try:
            self._program = _build(context, source, options, name)
            self._kernels = _all_kernels(self._program, source)
            self.signatures = {name: self._signature(name, k) for name, k in self._kernels.items()}
        except cl.Error as error:
            raise translated(error, f"build {name}") from None

    def twin(self) -> CLProgram:
        """Return the same build with kernels of its own, since a kernel holds its arguments."""
        twin = copy.copy(self)
        try:
            twin._kernels = _all_kernels(self._program, self._source)
        except cl.Error as error:
            raise translated(error, "make a kernel") from None
        return twin

    def kernel(self, name: str) -> CLKernel:
        return CLKernel(self._kernels[name], self.signatures[name])

    def dtype_of(self, type_name: str) -> np.dtype[Any] | None:
        if known := built_in_type(type_name):
            return known[0]
        return self._types.ask(lambda program: program.dtype_of(type_name))

    def _signature(self, name: str, kernel: cl.Kernel) -> Signature:
        def query(what: int) -> list[Any]:
            return [kernel.get_work_group_info(what, device) for device in self._context.devices]

        info = cl.kernel_work_group_info
        required = tuple(query(info.COMPILE_WORK_GROUP_SIZE)[0])
        largest = min(query(info.WORK_GROUP_SIZE))
        return Signature(
            name,
            tuple(self._param(name, kernel, index) for index in range(kernel.num_args)),
            required if any(required) else None,
            max(query(info.LOCAL_MEM_SIZE)),
            largest,
            self._non_uniform,
            self._sub_group_size(kernel, required if any(required) else (largest,)),
        )

    def _sub_group_size(self, kernel: cl.Kernel, group: tuple[int, ...]) -> int | None:
        """Some drivers choose a size for each kernel."""
        if not any("subgroups" in name for name in self._features):
            return None
        try:
            query = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
            size: int = kernel.get_sub_group_info(self._context.devices[0], query, group)
        except (cl.Error, AttributeError):  # the query is from OpenCL 2.1
            return None
        return size if size.bit_count() == 1 and size <= LARGEST_WARP else None

    def _param(self, kernel_name: str, kernel: cl.Kernel, index: int) -> Param:
        def query(what: int) -> Any:
            return kernel.get_arg_info(index, what)

        info = cl.kernel_arg_info
        name, type_name = query(info.NAME), query(info.TYPE_NAME).replace(" *", "*")
        kind = _SPACES[query(info.ADDRESS_QUALIFIER)]
        const = kind == "constant" or (
            kind == "global"
            and bool(query(info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST)
        )
        if re.search(r"\bimage[123]d\w*_t$", type_name):
            kind = "image"
            const = query(info.ACCESS_QUALIFIER) == cl.kernel_arg_access_qualifier.READ_ONLY
        elif type_name == "sampler_t":
            kind = "sampler"
        param = Param(name, kind, type_name, const=const)
        if known := built_in_type(type_name.removesuffix("*")):
            return dataclasses.replace(param, dtype=known[0], width=known[1])
        if type_name in ("void*", "sampler_t"):
            return param

        def ours(program: ir.Program) -> Param:
            signature = program.signatures.get(kernel_name)
            if signature is None or len(signature.params) != kernel.num_args:
                return param
            return signature.params[index] if signature.params[index].name == name else param

        try:
            return self._types.ask(ours)
        except UnsupportedError:
            return param


def build_once(
    cache: BuildCache[CLProgram],
    context: cl.Context,
    source: str,
    options: Sequence[str],
    name: str,
) -> CLProgram:
    """Build a program, unless the cache has it from the same text in all of its files."""
    texts = included_texts(source, options)
    # From OpenCL C 2.0 on, a build may own variables, which a second build must not share.
    if texts is None or any(word.startswith(("-cl-std=CL2", "-cl-std=CL3")) for word in options):
        return CLProgram(context, source, options, name)
    key = (source, tuple(options), name, tuple(texts.items()))
    if (program := cache.get(key)) is not None:
        return program.twin()
    program = CLProgram(context, source, options, name)
    cache.put(key, program, len(source) + sum(map(len, texts.values())))
    return program


def _all_kernels(program: Any, source: str) -> dict[str, cl.Kernel]:
    """PoCL puts `_cl_` before the name of a kernel that a built-in function has too."""
    names = filter(None, program.get_info(cl.program_info.KERNEL_NAMES).split(";"))
    return {
        name if name in source else name.removeprefix("_cl_"): cl.Kernel(program, name)
        for name in names
    }
