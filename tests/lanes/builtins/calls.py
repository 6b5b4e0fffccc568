"""A batch of calls of built-ins as one kernel, since a driver takes long over each kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simgpu.clc.types import SCALARS, shaped
from tests.lanes.builtins.values import COUNT, argument

_SLOT = COUNT * 8


@dataclass(frozen=True)
class Call:
    """`name` on vectors of `width` with the element types `args`."""

    name: str
    args: tuple[str, ...]
    result: str
    width: int = 1
    ulps: float = 0
    stored: str | None = None
    """The element type behind a last, pointer argument."""
    defined: Callable | None = None
    """Given the arguments, where the specification says what the result is."""

    def __str__(self):
        return f"{self.name}({', '.join(map(self.type_name, self.args))})"

    def type_name(self, element):
        return str(shaped(SCALARS[element], self.width))

    @property
    def inputs(self):
        return [argument(element, position) for position, element in enumerate(self.args)]

    @property
    def outputs(self):
        return [self.result, self.stored] if self.stored else [self.result]


def _load(call, element, position):
    name = f"{element}_{position}"
    return f"{name}[i]" if call.width == 1 else f"vload{call.width}(i, {name})"


def _store(call, element, value, slot):
    pointer = f"((__global {element} *)(out + {slot * _SLOT}))"
    if call.width == 1:
        return f"{pointer}[i] = {value};"
    return f"vstore{call.width}({value}, i, {pointer});"


def _statement(call, slot):
    args = [_load(call, element, position) for position, element in enumerate(call.args)]
    if not call.stored:
        return _store(call, call.result, f"{call.name}({', '.join(args)})", slot)
    first = _store(call, call.result, f"{call.name}({', '.join(args)}, &second)", slot)
    second = _store(call, call.stored, "second", slot + 1)
    return f"{{ {call.type_name(call.stored)} second; {first} {second} }}"


def run_calls(machine, calls, preamble=()):
    """Return, for each call, its outputs as flat arrays of COUNT elements."""
    inputs = sorted({pair for call in calls for pair in enumerate(call.args)})
    params = [f"__global const {element} *{element}_{position}" for position, element in inputs]
    bodies, slots, used = {}, [], 0
    for call in calls:
        bodies.setdefault(call.width, []).append(_statement(call, used))
        slots.append(used)
        used += len(call.outputs)
    params = [param.replace("widened *", "float *") for param in params]
    lines = [f"__kernel void calls(__global uchar *out, {', '.join(params)}) {{"]
    lines.append("size_t i = get_global_id(0);")
    for width, body in bodies.items():
        lines += [f"if (i < {COUNT // width}) {{", *body, "}"]
    source = "\n".join(["#pragma OPENCL EXTENSION cl_khr_fp64 : enable", *preamble, *lines, "}"])

    args = [np.zeros((used, _SLOT), np.uint8)]
    args += [argument(element, position) for position, element in inputs]
    result = machine(source).run("calls", args, COUNT, 1)
    # The edge values leave the domains of some calls on purpose.
    partial = [
        _statement(call, slot) for call, slot in zip(calls, slots, strict=True) if call.defined
    ]
    for finding in result.findings:
        assert finding.kind == "undefined-result", finding
        assert source.splitlines()[finding.line - 1] in partial, finding
    return [
        [
            result.arrays[0][slot + index].view(SCALARS[element].dtype)[:COUNT]
            for index, element in enumerate(call.outputs)
        ]
        for call, slot in zip(calls, slots, strict=True)
    ]
