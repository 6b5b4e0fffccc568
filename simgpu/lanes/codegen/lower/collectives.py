"""Lowering the work-group and sub-group functions."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from simgpu.clc import types
from simgpu.lanes.codegen.lower.builder import Builder, Exprs, dtype_of
from simgpu.lanes.codegen.lower.use import Use
from simgpu.lanes.codegen.marks import InMemory
from simgpu.lanes.codegen.ops import binary, cast, offset
from simgpu.lanes.codegen.steps import BOOL, Callee, Expr, Lit, Op, Opcode, method, number
from simgpu.lanes.intrinsics import workitems
from simgpu.lanes.intrinsics.calls import PureCall
from simgpu.lanes.intrinsics.collectives import ABSENT_LANE, Collectives, CollectiveSite, Reach
from simgpu.lanes.intrinsics.math import ballots
from simgpu.lanes.memory.addresses import ADDRESS
from simgpu.lanes.sites import Cause

_UNIT = "collectives"
_INT, _UINT = np.dtype(np.int32), np.dtype(np.uint32)
_WIDE_CLUSTER = Cause(
    "undefined-result",
    "passes {name} a cluster that is larger than a sub-group",
    "keep the cluster within get_max_sub_group_size()",
)
# Intel's block reads need an address with this alignment, and its writes one with that.
_READ_ALIGNMENT, _WRITE_ALIGNMENT = 4, 16


def _site(out: Builder, use: Use, uniform: bool, absent: Cause | None = None) -> CollectiveSite:
    blamed = out.site("made", use.name, absent).number if absent else 0
    return CollectiveSite(out.site("call", use.name), use.name.startswith("work_"), uniform, blamed)


def _query(name: str) -> Op:
    return Op(_UINT, Opcode.SUB_GROUP_QUERY, (), Callee(getattr(workitems, name), takes_lanes=True))


def _on_ballot(out: Builder, use: Use) -> Exprs:
    builtin = ballots.TABLE[use.name]
    origin = out.domain_site(use.name, builtin.domain).number if builtin.domain else 0
    call = PureCall(builtin, [*map(len, use.args), 1, 1], origin)
    args = (*use.flat, _query("sub_group_local_id"), _query("sub_group_size"))
    dtypes = [dtype_of(use.returns)] * types.width_of(use.returns)
    return out.call(Opcode.BUILTIN, Callee(call.many, use.name), args, *dtypes, unpack=True)


def _combined(
    out: Builder, site: CollectiveSite, x: Expr, name: str, reach: Reach, cluster: int = 0
) -> Expr:
    callee = method(_UNIT, Collectives.combine, site, name, reach, cluster)
    return out.call(Opcode.COLLECTIVE, callee, (x,), x.dtype)[0]


def _combine(
    out: Builder, use: Use, some: str | None, reach: str, logical: str, name: str
) -> Exprs:
    x, *size = use.flat
    cluster = int(size[0].value) if size and isinstance(size[0], Lit) else 0
    site = _site(out, use, uniform=not some, absent=_WIDE_CLUSTER if cluster else None)
    result = _combined(out, site, cast(x, BOOL) if logical else x, name, Reach(reach), cluster)
    return (cast(result, x.dtype),)


def _vote(out: Builder, use: Use, some: str | None, name: str) -> Exprs:
    site, (x,) = _site(out, use, uniform=not some), map(out.once, use.flat)
    if name == "all_equal":
        (first,) = _exchanged(out, site, Collectives.broadcast_first, (), (x,))
        x = binary("==", x, first)
    return (
        cast(
            _combined(out, site, cast(x, BOOL), "or" if name == "any" else "and", Reach.ALL), _INT
        ),
    )


def _elect(out: Builder, use: Use) -> Exprs:
    return out.call(
        Opcode.COLLECTIVE, method(_UNIT, Collectives.elect, _site(out, use, False)), (), _INT
    )


def _ballot(out: Builder, use: Use) -> Exprs:
    callee = method(_UNIT, Collectives.ballot, _site(out, use, uniform=False))
    return out.call(Opcode.COLLECTIVE, callee, [cast(use.flat[0], BOOL)], *[_UINT] * 4, unpack=True)


def _exchanged(
    out: Builder, site: CollectiveSite, function: Callable[..., object], args: Exprs, values: Exprs
) -> Exprs:
    """Return a call that takes `args` and then `values`, and gives one result for each of those."""
    callee, dtypes = method(_UNIT, function, site), (value.dtype for value in values)
    return out.call(Opcode.COLLECTIVE, callee, (*args, *values), *dtypes, unpack=True)


def _broadcast(out: Builder, use: Use, some: str | None, first: str | None) -> Exprs:
    site = _site(out, use, uniform=not (some or first), absent=ABSENT_LANE)
    if first:
        return _exchanged(out, site, Collectives.broadcast_first, (), use.args[0])
    ids = [out.once(id) for (id,) in use.args[1:]]
    if len(ids) > 1:
        callee = Callee(workitems.linear_id_of, takes_lanes=True)
        ids = [Op(ADDRESS, Opcode.SUB_GROUP_QUERY, tuple(ids), callee)]
    return _exchanged(out, site, Collectives.broadcast, tuple(ids), use.args[0])


def _shuffle(out: Builder, use: Use, how: str | None) -> Exprs:
    site, rank = _site(out, use, uniform=False, absent=ABSENT_LANE), use.flat[-1]
    if how:
        rank = binary({"xor": "^", "down": "+", "up": "-"}[how], _query("sub_group_local_id"), rank)
    if len(use.args) == 2:
        return _exchanged(out, site, Collectives.shuffle, (rank,), use.args[0])
    if how == "up":  # its first value belongs to the sub-group before
        rank = binary("+", rank, _query("max_sub_group_size"))
    return _exchanged(out, site, Collectives.shuffle_two, (rank, *use.args[0]), use.args[1])


def _block(out: Builder, use: Use, verb: str) -> Exprs:
    """Component k of a lane lies at `pointer[lane + k * size]`."""
    pointer, dtype = out.once(use.flat[0]), dtype_of(use.pointer(0).target)
    alignment = max(_READ_ALIGNMENT if verb == "read" else _WRITE_ALIGNMENT, dtype.itemsize)
    callee = method(_UNIT, Collectives.meet_for_block, _site(out, use, True), alignment)
    out.call(Opcode.COLLECTIVE, callee, (pointer,))
    out.kernel.dereferenced.append((pointer, use.pointer(0).target))
    own, size = map(out.temporary, map(_query, ("sub_group_local_id", "max_sub_group_size")))

    @functools.cache
    def place(component: int) -> InMemory:
        index = binary("+", own, binary("*", size, number(_UINT, component)))
        return InMemory(offset(pointer, index, dtype.itemsize), dtype.itemsize)

    if verb == "read":
        return tuple(out.load(place(k), dtype, 1)[0] for k in range(types.width_of(use.returns)))
    for component, value in enumerate(map(out.once, use.args[1])):
        out.store(place(component), (value,))
    return ()


_TEAM = r"(?:intel_)?(?:sub|work)_group_"
RULES: dict[str, Callable[..., Exprs]] = {
    "|".join(ballots.TABLE): _on_ballot,
    r"get_(\w*sub_group\w*)": lambda out, use, name: (_query(name),),
    _TEAM + r"(non_uniform_|clustered_)?(reduce|scan_..clusive)_(logical_|)(\w+)": _combine,
    _TEAM + r"(non_uniform_)?(all|any|all_equal)": _vote,
    _TEAM + r"elect": _elect,
    _TEAM + r"ballot": _ballot,
    _TEAM + r"(non_uniform_)?broadcast(_first)?": _broadcast,
    _TEAM + r"shuffle(?:_(xor|up|down))?": _shuffle,
    _TEAM + r"block_(read|write)\w*": _block,
}
