"""Programs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from simgpu.backend import contract
from simgpu.backend.operands import Handle
from simgpu.clc import clean_source, decode_source
from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl import units
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.context import Context
from simgpu.compat.pyopencl.devices import Device
from simgpu.compat.pyopencl.errors import Refusal, expect, unsupported
from simgpu.compat.pyopencl.objects import Addressed, answer
from simgpu.compat.pyopencl.units import Unit
from simgpu.errors import BuildError, UnsupportedError

if TYPE_CHECKING:
    from simgpu.compat.pyopencl.kernels import Kernel

Devices = Iterable[Device] | None
_NOT_BUILT, _FAILED, _BUILT = -1, -2, 0
_binary_type = cl.program_binary_type


def _text(value: str | bytes) -> str:
    return (
        decode_source(value)
        if isinstance(value, bytes)
        else clean_source(expect(value, str, "text"))
    )


class Program(Addressed):
    @entry("clCreateProgram")
    def __init__(self, context: Context, src: Any, binaries: Sequence[Any] | None = None) -> None:
        self._context = expect(context, Context, "context")
        self._devices = context._devices
        self._text = self._options = self._log = ""
        self._status, self._binary_type = _NOT_BUILT, _binary_type.NONE
        self._built: contract.Program | None = None
        self._handles: dict[str, Handle] = {}
        if binaries is None:
            self._kind, self._text = cl.program_kind.SOURCE, _text(src)
            self._units = [Unit(self._text)]
            return
        self._kind, self._devices = cl.program_kind.BINARY, self._chosen(src)
        if len(binaries) != len(self._devices):
            raise Refusal("INVALID_VALUE", "device and binary counts don't match")
        self._units = [units.from_binary(bytes(binary)) for binary in binaries][0]  # noqa: RUF015

    def _chosen(self, devices: Devices) -> list[Device]:
        return [self._context._own_device(device) for device in devices or ()] or self._devices

    def kind(self) -> object:
        return self._kind

    def _prepare(self, options: str | bytes, devices: Devices, headers: Any = ()) -> None:
        self._chosen(devices)
        self._options = _text(options)
        if self._kind == cl.program_kind.SOURCE:
            self._units = [Unit(self._text, self._options, headers)]
        self._built, self._handles, self._log, self._status = None, {}, "", _BUILT

    def _fail(self, code: str, error: Exception, *, logged: bool) -> NoReturn:
        """PyOpenCL adds the log to the message of a failed build, but not of the other steps."""
        self._status, self._log = _FAILED, str(error)
        raise Refusal(code, "" if logged else self._log)

    @entry("clBuildProgram")
    def _build(self, options: str | bytes = "", devices: Devices = None) -> None:
        self._prepare(options, devices)
        try:
            self._built = units.build(self._context._session.backend, self._units)
        except (BuildError, UnsupportedError) as error:
            bad_option = str(error).startswith(("unknown build option", "the build option"))
            code = "INVALID_BUILD_OPTIONS" if bad_option else "BUILD_PROGRAM_FAILURE"
            self._fail(code, error, logged=True)
        self._binary_type = _binary_type.EXECUTABLE

    @entry("clCompileProgram")
    def compile(
        self,
        options: str | bytes = "",
        devices: Devices = None,
        headers: Iterable[tuple[str, Program]] = (),
    ) -> None:
        self._prepare(options, devices, [(name, header._text) for name, header in headers])
        try:
            units.build(self._context._session.backend, self._units)
        except (BuildError, UnsupportedError) as error:
            if "is declared but never defined" not in str(error):  # that is the linker's to say
                self._fail("COMPILE_PROGRAM_FAILURE", error, logged=False)
        self._binary_type = _binary_type.COMPILED_OBJECT

    @staticmethod
    @entry("clLinkProgram")
    def link(
        context: Context,
        programs: Sequence[Program],
        options: str | bytes = "",
        devices: Devices = None,
    ) -> Program:
        linked = Program(context, "")
        linked._kind = cl.program_kind.UNKNOWN
        linked._prepare(options, devices)
        if not programs:
            raise Refusal("INVALID_VALUE", "there is no program to link")
        for program in programs:
            context._check_owns(program._context, "a program")
            if program._binary_type not in (_binary_type.COMPILED_OBJECT, _binary_type.LIBRARY):
                raise Refusal("INVALID_OPERATION", "call compile() on each program first")
        linked._units = [unit for program in programs for unit in program._units]
        if "-create-library" in linked._options.split():
            linked._binary_type = _binary_type.LIBRARY
            return linked
        try:
            linked._built = units.build(context._session.backend, linked._units)
        except (BuildError, UnsupportedError) as error:
            error.args = (f"{error}\nThe simulator links by joining the sources into one.",)
            linked._fail("LINK_PROGRAM_FAILURE", error, logged=False)
        linked._binary_type = _binary_type.EXECUTABLE
        return linked

    @staticmethod
    def create_with_built_in_kernels(*args: object) -> NoReturn:
        raise unsupported("built-in kernels", "build from source")

    def _executable(self) -> contract.Program:
        if self._built is None:
            raise Refusal("INVALID_PROGRAM_EXECUTABLE", "call build() on the program first")
        return self._built

    def _handle(self, name: str) -> Handle:
        """Kernels of one name share their compiled code."""
        if name not in self._handles:
            self._handles[name] = self._executable().kernel(name)
        return self._handles[name]

    @entry("clCreateKernelsInProgram")
    def all_kernels(self) -> list[Kernel]:
        from simgpu.compat.pyopencl.kernels import Kernel

        return [Kernel(self, name) for name in self._executable().signatures]

    def _binaries(self) -> list[bytes]:
        binary = units.to_binary(self._units) if self._status == _BUILT else b""
        return [binary] * len(self._devices)

    @entry("clGetProgramInfo")
    def get_info(self, param: int) -> Any:
        answers = {
            "REFERENCE_COUNT": 1,
            "CONTEXT": self._context,
            "NUM_DEVICES": len(self._devices),
            "DEVICES": self._devices.copy,
            "SOURCE": self._text,
            "BINARIES": self._binaries,
            "BINARY_SIZES": lambda: [len(binary) for binary in self._binaries()],
            "NUM_KERNELS": lambda: len(self._executable().signatures),
            "KERNEL_NAMES": lambda: ";".join(self._executable().signatures),
        }
        return answer(cl.program_info, param, answers)

    @entry("clGetProgramBuildInfo")
    def get_build_info(self, device: Device, param: int) -> Any:
        self._context._own_device(device)
        answers = {
            "STATUS": self._status,
            "OPTIONS": self._options,
            "LOG": self._log,
            "BINARY_TYPE": self._binary_type,
        }
        return answer(cl.program_build_info, param, answers)
