"""Lowering calls of built-in functions."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

from simgpu.clc import ir, types
from simgpu.lanes.access.loadstore import LoadStore
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lower import collectives, ordering
from simgpu.lanes.codegen.lower.builder import Builder, Exprs, dtype_of
from simgpu.lanes.codegen.lower.use import Use
from simgpu.lanes.codegen.marks import InMemory
from simgpu.lanes.codegen.ops import binary, bitcast, cast, offset, with_taint
from simgpu.lanes.codegen.steps import Body, Callee, Expr, Lit, Op, Opcode, method, number
from simgpu.lanes.intrinsics import math, workitems
from simgpu.lanes.intrinsics.calls import PureCall
from simgpu.lanes.intrinsics.copies import Copies
from simgpu.lanes.intrinsics.images.sampling import Misuse
from simgpu.lanes.intrinsics.images.unit import NO_SAMPLER, Images, ImageSite
from simgpu.lanes.intrinsics.math import Builtin, conversions
from simgpu.lanes.memory.addresses import ADDRESS
from simgpu.lanes.sites import AccessKind, AccessSite, Cause, CopySite, DType
from simgpu.lanes.values import taint as taints

_HALF_BITS = taints.WORDS[2]
_FLOAT = types.FLOAT.dtype
_NO_FOURTH = Cause(
    "undefined-result",
    "takes the fourth component of a 3-vector with {name}",
    "build the vector of four, as in (float4)(v, 0.0f)",
)
_WRONG_SPACE = Cause(
    "undefined-result",
    "casts a generic pointer to __{name}, though it points into another address space",
    "test the pointer first: to_global, to_local and to_private give 0 for another space",
)


def _along(name: str, axis: int) -> Expr:
    """Return what the work-item function `get_<name>` gives for one dimension."""
    if axis >= 3:
        return number(ADDRESS, name.endswith(("size", "groups")))
    callee = Callee(getattr(workitems, name), takes_lanes=True, extra=(axis,))
    return Op(ADDRESS, Opcode[name.removeprefix("enqueued_").upper()], (), callee)


def _work_item(out: Builder, use: Use, name: str) -> Exprs:
    axis = out.once(use.args[0][0])
    if isinstance(axis, Lit):
        return (_along(name, int(axis.value)),)
    result = out.temporary(_along(name, 3))
    for each in range(3):
        with out.into(out.branch(binary("==", axis, each)).first):
            out.set(result, _along(name, each))
    return (result,)


def _linear_id(out: Builder, use: Use, kind: str) -> Exprs:
    result: Expr | None = None
    for axis in (2, 1, 0):
        id = _along(f"{kind}_id", axis)
        if kind == "global":
            id = binary("-", id, _along("global_offset", axis))
        if result is not None:
            id = binary("+", binary("*", result, _along(f"{kind}_size", axis)), id)
        result = out.temporary(id)
    assert result is not None
    return (result,)


def _is_in(pointer: Expr, space: str) -> Op:
    callee = method("memory", LoadStore.is_in, None, space)
    return Op(steps.BOOL, Opcode.SPACE_TEST, (pointer,), callee)


def _to_space(out: Builder, use: Use, space: str) -> Exprs:
    pointer, result = out.once(use.flat[0]), out.temporary(number(ADDRESS, 0))
    with out.into(out.branch(_is_in(pointer, space)).first):
        out.set(result, pointer)
    return (result,)


def _fence_of(out: Builder, use: Use) -> Exprs:
    pointer, flags = out.once(use.flat[0]), out.temporary(number(dtype_of(use.returns), 0))
    for space, flag in (("global", ir.GLOBAL_FENCE), ("local", ir.LOCAL_FENCE)):
        with out.into(out.branch(_is_in(pointer, space)).first):
            out.set(flags, number(flags.dtype, flag))
    return (flags,)


def from_generic(out: Builder, pointer: Expr, space: str) -> Expr:
    """Return the cast of a generic pointer to a named space, into which it has to point."""
    taint = taints.made_at(taints.UNDEFINED, out.site("made", space, _WRONG_SPACE).number)
    callee = method("memory", LoadStore.cast_to, None, space, taint)
    return Op(ADDRESS, Opcode.SPACE_TEST, (pointer,), callee)


def _work_dim(out: Builder, use: Use) -> Exprs:
    callee = Callee(workitems.work_dim, takes_lanes=True)
    return (Op(dtype_of(use.returns), Opcode.WORK_DIM, (), callee),)


def _nothing(out: Builder, use: Use) -> Exprs:
    """A fence orders one work-item's own accesses, which lockstep never reorders."""
    return ()


