"""Moving every inexact result as far as a device may, to see what that does to the outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.pipeline import Probe
from simgpu.lanes.codegen.steps import Body, Call, Expr, Op, Opcode, Set, Step, method
from simgpu.lanes.exec.code import ProbeUnit
from simgpu.lanes.exec.machine import Machine
from simgpu.lanes.intrinsics.images import texels
from simgpu.lanes.intrinsics.math import Builtin
from simgpu.lanes.launch import Launch
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Lanes
from simgpu.lanes.values.taint import plain, taint_of, tainted

_UNIT = "perturbation"
# A nudge moves a result by this many times the type's epsilon. The widest limit is 16 ULP.
_NUDGE = (8, 16)


@dataclass(frozen=True)
class Perturbation(Probe):
    """Nudges inexact results, in directions that `Launch.nudge` seeds."""

    per_function = True

    def on_source(self, kernel: LoweredKernel) -> None:
        kernel.units[_UNIT] = _Nudges
        steps.rewrite_ops(kernel.body, _nudged_op)
        steps.replace_steps(kernel.body, _nudged_call)


def _is_inexact(builtin: Builtin | None) -> bool:
    return builtin is not None and 0 < builtin.ulps < math.inf


def _nudged(value: Expr) -> Op:
    return Op(value.dtype, Opcode.PROBE, (value,), method(_UNIT, _Nudges.nudge))


def _nudged_op(op: Op) -> Op:
    divides = op.opcode is Opcode.FLOAT_DIVIDE and op.dtype.itemsize == 4
    return _nudged(op) if divides or _is_inexact(op.callee.builtin if op.callee else None) else op


def _nudged_call(step: Step) -> Body | None:
    floats = [reg for reg in step.targets if reg.dtype.kind == "f"]
    if steps.is_call(step, Opcode.IMAGE_READ):
        callee = method(_UNIT, _Nudges.nudge_colour)
        values = [Op(x.dtype, Opcode.PROBE, (x, step.args[0]), callee) for x in floats]
    elif isinstance(step, Call) and _is_inexact(step.callee.builtin):
        values = list(map(_nudged, floats))
    else:
        return None
    return [step, *(Set(step.at, (x,), (value,)) for x, value in zip(floats, values, strict=True))]


class _Nudges(ProbeUnit):
    def __init__(self, launch: Launch, machine: Machine) -> None:
        super().__init__(launch, machine)
        self._random = np.random.default_rng(abs(launch.nudge))

    def nudge(self, lanes: Lanes, value: Value) -> Value:
        number, random = plain(value), self._random
        shares = random.uniform(*_NUDGE, lanes.count) * random.choice((-1, 1), lanes.count)
        factors = 1 + np.sign(self.launch.nudge) * np.finfo(number.dtype).eps * shares
        moved = (number * factors).astype(number.dtype)
        return tainted(moved if lanes.count > 1 else moved[0], taint_of(value))

    def nudge_colour(self, lanes: Lanes, value: Value, image: Value) -> Value:
        converted = texels.layout(self.machine.images.format_of(image)).normalized
        return self.nudge(lanes, value) if converted else value
