"""Programs."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from simgpu.clc import clean_source, decode_source
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.contexts import Context, Device, inner_devices
from simgpu.compat.pyopencl.errors import expect, unsigned
from simgpu.compat.pyopencl.objects import Wrapper, inner, pythonic
from simgpu.driver import kernels, programs
from simgpu.driver.errors import Unsupported

Devices = Iterable[Device] | None
program_kind = enum.Enum("program_kind", ["UNKNOWN", "SOURCE", "BINARY", "IL"])
_KINDS = {"source": program_kind.SOURCE, "binary": program_kind.BINARY}


def _text(value: str | bytes) -> str:
    if isinstance(value, bytes):
        return decode_source(value)
    return clean_source(expect(value, str, "text"))


class Program(Wrapper[programs.Program], wraps=programs.Program, query="clGetProgramInfo"):
    @entry("clCreateProgram")
    def __init__(self, context: Context, src: Any, binaries: Sequence[Any] | None = None) -> None:
        owner = inner(context, Context, "context")
        if binaries is None:
            self._own(programs.Program.from_source(owner, _text(src)))
        else:
            devices = inner_devices(src) or owner.devices
            self._own(programs.Program.from_binaries(owner, devices, list(map(bytes, binaries))))

    def kind(self) -> object:
        return _KINDS.get(self._inner.origin, program_kind.UNKNOWN)

    @entry("clBuildProgram")
    def _build(self, options: str | bytes = "", devices: Devices = None) -> None:
        self._inner.build(_text(options), inner_devices(devices))

    @entry("clCompileProgram")
    def compile(
        self,
        options: str | bytes = "",
        devices: Devices = None,
        headers: Iterable[tuple[str, Program]] = (),
    ) -> None:
        named = [(name, inner(header, Program, "each header")) for name, header in headers]
        self._inner.compile(_text(options), inner_devices(devices), named)

    @staticmethod
    @entry("clLinkProgram")
    def link(
        context: Context,
        programs: Sequence[Program],
        options: str | bytes = "",
        devices: Devices = None,
    ) -> Program:
        inputs = [inner(program, Program, "each program") for program in programs]
        return _linked(context, inputs, _text(options), devices)

    @staticmethod
    @entry("clCreateProgramWithBuiltInKernels")
    def create_with_built_in_kernels(*args: object) -> NoReturn:
        raise Unsupported("built-in kernels", "build from source")

    @entry("clCreateKernelsInProgram")
    def all_kernels(self) -> list[Any]:
        return [pythonic(kernel, retain=False) for kernel in kernels.all_kernels(self._inner)]

    @entry("clGetProgramBuildInfo")
    def get_build_info(self, device: Device, param: int) -> Any:
        return self._inner.build_info(inner(device, Device, "device"), unsigned(param, "the query"))


def _linked(
    context: Context, inputs: Sequence[programs.Program], options: str, devices: Devices
) -> Program:
    owner = inner(context, Context, "context")
    linked = Program._owning(programs.Program.for_link(owner, inputs, inner_devices(devices)))
    linked._inner.link(options)
    return linked