def _wait_for_copies(out: Builder, use: Use) -> Exprs:
    size = ADDRESS.itemsize
    site = AccessSite(out.site("wait", use.name), AccessKind.READ, ADDRESS, 1, size, scale=size)
    return out.call(Opcode.WAIT, method("copies", Copies.wait, site), use.flat)


def _async_copy(out: Builder, use: Use, strided: str) -> Exprs:
    element, args = use.pointer(0).target, list(use.flat)
    if not strided:
        args.insert(3, number(ADDRESS, 1))
    dtype, place = dtype_of(element), InMemory(args[0], element.align)
    read, write = (  # a 3-vector is copied with its padding
        out.access(
            kind, place, dtype, element.size // dtype.itemsize, scale=element.size, whole=True
        )
        for kind in (AccessKind.READ, AccessKind.WRITE)
    )
    site = CopySite(out.site("copy", use.name), read, write, use.pointer(0).space == "local")
    return out.call(Opcode.COPY, method("copies", Copies.start, site), args, ADDRESS)


def let_copies_outlast_barriers(body: Body) -> None:
    """In a kernel with asynchronous copies, tell their unit of each barrier."""

    def with_notice(step: steps.Step) -> Body | None:
        if not steps.is_call(step, Opcode.BARRIER):
            return None
        callee = method("copies", Copies.outlast_barrier)
        return [step, steps.Call(step.at, (), (), Opcode.OUTLAST_BARRIER, callee)]

    if any(steps.is_call(step, Opcode.COPY) for step in steps.walk(body)):
        steps.replace_steps(body, with_notice)


def _row(use: Use, aligned: str, width: int) -> InMemory:
    """Return the place that the last two arguments of a `vload` or a `vstore` name."""
    index, pointer = use.flat[-2:]
    size = use.pointer(-1).target.size
    stride = size * (4 if aligned and width == 3 else width)
    return InMemory(offset(pointer, index, stride), stride if aligned else size)


def _converted(label: str, builtin: Builtin, x: Expr, target: DType) -> Op:
    callee = Callee(PureCall(builtin, (1,)).unary, label, builtin=builtin)
    return Op(target, Opcode.BUILTIN, (x,), callee)


def _vload(out: Builder, use: Use, aligned: str, half: str | None) -> Exprs:
    dtype, width = dtype_of(use.returns), types.width_of(use.returns)
    values = out.load(_row(use, aligned, width), _HALF_BITS if half else dtype, width)
    if not half:
        return values
    from_half = Builtin(conversions.half_to_float)
    return tuple(_converted("from_half", from_half, x, dtype) for x in values)


def _vstore(out: Builder, use: Use, aligned: str, half: str | None, rounding: str | None) -> Exprs:
    values = use.args[0]
    if half:
        to_half = Builtin(functools.partial(conversions.float_to_half, rounding=rounding or "rte"))
        values = tuple(_converted("to_half", to_half, x, _HALF_BITS) for x in values)
    place = _row(use, aligned, len(values))
    if aligned and len(values) == 3:
        place = place._replace(pointer=out.once(place.pointer))
        out.store(place, values)
        out.clobber_padding(place, values[0].dtype)
    else:
        out.store(place, values)
    return ()


def _image(out: Builder, use: Use, role: str, suffix: str) -> Exprs:
    image, args = use.arg_types[0], list(use.flat)
    assert isinstance(image, types.Image)
    kind, layered = AccessKind[role.upper()], "array" in image.name
    access = AccessSite(out.site(role, use.name), kind, ADDRESS, 0, 1, whole=True)
    halves, suffix = suffix == "h", suffix.replace("h", "f")
    if kind is AccessKind.WRITE:
        args[-4:] = (cast(x, _FLOAT) if halves else x for x in args[-4:])
        site = ImageSite(access, suffix, layered, {})
        return out.call(Opcode.IMAGE_WRITE, method("images", Images.write, site), args)
    if len(use.args) == 2:
        args.insert(1, number(ADDRESS, NO_SAMPLER))
    misuses = {
        misuse: out.site(
            role,
            use.name,
            Cause("undefined-result", f"calls {{name}} {what}", fix, code=misuse.name),
        )
        for misuse in Misuse
        for what, fix in [misuse.value]
    }
    callee = method("images", Images.read, ImageSite(access, suffix, layered, misuses))
    dtype = _FLOAT if halves else dtype_of(use.returns)
    colour = out.call(Opcode.IMAGE_READ, callee, args, *[dtype] * 4, unpack=True)
    return tuple(cast(component, dtype_of(use.returns)) for component in colour)


