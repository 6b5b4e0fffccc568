"""Turns the caller's arguments into what a launch needs, refusing those that do not fit."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simgpu.backend.contract import Limits
from simgpu.backend.operands import Argument, Image, Mode, Range
from simgpu.backend.signature import ImageFormat, Local, Param, Signature
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.level import ExplicitLevel, UserAllocation
from simgpu.core.explicit.memory import Memory
from simgpu.core.handle import record_of
from simgpu.core.kernels.arguments import Promise
from simgpu.core.kernels.paramtypes import (
    Mismatch,
    check_pointee,
    converter,
    image_format,
    sampler_from,
)
from simgpu.core.layout import same_elements, share_bytes
from simgpu.core.managed.device_access import Use
from simgpu.errors import ArgumentError


@dataclass
class Bound:
    """The arguments of one launch, by position. `complete` fills in those of managed buffers."""

    values: list[Argument] = field(default_factory=list)
    uses: dict[int, Use] = field(default_factory=dict)
    modes: dict[int, Mode] = field(default_factory=dict)
    formats: dict[int, ImageFormat] = field(default_factory=dict)
    allocations: list[UserAllocation] = field(default_factory=list)

    def complete(self, ranges: list[Range]) -> list[Argument]:
        for index, span in zip(self.uses, ranges, strict=True):
            if span.mode != self.modes[index]:
                span = span._replace(mode=self.modes[index])
            self.values[index] = Image(span, self.formats[index]) if index in self.formats else span
        return self.values


def declaration(param: Param) -> str:
    space = {"value": "", "image": "", "sampler": ""}.get(param.kind, f"__{param.kind} ")
    const = "const " if param.const and param.kind == "global" else ""
    return f"{space}{const}{param.type_name.replace('*', ' *')} {param.name}".replace("* ", "*")


class Binder:
    """Checks and converts the arguments of one kernel."""

    def __init__(self, level: ExplicitLevel, signature: Signature) -> None:
        self._level = level
        self._signature = signature
        self.converters: dict[int, Callable[[Any], Argument]] = {
            index: sampler_from if param.kind == "sampler" else converter(param)
            for index, param in enumerate(signature.params)
            if param.kind in ("value", "sampler")
        }
        """For each parameter that takes a value and not memory. They raise `Mismatch`."""

    def bind(self, args: tuple[Any, ...], limits: Limits) -> Bound:
        signature = self._signature
        name, params = signature.name, signature.params
        if len(args) != len(params):
            raise ArgumentError(
                f"kernel `{name}` takes {len(params)} arguments, but got {len(args)}:"
                f" {name}({', '.join(map(declaration, params))})"
            )
        bound = Bound()
        for index, (param, arg) in enumerate(zip(params, args, strict=True)):
            try:
                bound.values.append(self._bind_one(bound, index, param, limits, arg))
            except Mismatch as mismatch:
                raise ArgumentError(
                    f"argument {index + 1} of kernel `{name}`, `{declaration(param)}`, {mismatch}"
                ) from None
        needed = signature.local_bytes + sum(v.nbytes for v in bound.values if type(v) is Local)
        if needed > limits.local_memory:
            raise ArgumentError(
                f"kernel `{name}` needs {needed} bytes of local memory, but the device has"
                f" {limits.local_memory}; use smaller tiles"
            )
        _resolve_sharing(signature, bound)
        return bound

    def _bind_one(
        self, bound: Bound, index: int, param: Param, limits: Limits, arg: Any
    ) -> Argument:
        if param.kind == "value" and isinstance(arg, Buffer | Memory | Promise | Local):
            raise Mismatch("is passed by value, but got memory; check the order of the arguments")
        if index in self.converters:
            return self.converters[index](arg)
        if param.kind == "local":
            if not isinstance(arg, Local):
                raise Mismatch(f"takes simgpu.local(nbytes), not {type(arg).__name__}")
            return arg
        if arg is None and param.kind != "image":
            return None
        target, promised, strided = arg, None, False
        if isinstance(arg, Promise):
            target, promised, strided = arg.target, arg.mode, arg.strided
        if not isinstance(target, Buffer | Memory):
            hint = "; make one with ctx.array(...) or ctx.wrap(...)" * isinstance(arg, np.ndarray)
            raise Mismatch(f"takes a Buffer or a Memory, not {type(target).__name__}{hint}")
        if param.const and promised == "w":
            raise Mismatch("cannot be written, so it cannot be simgpu.out")
        mode: Mode = promised or ("r" if param.const else "rw")
        if param.kind == "constant" and target.nbytes > limits.constant_memory:
            raise Mismatch(
                f"got {target.nbytes} bytes, but the device has {limits.constant_memory} of"
                " constant memory; declare it `__global const`"
            )
        if isinstance(target, Memory):
            level, allocation, offset, nbytes = record_of(target)
            self._check_owner(level.manager)
            if param.kind == "image":
                raise Mismatch("takes a Buffer, whose shape and dtype are the image's")
            bound.allocations.append(allocation)
            return Range(allocation.handle, offset, nbytes, mode) if nbytes else None
        view = record_of(target)
        self._check_owner(view.manager)
        if param.kind == "image":
            if strided:
                raise Mismatch("is an image, which has no strides; drop simgpu.strided")
            bound.formats[index] = image_format(param, view.dtype, view.layout.shape)
        else:
            check_pointee(param, view.dtype, view.layout.shape)
        if view.layout.nbytes:
            keeps_strides = strided and not view.layout.is_dense
            bound.uses[index] = view.use(mode, "strided" if keeps_strides else "dense")
            bound.modes[index] = mode
        return None

    def _check_owner(self, manager: object) -> None:
        if manager is not self._level.manager:
            raise Mismatch("got memory of another context; copy it with ctx.array(buf.numpy())")


def _overlap_error(signature: Signature, modes: dict[int, Mode]) -> ArgumentError:
    names = {index: f"`{signature.params[index].name}`" for index in modes}
    written = [names[index] for index, mode in modes.items() if mode != "r"]
    if read := [name for name in names.values() if name not in written]:
        fix = f"{written[0]} may be written while {read[0]} is read; pass a copy() for {read[0]}"
    else:
        fix = "both may be written; pass a copy() of one, or simgpu.read(...) if both are only read"
    return ArgumentError(
        f"arguments {' and '.join(names.values())} of kernel `{signature.name}` share elements"
        f" but are not the same view, and {fix}"
    )


def _resolve_sharing(signature: Signature, bound: Bound) -> None:
    """Let arguments that are the same view share one use, and refuse other overlaps."""
    uses = bound.uses
    for first, second in itertools.combinations(uses, 2):
        one, other = uses[first], uses[second]
        if one.storage is not other.storage or one.mode == other.mode == "r":
            continue
        alike = one.packing == other.packing and not {first, second} & bound.formats.keys()
        if alike and same_elements(one.layout, other.layout):
            # What one argument promises says nothing of the other, so the old contents are kept.
            shared = one._replace(mode="rw")
            for index in [index for index in uses if uses[index] in (one, other)]:
                uses[index] = shared
                if bound.modes[index] == "w":
                    bound.modes[index] = "rw"
        elif share_bytes(one.layout, other.layout):
            raise _overlap_error(signature, {first: one.mode, second: other.mode})
