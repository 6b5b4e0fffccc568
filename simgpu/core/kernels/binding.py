"""Turns the caller's arguments into what a launch needs, refusing those that do not fit."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simgpu.backend.contract import Limits
from simgpu.backend.operands import Argument, Image, Mode, Range
from simgpu.backend.signature import ImageFormat, Local, Param, Signature
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.memory import Explicit, Memory
from simgpu.core.kernels.arguments import Promise
from simgpu.core.kernels.paramtypes import (
    Mismatch,
    check_pointee,
    image_format,
    sampler_from,
    value_bytes,
)
from simgpu.core.layout import same_elements, share_bytes
from simgpu.core.managed.device_access import Form, Use
from simgpu.errors import ArgumentError


@dataclass
class Bound:
    """The arguments of one launch. Those of managed buffers are filled in by `complete`."""

    values: list[Argument] = field(default_factory=list)
    uses: dict[int, Use] = field(default_factory=dict)
    modes: dict[int, Mode] = field(default_factory=dict)
    formats: dict[int, ImageFormat] = field(default_factory=dict)
    memories: list[Memory] = field(default_factory=list)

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


def bind(explicit: Explicit, signature: Signature, limits: Limits, args: tuple[Any, ...]) -> Bound:
    name, params = signature.name, signature.params
    if len(args) != len(params):
        raise ArgumentError(
            f"kernel `{name}` takes {len(params)} arguments, but got {len(args)}:"
            f" {name}({', '.join(map(declaration, params))})"
        )
    bound = Bound()
    for index, (param, arg) in enumerate(zip(params, args, strict=True)):
        try:
            bound.values.append(_bind_one(explicit, bound, index, param, limits, arg))
        except Mismatch as mismatch:
            raise ArgumentError(
                f"argument {index + 1} of kernel `{name}`, `{declaration(param)}`, {mismatch}"
            ) from None
    needed = signature.local_bytes + sum(v.nbytes for v in bound.values if isinstance(v, Local))
    if needed > limits.local_memory:
        raise ArgumentError(
            f"kernel `{name}` needs {needed} bytes of local memory, but the device has"
            f" {limits.local_memory}; use smaller tiles"
        )
    _resolve_sharing(signature, bound)
    return bound


def _bind_one(
    explicit: Explicit, bound: Bound, index: int, param: Param, limits: Limits, arg: Any
) -> Argument:
    if param.kind == "value":
        if isinstance(arg, Buffer | Memory | Promise | Local):
            raise Mismatch("is passed by value, but got memory; check the order of the arguments")
        return value_bytes(param, arg)
    if param.kind == "sampler":
        return sampler_from(arg)
    if param.kind == "local":
        if not isinstance(arg, Local):
            raise Mismatch(f"takes simgpu.local(nbytes), not {type(arg).__name__}")
        return arg
    if arg is None and param.kind != "image":
        return None
    target, promised, strided = arg if isinstance(arg, Promise) else (arg, None, False)
    if not isinstance(target, Buffer | Memory):
        hint = "; make one with ctx.array(...) or ctx.wrap(...)" * isinstance(target, np.ndarray)
        raise Mismatch(f"takes a Buffer or a Memory, not {type(target).__name__}{hint}")
    if param.const and promised == "w":
        raise Mismatch("cannot be written, so it cannot be simgpu.out")
    mode: Mode = promised or ("r" if param.const else "rw")
    if param.kind == "constant" and target.nbytes > limits.constant_memory:
        raise Mismatch(
            f"got {target.nbytes} bytes, but the device has {limits.constant_memory} of constant"
            " memory; declare it `__global const`"
        )
    owner = target._storage.runtime if isinstance(target, Buffer) else target._explicit.runtime
    if owner is not explicit.runtime:
        raise Mismatch("got memory of another context; copy it with ctx.array(buf.numpy())")
    if isinstance(target, Memory):
        if param.kind == "image":
            raise Mismatch("takes a Buffer, whose shape and dtype are the image's")
        bound.memories.append(target)
        handle = target._allocation.handle
        return Range(handle, target._offset, target.nbytes, mode) if target.nbytes else None
    if param.kind == "image":
        if strided:
            raise Mismatch("is an image, which has no strides; drop simgpu.strided")
        bound.formats[index] = image_format(param, target.dtype, target.shape)
    else:
        check_pointee(param, target.dtype, target.shape)
    if target.nbytes:
        form: Form = "strided" if strided and not target._layout.is_dense else "dense"
        bound.uses[index] = Use(target._storage, target._layout, mode, form)
        bound.modes[index] = mode
    return None


def _resolve_sharing(signature: Signature, bound: Bound) -> None:
    """Let arguments that are the same view share one use, and refuse other overlaps."""
    uses = bound.uses
    for first, second in itertools.combinations(uses, 2):
        one, other = uses[first], uses[second]
        if one.storage is not other.storage or one.mode == other.mode == "r":
            continue
        alike = one.form == other.form and not {first, second} & bound.formats.keys()
        if alike and same_elements(one.layout, other.layout):
            # What one argument promises says nothing of the other, so the old contents are kept.
            shared = one._replace(mode="rw")
            for index in [index for index in uses if uses[index] in (one, other)]:
                uses[index] = shared
                if bound.modes[index] == "w":
                    bound.modes[index] = "rw"
        elif share_bytes(one.layout, other.layout):
            names = [signature.params[index].name for index in (first, second)]
            raise ArgumentError(
                f"arguments `{names[0]}` and `{names[1]}` of kernel `{signature.name}` share"
                " elements, and one is written; pass the same view, or a copy() of one, or"
                " simgpu.read(...) for each that is only read"
            )
