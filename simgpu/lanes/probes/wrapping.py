"""Letting a probe look at the operands and the results of pure operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.steps import Call, Callee, Op, Opcode
from simgpu.lanes.intrinsics.math import Builtin
from simgpu.lanes.sites import DType, Location
from simgpu.lanes.values.affine import Values

Inspector = Callable[[Values, Values], Values]
"""An inspector takes the operands and the results, and returns the results with more taint."""


class Operation(NamedTuple):
    """An operator, a conversion or a pure built-in that the source writes."""

    opcode: Opcode
    at: Location
    operands: tuple[DType, ...]
    results: tuple[DType, ...]
    builtin: Builtin | None


def inspect_operations(
    kernel: LoweredKernel, prefix: str, rule: Callable[[Operation], Inspector | None]
) -> None:
    """Wrap each operation for which `rule` gives an inspector. Its opcode stays as it is."""

    def wrapped(
        node: Op | Call, at: Location, callee: Callee, results: tuple[DType, ...]
    ) -> Callee | None:
        operands = tuple(arg.dtype for arg in node.args)
        inspect = rule(Operation(node.opcode, at, operands, results, callee.builtin))
        if inspect is None:
            return None
        inner, count = callee.function, len(operands)

        def of_op(*args: Any) -> Any:
            return inspect(args[:count], [inner(*args)])[0]

        def of_call(*args: Any) -> Any:
            return inspect(args[:count], inner(*args))

        label = f"{prefix}_{callee.label or inner.__name__}"
        function = of_op if isinstance(node, Op) else of_call
        return callee._replace(function=function, label=label, wrapped=True)

    def rewrite(op: Op) -> Op:
        if op.at is not None:
            callee = op.callee or Callee(steps.function_of(op))
            if new := wrapped(op, op.at, callee, (op.dtype,)):
                return Op(op.dtype, op.opcode, op.args, new, op.at)
        return op

    steps.rewrite_ops(kernel.body, rewrite)
    for step in steps.walk(kernel.body):
        if isinstance(step, Call) and step.opcode is Opcode.BUILTIN:
            results = tuple(reg.dtype for reg in step.targets)
            step.callee = wrapped(step, step.at, step.callee, results) or step.callee
