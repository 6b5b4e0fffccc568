"""Lowering atomics, fences and barriers, with their memory orders and scopes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from simgpu.clc import ir
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lower.builder import Builder, Exprs, dtype_of
from simgpu.lanes.codegen.lower.use import Use, each_value, fail
from simgpu.lanes.codegen.marks import InMemory
from simgpu.lanes.codegen.ops import binary, bitcast
from simgpu.lanes.codegen.steps import Expr, Lit, Op, Opcode, Reg, method, number
from simgpu.lanes.intrinsics.barriers import Barriers
from simgpu.lanes.intrinsics.collectives import Collectives, CollectiveSite
from simgpu.lanes.intrinsics.images.unit import Images
from simgpu.lanes.sites import RELAXED, AccessKind, AtomicOp, Cause, DType, MemoryScope, Ordering
from simgpu.lanes.values.taint import WORDS

_ORDERS = {value: name for name, value in ir.ORDERS.items()}
_SCOPES = {
    ir.SCOPES["work_item"]: MemoryScope.ITEM,
    ir.SCOPES["sub_group"]: MemoryScope.SUB_GROUP,
    ir.SCOPES["work_group"]: MemoryScope.GROUP,
    ir.SCOPES["device"]: MemoryScope.DEVICE,
    ir.SCOPES["all_devices"]: MemoryScope.DEVICE,  # a launch runs on one device
}
_ACQUIRING, _RELEASING = ("acquire", "acq_rel", "seq_cst"), ("release", "acq_rel", "seq_cst")
_OF_LOADS, _OF_STORES = ("relaxed", "acquire", "seq_cst"), ("relaxed", "release", "seq_cst")
_ALLOWED = {AtomicOp.LOAD: _OF_LOADS, AtomicOp.STORE: _OF_STORES}
_WRONG_ORDER = Cause(
    "undefined-result",
    "passes {name} a memory order or a scope that it does not take",
    "a load, and a compare-and-swap that fails, cannot release; a store cannot acquire",
)
_OPERATIONS = {
    **dict.fromkeys(("inc", "dec", "sub"), AtomicOp.ADD),
    **dict.fromkeys(("exchange", "flag_test_and_set"), AtomicOp.XCHG),
    "flag_clear": AtomicOp.STORE,
}


def _orderings(
    out: Builder, name: str, order: Expr, scope: Expr, allowed: tuple[str, ...] | None = None
) -> Iterator[Ordering]:
    """Yield what two arguments may mean. A wrong one is a finding, and counts as the strongest."""
    for value in each_value(out, order, [ir.ORDERS[each] for each in allowed or ir.ORDERS]):
        for reach in each_value(out, scope, _SCOPES):
            if value is None or reach is None:
                fail(out, name, _WRONG_ORDER)
            word = "seq_cst" if value is None else _ORDERS[value]
            yield Ordering(
                acquires=word in _ACQUIRING and allowed is not _OF_STORES,
                releases=word in _RELEASING and allowed is not _OF_LOADS,
                scope=MemoryScope.DEVICE if reach is None else _SCOPES[reach],
                sequential=word == "seq_cst",
                acquires_on_failure=word in _ACQUIRING and allowed is _OF_LOADS,
            )


def _explicit(use: Use, count: int, orders: int = 1) -> Exprs:
    """Return the orders and the scope that follow `count` arguments, with the defaults."""
    defaults = [*[ir.ORDERS["seq_cst"]] * orders, ir.SCOPES["device"]]
    given = use.flat[count:]
    return (*given, *(number(WORDS[4], value) for value in defaults[len(given) :]))


def _access(out: Builder, old: Reg, atomic: AtomicOp, args: Exprs, ordering: Ordering) -> None:
    dtype, kind = old.dtype, AccessKind.SEED if atomic is AtomicOp.LOAD else AccessKind.ATOMIC
    place = InMemory(args[0], dtype.itemsize)
    site = out.access(kind, place, dtype, 1, atomic=atomic, ordering=ordering)
    out.add(steps.Access(out.at, (old,), args, site))


def _operands(name: str, dtype: DType, given: Exprs) -> Exprs:
    if name in ("inc", "dec", "flag_test_and_set", "flag_clear"):
        given = (number(dtype, name != "flag_clear"),)
    if name in ("sub", "dec"):
        adds_zero = isinstance(given[0], Lit) and not given[0].value and dtype.kind != "f"
        return given if adds_zero else (Op(dtype, Opcode.NEGATE, given),)
    return given


def _atomic(out: Builder, use: Use, name: str) -> Exprs:
    """Lower an atomic function of OpenCL 1.2, which orders nothing."""
    old, (pointer, *given) = Reg(dtype_of(use.pointer(0).target)), use.flat
    args = (pointer, *_operands(name, old.dtype, tuple(given)))
    _access(out, old, _OPERATIONS.get(name) or AtomicOp(name), args, RELAXED)
    return (old,)


def _ordered_atomic(out: Builder, use: Use, name: str) -> Exprs:
    old, atomic = Reg(dtype_of(use.pointer(0).target)), _OPERATIONS.get(name) or AtomicOp(name)
    count = 1 if name == "load" or name.startswith("flag") else 2
    args = tuple(map(out.once, (use.flat[0], *_operands(name, old.dtype, use.flat[1:count]))))
    order, scope = _explicit(use, count)
    for ordering in _orderings(out, use.name, order, scope, _ALLOWED.get(atomic)):
        _access(out, old, atomic, args, ordering)
    if name == "flag_test_and_set":
        return (binary("!=", old, 0),)
    return () if atomic is AtomicOp.STORE else (old,)


def _compare_exchange(out: Builder, use: Use) -> Exprs:
    """Floats are compared by their bits. The weak form never fails without cause."""
    dtype = dtype_of(use.pointer(0).target)
    word = WORDS[dtype.itemsize] if dtype.kind == "f" else dtype
    pointer, where, desired = map(out.once, use.flat[:3])
    place, old = InMemory(where, dtype.itemsize), Reg(word)
    expected = out.once(bitcast(out.load(place, dtype, 1)[0], word))
    success, failure, scope = _explicit(use, 3, orders=2)
    for ordering in _orderings(out, use.name, success, scope):
        for lost in _orderings(out, use.name, failure, number(scope.dtype, 0), _OF_LOADS):
            both = ordering._replace(acquires_on_failure=lost.acquires)
            _access(out, old, AtomicOp.CMPXCHG, (pointer, expected, bitcast(desired, word)), both)
    won = out.temporary(binary("==", old, expected))
    with out.into(out.branch(won, sense=False).first):
        out.store(place, (bitcast(old, dtype),))
    return (won,)


def _initialise(out: Builder, use: Use) -> Exprs:
    pointer, value = use.flat
    out.store(InMemory(pointer, value.dtype.itemsize), (value,))
    return ()


def _fence_images(out: Builder, flags: Expr) -> None:
    has_images = any(object.read_write for object in out.kernel.objects.values())
    if int(flags.value) & ir.IMAGE_FENCE if isinstance(flags, Lit) else has_images:
        out.call(Opcode.IMAGE_FENCE, method("images", Images.fence), (flags,))


def _fence(out: Builder, use: Use) -> Exprs:
    flags, order, scope = map(out.once, use.flat)
    for ordering in _orderings(out, use.name, order, scope):
        out.add(steps.Fence(out.at, (), (flags,), ordering, MemoryScope.ITEM))
    _fence_images(out, flags)
    return ()


def _barrier(out: Builder, use: Use, team: str | None) -> Exprs:
    """A scope wider than the team adds a fence, by which it acquires and releases as one."""
    flags, *scope = map(out.once, use.flat)
    own = MemoryScope.SUB_GROUP if team == "sub" else MemoryScope.GROUP
    site = out.site("barrier", use.name)
    if own is MemoryScope.GROUP:
        out.call(Opcode.BARRIER, method("barriers", Barriers.barrier, site), (flags,))
    else:
        callee = method("collectives", Collectives.meet, CollectiveSite(site, False, True))
        out.call(Opcode.COLLECTIVE, callee, (flags,))
        out.add(steps.SubGroupBarrier(out.at, (), (flags,)))
    both = number(WORDS[4], ir.ORDERS["acq_rel"])
    for ordering in _orderings(out, use.name, both, scope[0]) if scope else ():
        if ordering.scope > own:
            out.add(steps.Fence(out.at, (), (flags,), ordering, own))
    _fence_images(out, flags)
    return ()


RULES: dict[str, Callable[..., Exprs]] = {
    r"(?:(sub|work)_group_)?barrier": _barrier,
    r"atomic_(add|sub|inc|dec|min|max|and|or|xor|xchg|cmpxchg)": _atomic,
    r"atomic_compare_exchange_\w+": _compare_exchange,
    r"atomic_init": _initialise,
    r"atomic_work_item_fence": _fence,
    r"atomic_(?:fetch_)?(\w+?)(?:_explicit)?": _ordered_atomic,
}
