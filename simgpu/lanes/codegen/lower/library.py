"""Lowering calls of built-in functions."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from simgpu.clc import ir, types
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lower.builder import (
    Builder,
    Exprs,
    InMemory,
    binary,
    bitcast,
    cast,
    dtype_of,
    offset,
)
from simgpu.lanes.codegen.steps import Expr, Lit, Op, Reg, number
from simgpu.lanes.findings import ASYNC_COPY
from simgpu.lanes.intrinsics import atomics, copies
from simgpu.lanes.intrinsics import math as builtins
from simgpu.lanes.intrinsics import workitems as queries
from simgpu.lanes.intrinsics.barriers import Barrier
from simgpu.lanes.intrinsics.calls import Pure
from simgpu.lanes.intrinsics.images import unit as imaging
from simgpu.lanes.intrinsics.math import conversions
from simgpu.lanes.intrinsics.operators import ADDRESS
from simgpu.lanes.races.history import AccessKind
from simgpu.lanes.values.affine import DType
from simgpu.lanes.values.taint import WORDS

_IDS = {"global_id": queries.global_id, "local_id": queries.local_id, "group_id": queries.group_id}
_HALF_BITS = WORDS[2]
_CALL_COST = 5


class Use(NamedTuple):
    """A call of a built-in, with its arguments lowered."""

    name: str
    arg_types: list[types.Type]
    args: Sequence[Exprs]
    returns: types.Type

    def target(self, position: int) -> types.Type:
        pointer = self.arg_types[position]
        assert isinstance(pointer, types.Pointer)
        return pointer.target

    @property
    def flat(self) -> Exprs:
        return tuple(value for arg in self.args for value in arg)


def _along(name: str, axis: int) -> Expr:
    """Return what the work-item function `get_<name>` gives for one dimension."""
    if axis >= 3:
        return number(ADDRESS, name.endswith(("size", "groups")))
    if name in _IDS:
        return Op(ADDRESS, name, (), _IDS[name], (axis,), takes_lanes=True)
    return Op(ADDRESS, "launch_size", (), queries.launch_size, (name, axis), takes_lanes=True)


def _work_item(out: Builder, use: Use, name: str) -> Exprs:
    axis = out.once(use.args[0][0])
    if isinstance(axis, Lit):
        return (_along(name, int(axis.value)),)
    result = out.temporary(_along(name, 3))
    for each in range(3):
        with out.into(out.branch(binary("==", axis, each)).first):
            out.set(result, _along(name, each))
    return (result,)


def _work_dim(out: Builder, use: Use) -> Exprs:
    return (Op(dtype_of(use.returns), "work_dim", (), queries.work_dim, takes_lanes=True),)


def _nothing(out: Builder, use: Use) -> Exprs:
    """A fence orders one work-item's own accesses, which lockstep never reorders."""
    return ()


def _barrier(out: Builder, use: Use) -> Exprs:
    barrier = Barrier(out.site("barrier", use.name))
    return out.call("barrier", barrier.wait, use.flat, convergent=True)


def _wait_for_copies(out: Builder, use: Use) -> Exprs:
    """Wait for the events, and then order the group's other accesses too, as drivers do."""
    count, events = map(out.once, use.flat)
    with out.counting(number(count.dtype, 0), count, 1) as index:
        event = out.load(InMemory(offset(events, index, ADDRESS.itemsize), 8), ADDRESS, 1)
        out.call("finish_copies", copies.finish_copies, event)
    return _barrier(out, use._replace(args=[(number(ADDRESS, ir.LOCAL_FENCE | ir.GLOBAL_FENCE),)]))


