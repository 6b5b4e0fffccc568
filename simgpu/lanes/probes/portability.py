"""Marking the stored values on which conforming devices may disagree, so that `check` skips them.

An inexact result carries a bound on its error. It stays comparable, within a tolerance, until it
decides something in a lane where the bound reaches the other outcome. From then on that lane has
*control taint*: all that the construct sets or may store in that lane is unspecified.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simgpu.clc import ir
from simgpu.lanes import allocation
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import Access, Body, Call, Op, Opcode, Set, Step, method
from simgpu.lanes.exec.code import ProbeUnit
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.intrinsics.atomics import COMMUTATIVE
from simgpu.lanes.intrinsics.images import texels
from simgpu.lanes.intrinsics.images.unit import NO_SAMPLER
from simgpu.lanes.intrinsics.math.entry import UNBOUNDED, Builtin
from simgpu.lanes.launch import Launch
from simgpu.lanes.memory.indexing import indices
from simgpu.lanes.memory.regions import Segment
from simgpu.lanes.probes import control_taint
from simgpu.lanes.probes.wrapping import Inspector, Operation, inspect_operations
from simgpu.lanes.sites import AccessSite
from simgpu.lanes.values import rounding
from simgpu.lanes.values import taint as taints
from simgpu.lanes.values.affine import Value, Values
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import plain, tainted, where

_UNIT = "portability"
_UNSPECIFIED = np.uint64(taints.UNSPECIFIED)
_FLOAT_DIVISION = Builtin(operator.truediv, 2.5)
# A device may turn a normalized integer into a float with this error.
_TEXEL_ULPS = 1.5
# The specification sets no limit on the error of filtering, or of normalized coordinates.
_LOOSE_SAMPLER = ir.SAMPLER_NORMALIZED | ir.SAMPLER_FILTER["LINEAR"]


def _accuracy_of(operation: Operation) -> Builtin | None:
    """Return the record that says how far off a device may be in this operation."""
    if operation.opcode is Opcode.FLOAT_DIVIDE and operation.results[0].itemsize == 4:
        return _FLOAT_DIVISION
    return operation.builtin


@dataclass(frozen=True)
class Portability(Probe):
    """Tracks rounding errors, the order of atomics, and what either decides."""

    per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        inspect_operations(kernel, "inexact", _rule)

    def on_optimized(self, kernel: LoweredKernel) -> None:
        kernel.units[_UNIT] = _Unit
        read = {reg for step in steps.walk(kernel.body) for reg in steps.registers(step.args)}
        control_taint.track_branches(kernel)
        steps.replace_steps(kernel.body, functools.partial(_instrumented, read))


def _rule(operation: Operation) -> Inspector | None:
    builtin = _accuracy_of(operation)
    if builtin is None or not (builtin.ulps or builtin.unspecified):
        return None
    return functools.partial(_inspect, builtin)


def _inspect(builtin: Builtin, operands: Values, results: Values) -> Values:
    if builtin.ulps == UNBOUNDED:
        return [tainted(result, _UNSPECIFIED) for result in results]
    numbers = list(map(plain, operands))
    if builtin.unspecified is not None:
        open_ = where(builtin.unspecified(*numbers), _UNSPECIFIED)
        return [tainted(result, open_) for result in results]
    size = None
    if builtin.magnitude is not None:
        half = len(numbers) // 2  # those that take whole vectors take two of them
        vectors = (
            numbers if builtin.componentwise else (tuple(numbers[:half]), tuple(numbers[half:]))
        )
        size = builtin.magnitude(*vectors)
    return [
        _with_error(result, plain(result) if size is None else size, builtin.ulps)
        for result in results
    ]


def _with_error(value: Value, size: Value, ulps: float) -> Value:
    before, bound = taints.error_of(value), rounding.ulps(size, ulps)
    return tainted(value, taints.inexact(bound if before is None else before + bound))


def _instrumented(read: set[steps.Reg], step: Step) -> Body | None:
    """Return an atomic or an image function with the steps that taint what it leaves open."""

    def passed(function: Callable[..., Value], value: steps.Expr, *more: steps.Expr) -> Op:
        return Op(value.dtype, Opcode.PROBE, (value, *more), method(_UNIT, function))

    if isinstance(step, Access) and step.site.atomic:
        callee = method(_UNIT, _Unit.after_atomic, step.site)
        olds = [
            Set(step.at, (x,), (passed(_Unit.old_value, x),)) for x in step.targets if x in read
        ]
        return [step, Call(step.at, (), step.args[:1], Opcode.PROBE, callee), *olds]
    if steps.is_call(step, Opcode.IMAGE_READ):
        colour = [(x, passed(_Unit.read_colour, x, *step.args[:2])) for x in step.targets]
        return [step, *(Set(step.at, (reg,), (value,)) for reg, value in colour)]
    if steps.is_call(step, Opcode.IMAGE_WRITE):
        written = (passed(_Unit.written_colour, x, step.args[0]) for x in step.args[-4:])
        step.args = (*step.args[:-4], *written)
    return None


class _Unit(ProbeUnit):
    """Taints the results of atomics and of image functions."""

    def __init__(self, launch: Launch, machine: Machine) -> None:
        super().__init__(launch, machine)
        self._operations: dict[Segment, np.ndarray] = {}
        """For every four bytes, this has a number for the last atomic operation on them."""

    def old_value(self, lanes: Lanes, value: Value) -> Value:
        return tainted(value, _UNSPECIFIED) if lanes.chunk.grid.count > 1 else value

    def after_atomic(self, lanes: Lanes, site: AccessSite, pointer: Value) -> None:
        """The order of atomics is immaterial only while a cell sees one commutative operation."""
        if lanes.chunk.grid.count == 1 or not site.writes:
            return
        for _, theirs, (region, first, spread) in self.machine.memory.peek(lanes, site, pointer, 0):
            segment, cells = region.segment, indices(theirs, first, spread)
            if site.atomic in COMMUTATIVE and site.dtype.kind != "f":
                if segment not in self._operations:
                    self._operations[segment] = np.zeros(segment.data.size // 4, np.uint8)
                table, words = self._operations[segment], cells * (site.size // 4)
                seen, table[words] = table[words], 1 + list(COMMUTATIVE).index(site.atomic)
                cells = cells[(seen != 0) & (seen != table[words])]
            if len(cells):
                segment.shadow.add_at(site.size, theirs, 0, cells, allocation.UNSPECIFIED)

    def end_chunk(self) -> None:
        self._operations = {x: table for x, table in self._operations.items() if not x.distance}

    def read_colour(self, lanes: Lanes, value: Value, image: Value, sampler: Value) -> Value:
        bits = plain(sampler)
        value = tainted(
            value, where((bits != NO_SAMPLER) & (bits & _LOOSE_SAMPLER != 0), _UNSPECIFIED)
        )
        converted = texels.layout(self.machine.images.format_of(image)).normalized
        is_float = plain(value).dtype.kind == "f"
        return _with_error(value, plain(value), _TEXEL_ULPS) if converted and is_float else value

    def written_colour(self, lanes: Lanes, value: Value, image: Value) -> Value:
        """Devices round as they like when they store a float in a smaller channel."""
        stored, given = (
            texels.layout(self.machine.images.format_of(image)).dtype,
            plain(value).dtype,
        )
        return tainted(value, _UNSPECIFIED) if given.kind == "f" and stored != given else value
