"""Programs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

from simgpu.backend import contract
from simgpu.backend.operands import Handle
from simgpu.driver import constants as cl
from simgpu.driver import units
from simgpu.driver.contexts import Context
from simgpu.driver.devices import Device
from simgpu.driver.errors import Refusal
from simgpu.driver.objects import Counted
from simgpu.driver.queries import Answers, answer
from simgpu.driver.units import Unit
from simgpu.errors import BuildError, LinkError, UnsupportedError

Origin = Literal["source", "binary", "link"]
_NOT_BUILT, _FAILED, _BUILT = -1, -2, 0
_binary_type = cl.program_binary_type


class BuildFailure(Refusal):
    """Its reason is the build log."""


class Program(Counted):
    noun, invalid, queries = "program", "INVALID_PROGRAM", cl.program_info

    def __init__(
        self,
        context: Context,
        origin: Origin,
        parts: Sequence[Unit],
        devices: Sequence[Device] = (),
    ) -> None:
        self.context = context
        self.devices = [context.own_device(device) for device in devices] or context.devices
        super().__init__(context.machine, context)
        self.origin = origin
        self.units = list(parts)
        self.kernels = 0
        """How many kernel objects it has. It cannot be built again under them."""
        self._text = parts[0].source if origin == "source" else ""
        self._options = self._log = ""
        self._status = _NOT_BUILT
        self._binary_type = _binary_type.EXECUTABLE if origin == "binary" else _binary_type.NONE
        self._built: contract.Program | None = None
        self._handles: dict[str, Handle] = {}

    @classmethod
    def from_source(cls, context: Context, text: str) -> Program:
        return cls(context, "source", [Unit(text)])

    @classmethod
    def from_binaries(
        cls, context: Context, devices: Sequence[Device], binaries: Sequence[bytes]
    ) -> Program:
        if not devices or len(binaries) != len(devices) or not all(binaries):
            raise Refusal("INVALID_VALUE", "give one or more devices, and a binary for each")
        for device in devices:
            context.own_device(device)
        first, *_ = map(units.from_binary, binaries)
        return cls(context, "binary", first, devices)

    # Building

    def _start(
        self, options: str, devices: Sequence[Device], headers: Sequence[tuple[str, Program]] = ()
    ) -> None:
        for device in devices:
            self._own_device(device)
        if self.kernels:
            raise Refusal("INVALID_OPERATION", "release the program's kernels before a new build")
        if self.origin == "source":
            texts = [(name, header._text) for name, header in headers]
            self.units = [Unit(self._text, options, texts)]
        self._options, self._log, self._status = options, "", _BUILT
        self._built, self._handles = None, {}

    def _own_device(self, device: Device) -> None:
        if device not in self.devices:
            raise Refusal("INVALID_DEVICE", "the device is not one of the program's")

    def _fail(self, code: str, log: str) -> NoReturn:
        self._status, self._log = _FAILED, log
        raise BuildFailure(code, log)

    def _compile(self, bad_source: str, bad_options: str) -> contract.Program:
        """Build, or fail with one of two codes."""
        backend = self.machine.backend
        try:
            return units.build(backend, self.units)
        except LinkError as error:
            if bad_source == "COMPILE_PROGRAM_FAILURE":
                raise
            self._fail(bad_source, str(error))
        except (BuildError, UnsupportedError) as error:
            log = str(error)
        try:
            units.build(backend, [Unit("", unit.options) for unit in self.units])
        except (BuildError, UnsupportedError):
            self._fail(bad_options, log)
        self._fail(bad_source, log)

    def build(self, options: str, devices: Sequence[Device]) -> None:
        if self.origin == "link":
            raise Refusal("INVALID_OPERATION", "only source or a binary can be built")
        self._start(options, devices)
        self._built = self._compile("BUILD_PROGRAM_FAILURE", "INVALID_BUILD_OPTIONS")
        self._binary_type = _binary_type.EXECUTABLE

    def compile(
        self, options: str, devices: Sequence[Device], headers: Sequence[tuple[str, Program]]
    ) -> None:
        if self.origin != "source":
            raise Refusal("INVALID_OPERATION", "only source can be compiled")
        self._start(options, devices, headers)
        with contextlib.suppress(LinkError):  # another unit may define what this one lacks
            self._compile("COMPILE_PROGRAM_FAILURE", "INVALID_COMPILER_OPTIONS")
        self._binary_type = _binary_type.COMPILED_OBJECT

    @classmethod
    def for_link(
        cls, context: Context, inputs: Sequence[Program], devices: Sequence[Device]
    ) -> Program:
        """Return the program that `link` then makes an executable or a library of."""
        if not inputs:
            raise Refusal("INVALID_VALUE", "there is no program to link")
        linkable = (_binary_type.COMPILED_OBJECT, _binary_type.LIBRARY)
        for program in inputs:
            context.check_owns(program, "a program")
            if program._binary_type not in linkable and program.origin != "binary":
                raise Refusal("INVALID_OPERATION", "compile each program first")
        return cls(context, "link", [unit for each in inputs for unit in each.units], devices)

    def link(self, options: str) -> None:
        self._start(options, ())
        words = set(options.split())
        if unknown := words - units.LINK_OPTIONS:
            self._fail("INVALID_LINKER_OPTIONS", f"unknown link option {min(unknown)!r}")
        if "-create-library" in words:
            self._binary_type = _binary_type.LIBRARY
            return
        try:
            self._built = self._compile("LINK_PROGRAM_FAILURE", "LINK_PROGRAM_FAILURE")
        except BuildFailure as failure:
            note = "The simulator links by joining the sources into one."
            self._fail(failure.name, f"{failure.why}\n{note}")
        self._binary_type = _binary_type.EXECUTABLE

    # What was built

    def executable(self) -> contract.Program:
        if self._built is None:
            raise Refusal("INVALID_PROGRAM_EXECUTABLE", "build the program first")
        return self._built

    def handle(self, name: str) -> Handle:
        """Kernels of one name share their compiled code."""
        if name not in self._handles:
            self._handles[name] = self.executable().kernel(name)
        return self._handles[name]

    def has_argument_info(self) -> bool:
        asked = any("-cl-kernel-arg-info" in unit.words() for unit in self.units)
        return asked and self.origin != "binary"

    def _binaries(self) -> list[bytes]:
        exists = self._status == _BUILT or self.origin == "binary"
        return [units.to_binary(self.units) if exists else b""] * len(self.devices)

    def answers(self) -> Answers:
        return {
            "REFERENCE_COUNT": self.references,
            "CONTEXT": self.context,
            "NUM_DEVICES": len(self.devices),
            "DEVICES": self.devices.copy,
            "SOURCE": self._text,
            "IL": b"",
            "BINARIES": self._binaries,
            "BINARY_SIZES": lambda: [len(binary) for binary in self._binaries()],
            "NUM_KERNELS": lambda: len(self.executable().signatures),
            "KERNEL_NAMES": lambda: ";".join(self.executable().signatures),
            "SCOPE_GLOBAL_CTORS_PRESENT": 0,
            "SCOPE_GLOBAL_DTORS_PRESENT": 0,
        }

    def build_info(self, device: Device, query: int) -> Any:
        self._own_device(device)
        built = () if self._built is None else self._built.signatures.values()
        answers = {
            "STATUS": self._status,
            "OPTIONS": self._options,
            "LOG": self._log,
            "BINARY_TYPE": self._binary_type,
            "GLOBAL_VARIABLE_TOTAL_SIZE": max((each.global_bytes for each in built), default=0),
        }
        return answer(cl.program_build_info, query, answers)