def _image_query(out: Builder, use: Use, name: str) -> Exprs:
    dtype, width = dtype_of(use.returns), types.width_of(use.returns)
    names = ("width", "height", "depth")[:width] if name == "dim" else (name,)
    values = tuple(
        Op(dtype, Opcode.IMAGE_QUERY, use.flat, method("images", Images.query, None, each))
        for each in names
    )
    return values + (number(dtype, 0),) * (width - len(values))


def _convert(out: Builder, use: Use) -> Exprs:
    return tuple(out.convert(value, dtype_of(use.returns)) for value in use.flat)


def _reinterpret(out: Builder, use: Use) -> Exprs:
    values, dtype, width = use.flat, dtype_of(use.returns), types.width_of(use.returns)
    if len(values) == 3 != width:
        taint = taints.made_at(taints.PADDING, out.site("made", use.name, _NO_FOURTH).number)
        values += (with_taint(number(values[0].dtype, 0), taint),)
    if values[0].dtype.itemsize != dtype.itemsize:
        return _pure(out, use._replace(args=[values]))
    return tuple(bitcast(value, dtype) for value in values[:width])


def _pure(out: Builder, use: Use) -> Exprs:
    builtin = math.lookup(use.name, use.arg_types, use.returns)
    if builtin is None:
        raise out.pos.unsupported(f"the simulator has no built-in `{use.name}`")
    origin = out.domain_site(use.name, builtin.domain).number if builtin.domain else 0
    dtype, width = dtype_of(use.returns), types.width_of(use.returns)
    if not builtin.componentwise:
        call = PureCall(builtin, [len(arg) for arg in use.args], origin)
        callee = Callee(call.many, use.name, builtin=builtin)
        return out.call(Opcode.BUILTIN, callee, use.flat, *[dtype] * width, unpack=True)

    args = use.args[: len(use.args) - builtin.stores]
    call = PureCall(builtin, [1] * len(args), origin)
    columns = [arg if len(arg) == width else (out.once(arg[0]),) * width for arg in args]
    rows = list(zip(*columns, strict=True))
    if not builtin.stores:
        callee = Callee(call.unary if len(args) == 1 else call.one, use.name, builtin=builtin)
        return tuple(Op(dtype, Opcode.BUILTIN, row, callee, out.at) for row in rows)
    second, callee = use.pointer(-1).target, Callee(call.many, use.name, builtin=builtin)
    dtypes = (dtype, dtype_of(second))
    pairs = [out.call(Opcode.BUILTIN, callee, row, *dtypes, unpack=True) for row in rows]
    place = InMemory(out.once(use.flat[-1]), second.align)
    out.store(place, tuple(pair[1] for pair in pairs))
    if width == 3:
        out.clobber_padding(place, dtypes[1])
    return tuple(pair[0] for pair in pairs)


# The groups of a pattern are passed to its function. Every other built-in is pure.
_RULES: dict[str, Callable[..., Exprs]] = {
    r"get_((?:global|local|group)_id|(?:global|local)_size|num_groups|global_offset)": _work_item,
    r"get_(enqueued_local_size)": _work_item,
    r"get_work_dim": _work_dim,
    r"get_(global|local)_linear_id": _linear_id,
    r"to_(global|local|private)": _to_space,
    r"get_fence": _fence_of,
    r"(?:read_|write_)?mem_fence|prefetch": _nothing,
    r"wait_group_events": _wait_for_copies,
    r"async_work_group_(strided_|)copy": _async_copy,
    r"vload(a?)(_half)?\d*": _vload,
    r"vstore(a?)(_half)?\d*(?:_(rt[eznp]))?": _vstore,
    r"(read|write)_image(f|i|ui|h)": _image,
    r"get_image_(\w+)": _image_query,
    r"convert_[a-z]+\d*": _convert,
    r"as_\w+": _reinterpret,
    **ordering.RULES,
    **collectives.RULES,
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