def _async_copy(out: Builder, use: Use, strided: str) -> Exprs:
    target, source, count, *rest = map(out.once, use.flat)
    element = use.target(0)
    if types.width_of(element) == 3:
        element = types.Vector(types.element_of(element), 4)
    barrier = Barrier(out.site("copy", use.name))
    out.call("together", barrier.meet, (target, source, count, *rest[:-1]), convergent=True)

    item, size = _along("local_id", 0), _along("local_size", 0)
    for axis in (1, 2):
        item = binary("+", item, binary("*", _along("local_id", axis), size))
        size = out.once(binary("*", size, _along("local_size", axis)))
    event = out.call("start_copy", copies.start_copy, rest[-1:], ADDRESS)
    out.agent = ASYNC_COPY
    with out.counting(item, count, size) as index:
        far = binary("*", index, rest[0]) if strided else index
        gathering = (
            isinstance(use.arg_types[0], types.Pointer) and use.arg_types[0].space == "local"
        )
        indices = (index, far) if gathering else (far, index)
        to, from_ = (
            InMemory(offset(pointer, at, element.size), element.align)
            for pointer, at in zip((target, source), indices, strict=True)
        )
        out.copy(to, from_, element)
    out.agent = ""
    return event


def _atomic(out: Builder, use: Use, operation: str) -> Exprs:
    dtype = dtype_of(use.target(0))
    pointer, *operands = use.flat
    if operation in ("inc", "dec"):
        operands = [number(dtype, 1)]
    if operation in ("sub", "dec") and not (isinstance(operands[0], Lit) and not operands[0].value):
        operands = [Op(dtype, "-", (operands[0],))]
    operation = operation if operation in atomics.OPERATIONS else "add"
    old, args, site = Reg(dtype), (pointer, *operands), out.site("atomic")
    out.add(
        steps.Touch(
            out.pos, (old,), args, site, AccessKind.ATOMIC, dtype, 1, dtype.itemsize, 0, operation
        )
    )
    return (old,)


def _row(use: Use, aligned: str, width: int) -> InMemory:
    """Return the place that the last two arguments of a `vload` or a `vstore` name."""
    index, pointer = use.flat[-2:]
    size = use.target(-1).size
    stride = size * (4 if aligned and width == 3 else width)
    return InMemory(offset(pointer, index, stride), stride if aligned else size)


def _converted(out: Builder, name: str, function: Callable[..., object], x: Expr, to: DType) -> Op:
    pure = Pure(out.site("call", name), builtins.Builtin(function), (1,), out.track)
    return Op(to, name, (x,), pure.unary, cost=_CALL_COST)


def _vload(out: Builder, use: Use, aligned: str, half: str | None) -> Exprs:
    dtype, width = dtype_of(use.returns), types.width_of(use.returns)
    values = out.load(_row(use, aligned, width), _HALF_BITS if half else dtype, width)
    if not half:
        return values
    return tuple(_converted(out, "from_half", conversions.half_to_float, x, dtype) for x in values)


def _vstore(out: Builder, use: Use, aligned: str, half: str | None, rounding: str | None) -> Exprs:
    values = use.args[0]
    if half:
        to_half = functools.partial(conversions.float_to_half, rounding=rounding or "rte")
        values = tuple(_converted(out, "to_half", to_half, x, _HALF_BITS) for x in values)
    out.store(_row(use, aligned, len(values)), values)
    return ()


def _image(out: Builder, use: Use, role: str, suffix: str) -> Exprs:
    image = use.arg_types[0]
    assert isinstance(image, types.Image)
    call = imaging.ImageCall(out.site(role, use.name), suffix, "array" in image.name)
    if role == "write":
        return out.call(use.name, call.write, use.flat, kind=AccessKind.WRITE)
    args = list(use.flat)
    if len(use.args) == 2:
        args.insert(1, number(ADDRESS, imaging.NO_SAMPLER))
    dtypes = [dtype_of(use.returns)] * 4
    return out.call(use.name, call.read, args, *dtypes, unpack=True, kind=AccessKind.READ)


