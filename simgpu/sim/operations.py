"""What each kind of command is to do, as plain records, and how another backend follows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from simgpu.backend.operands import Argument, Bytes, Image, Mode, Range, Window
from simgpu.lanes.launch import Launch, Outcome
from simgpu.sim.hostarrays import Flags, HostSpan
from simgpu.sim.memory import OpenMap
from simgpu.sim.ordering import Command
from simgpu.sim.program import SimKernel
from simgpu.sim.transforms import Transform


class Operand(NamedTuple):
    """A window of a command, as things stood when the command was enqueued."""

    window: Window
    span: HostSpan | None = None
    maps: tuple[OpenMap, ...] = ()


class Copy(NamedTuple):
    dst: Operand
    src: Operand


class Fill(NamedTuple):
    dst: Operand
    pattern: bytes


class RunTransform(NamedTuple):
    dst: Operand
    src: Operand
    transform: Transform


class Map(NamedTuple):
    src: Operand
    span: HostSpan
    array: Bytes
    """It keeps the memory of `span` alive."""
    mode: Mode
    delivered: list[int]


class Unmap(NamedTuple):
    dst: Operand
    content: tuple[Bytes, Flags] | None
    """What the host left in the array, if it could write there."""


class RunKernel(NamedTuple):
    kernel: SimKernel
    args: Sequence[Argument]
    operands: Mapping[int, Operand]
    """The memory arguments, by position."""
    settings: Launch
    """The engine's request, as far as it is known before the command's turn."""


Operation = Copy | Fill | RunTransform | Map | Unmap | RunKernel


def operands_of(operation: Operation) -> Sequence[Operand]:
    if isinstance(operation, RunKernel):
        return list(operation.operands.values())
    return [field for field in operation[:2] if isinstance(field, Operand)]


def pointer_ranges(args: Sequence[Argument]) -> dict[int, Range]:
    """Return the memory of a launch, by argument position."""
    return {
        index: arg.pixels if isinstance(arg, Image) else arg
        for index, arg in enumerate(args)
        if isinstance(arg, Range | Image)
    }


class KernelRun(NamedTuple):
    request: Launch
    outcome: Outcome


class Follower(Protocol):
    """Accompanies one command. It runs under the device's lock, and may change allocations.

    If either call is interrupted or fails, the command goes on without its follower.
    """

    def before(self, command: Command) -> None: ...

    def after(self, command: Command, run: KernelRun | None, sound: bool) -> None:
        """A kernel or an FFT is not `sound` if it has a finding, or used lost data."""