def _image_query(out: Builder, use: Use, name: str) -> Exprs:
    dtype, width = dtype_of(use.returns), types.width_of(use.returns)
    names = ("width", "height", "depth")[:width] if name == "dim" else (name,)
    values = tuple(
        Op(dtype, "image_property", use.flat, imaging.image_property, (each,), takes_lanes=True)
        for each in names
    )
    return values + (number(dtype, 0),) * (width - len(values))


def _convert(out: Builder, use: Use) -> Exprs:
    return tuple(cast(value, dtype_of(use.returns), out.track) for value in use.flat)


def _reinterpret(out: Builder, use: Use) -> Exprs:
    if len(use.flat) != types.width_of(use.returns):
        return _pure(out, use)
    return tuple(bitcast(value, dtype_of(use.returns)) for value in use.flat)


def _pure(out: Builder, use: Use) -> Exprs:
    builtin = builtins.lookup(use.name, use.arg_types, use.returns)
    if builtin is None:
        raise out.pos.unsupported(f"the simulator has no built-in `{use.name}`")
    site = out.site("call", use.name)
    dtype, width = dtype_of(use.returns), types.width_of(use.returns)

    def rounded(result: Expr) -> Expr:
        return out.inexact(result) if builtin.accuracy is builtins.Accuracy.INEXACT else result

    if not builtin.componentwise:
        pure = Pure(site, builtin, [len(arg) for arg in use.args], out.track)
        results = out.call(use.name, pure.many, use.flat, *[dtype] * width, unpack=True, pure=True)
        return tuple(map(rounded, results))

    args = use.args[: len(use.args) - builtin.stores]
    pure = Pure(site, builtin, [1] * len(args), out.track)
    columns = [arg if len(arg) == width else (out.once(arg[0]),) * width for arg in args]
    rows = list(zip(*columns, strict=True))
    if not builtin.stores:
        function = pure.unary if len(args) == 1 else pure.one
        return tuple(rounded(Op(dtype, use.name, row, function, cost=_CALL_COST)) for row in rows)
    second = use.target(-1)
    dtypes = (dtype, dtype_of(second))
    pairs = [out.call(use.name, pure.many, row, *dtypes, unpack=True, pure=True) for row in rows]
    out.store(InMemory(use.flat[-1], second.align), tuple(rounded(pair[1]) for pair in pairs))
    return tuple(rounded(pair[0]) for pair in pairs)


# The groups of a pattern are passed to its function. Every other built-in is pure.
_RULES: dict[str, Callable[..., Exprs]] = {
    r"get_((?:global|local|group)_id|(?:global|local)_size|num_groups|global_offset)": _work_item,
    r"get_work_dim": _work_dim,
    r"barrier": _barrier,
    r"(?:read_|write_)?mem_fence|prefetch": _nothing,
    r"wait_group_events": _wait_for_copies,
    r"async_work_group_(strided_|)copy": _async_copy,
    r"atomic_(add|sub|inc|dec|min|max|and|or|xor|xchg|cmpxchg)": _atomic,
    r"vload(a?)(_half)?\d*": _vload,
    r"vstore(a?)(_half)?\d*(?:_(rt[eznp]))?": _vstore,
    r"(read|write)_image(f|i|ui)": _image,
    r"get_image_(\w+)": _image_query,
    r"convert_[a-z]+\d*": _convert,
    r"as_\w+": _reinterpret,
}


@functools.cache
def _rule(name: str) -> tuple[Callable[..., Exprs], tuple[str | None, ...]]:
    for pattern, rule in _RULES.items():
        if match := re.fullmatch(pattern, name):
            return rule, match.groups()
    return _pure, ()


def lower(
    out: Builder, name: str, sources: Sequence[ir.Expr], args: Sequence[Exprs], returns: types.Type
) -> Exprs:
    """Return the components of the result of a call, whose arguments `args` came from `sources`."""
    rule, groups = _rule(name)
    return rule(out, Use(name, [source.type for source in sources], args, returns), *groups)
