"""Making steps: registers, operators, homes in memory, and accesses to them."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from simgpu.clc import types
from simgpu.clc.source import Position
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.steps import BOOL, Body, Expr, Lit, Op, Reg, Step, number
from simgpu.lanes.exec.binding import MemoryObject
from simgpu.lanes.findings import CheckSite
from simgpu.lanes.intrinsics import operators
from simgpu.lanes.intrinsics import portability as doubts
from simgpu.lanes.intrinsics.operators import ADDRESS
from simgpu.lanes.memory.segments import MAX_REGIONS, address_of
from simgpu.lanes.races.clock import SITE_MASK
from simgpu.lanes.races.history import AccessKind
from simgpu.lanes.values.affine import DType
from simgpu.lanes.values.taint import WORDS

Exprs = tuple[Expr, ...]
BYTE = WORDS[1]
INDEX = np.dtype(np.int64)

# An aggregate with more scalars than this is copied by a loop.
_UNROLLED = 64


class InMemory(NamedTuple):
    """A place in memory, and the alignment that its address must have."""

    pointer: Expr
    align: int


def dtype_of(type: types.Type) -> DType:
    """Return the type of each register of a value that is no aggregate."""
    return (
        types.element_of(type).dtype if isinstance(type, types.Scalar | types.Vector) else ADDRESS
    )


def unit_of(type: types.Type) -> int:
    """Return the size of the innermost element of an array, or of any other type."""
    while isinstance(type, types.Array):
        type = type.element
    return 0 if type is types.VOID else type.size


def short_name(dtype: DType) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{dtype.itemsize * 8}"


def offset(pointer: Expr, index: Expr | int, scale: int = 1) -> Expr:
    if isinstance(index, int):
        if not index:
            return pointer
        index = number(INDEX, index)
    return Op(ADDRESS, "offset", (pointer, index), operators.offset, (scale,), cost=3)


def binary(symbol: str, left: Expr, right: Expr | int) -> Op:
    """Return one of Python's operators, which NumPy gives C's meaning on equal types."""
    if isinstance(right, int):
        right = number(left.dtype, right)
    compares = symbol in ("==", "!=", "<", "<=", ">", ">=")
    return Op(BOOL if compares else left.dtype, symbol, (left, right))


def cast(value: Expr, target: DType, track: bool = False) -> Expr:
    if value.dtype == target:
        return value
    if target == BOOL:
        return binary("!=", value, 0)
    name = f"{short_name(value.dtype)}_to_{short_name(target)}"
    return Op(target, name, (value,), operators.caster(value.dtype, target, track))


def bitcast(value: Expr, target: DType) -> Expr:
    if value.dtype == target or "f" not in (value.dtype.kind, target.kind):
        return cast(value, target)
    return Op(target, "bitcast", (value,), operators.bitcast, (target,), takes_lanes=True)


def lowest_bit(number: int, limit: int) -> int:
    return min(number & -number or limit, limit)


def _scalar_count(type: types.Type) -> int:
    if isinstance(type, types.Array):
        return type.length * _scalar_count(type.element)
    if isinstance(type, types.Struct):
        return sum(_scalar_count(member.type) for member in type.fields)
    return types.width_of(type)


class Builder:
    """Collects the steps of one kernel."""

    def __init__(self, pos: Position, first_home: int, track: bool) -> None:
        self.track = track
        self.pos = pos
        """The place in the source that is being lowered."""
        self.agent = ""
        """Who makes the accesses that are being lowered, if not the work-item itself."""
        self.out: Body = []
        self.sites: dict[tuple[Position, str, str], CheckSite] = {}
        self.homes: dict[int, MemoryObject] = {}
        self._next_home = first_home
        self._exits: Counter[steps.Scope] = Counter()

    def add(self, step: Step) -> None:
        if len(self.sites) > SITE_MASK or self._next_home >= MAX_REGIONS:
            raise step.pos.unsupported(
                f"with its calls inlined, the kernel has more than the simulator's limit of "
                f"{SITE_MASK:,} checked places or {MAX_REGIONS:,} arrays and structs"
            )
        self.out.append(step)

    @contextlib.contextmanager
    def into(self, body: Body) -> Iterator[None]:
        outer, self.out = self.out, body
        yield
        self.out = outer

    def site(self, role: str, name: str = "", pos: Position | None = None) -> CheckSite:
        key = (pos or self.pos, role, name)
        return self.sites.setdefault(key, CheckSite(len(self.sites), *key))

    def set(self, target: Reg, value: Expr) -> None:
        self.add(steps.Set(self.pos, (target,), (value,)))

    def temporary(self, value: Expr) -> Reg:
        reg = Reg(value.dtype)
        self.set(reg, value)
        return reg

    def once(self, value: Expr) -> Expr:
        """Return the value in a form that may be used several times at no cost."""
        return self.temporary(value) if isinstance(value, Op) else value

    def call(
        self, name: str, function: Any, args: Sequence[Expr], *dtypes: DType, **how: Any
    ) -> Exprs:
        targets = tuple(Reg(dtype) for dtype in dtypes)
        self.add(steps.Call(self.pos, targets, tuple(args), name, function, **how))
        return targets

    def inexact(self, value: Expr) -> Expr:
        """Return a result that the specification lets a device round otherwise."""
        if not self.track:
            return value
        return Op(value.dtype, "inexact", (value,), doubts.inexact, takes_lanes=True)

    def branch(self, condition: Expr, sense: bool = True) -> steps.If:
        step = steps.If(self.pos, (), (condition,), self.site("used"), [], [], sense)
        self.add(step)
        return step

    def exit(self, block: steps.Scope) -> None:
        self._exits[block] += 1
        self.add(steps.Exit(self.pos, (), (), block))

    @contextlib.contextmanager
    def block(self) -> Iterator[steps.Scope]:
        """Collect steps in a block, which is left out if nothing jumps to its end."""
        block = steps.Scope(self.pos, (), ())
        with self.into(block.body):
            yield block
        if block.body and isinstance(last := block.body[-1], steps.Exit) and last.block is block:
            block.body.pop()
            self._exits[block] -= 1
        if self._exits[block]:
            self.add(block)
        else:
            self.out += block.body

    @contextlib.contextmanager
    def loop(self) -> Iterator[steps.Scope]:
        """Collect the body of a loop, and give the block that an `Exit` leaves it by."""
        loop = steps.Loop(self.pos, (), (), self.site("loop"), [])
        block = steps.Scope(self.pos, (), (), [loop])
        self.add(block)
        with self.into(loop.body):
            yield block

    @contextlib.contextmanager
    def counting(self, start: Expr, stop: Expr | int, step: Expr | int) -> Iterator[Reg]:
        counter = self.temporary(start)
        with self.loop() as end:
            with self.into(self.branch(binary(">=", counter, stop)).first):
                self.exit(end)
            yield counter
            self.set(counter, binary("+", counter, step))

    def new_home(
        self, site: CheckSite, space: types.Space, type: types.Type, data: bytes | None
    ) -> Lit:
        """Make room for a variable, and return its address."""
        self._next_home += 1
        return self.address(
            MemoryObject(self._next_home - 1, site, space, type.size, data, unit=unit_of(type))
        )

    def address(self, home: MemoryObject) -> Lit:
        self.homes[home.number] = home
        return Lit(ADDRESS, np.uint64(address_of(home.number)), home)

    def load(self, place: InMemory, dtype: DType, count: int, phase: int = 0) -> Exprs:
        if dtype == BOOL:
            return (cast(self.load(place, BYTE, 1)[0], BOOL),)
        if place.align < dtype.itemsize:  # in a packed struct
            word, size = WORDS[dtype.itemsize], dtype.itemsize
            parts = [cast(part, word) for part in self.load(place, BYTE, count * size)]
            shifted = [binary("<<", part, each % size * 8) for each, part in enumerate(parts)]
            joined = functools.partial(functools.reduce, functools.partial(binary, "|"))
            return tuple(
                self.temporary(bitcast(joined(shifted[start : start + size]), dtype))
                for start in range(0, len(parts), size)
            )
        targets = tuple(Reg(dtype) for _ in range(count))
        site, args = self.site("read", self.agent), (place.pointer,)
        self.add(
            steps.Touch(
                self.pos, targets, args, site, AccessKind.READ, dtype, count, place.align, phase
            )
        )
        return targets

    def store(self, place: InMemory, values: Exprs, phase: int = 0) -> None:
        dtype = values[0].dtype
        if dtype == BOOL:
            values, dtype = (cast(values[0], BYTE),), BYTE
        elif place.align < dtype.itemsize:
            words = [self.once(bitcast(value, WORDS[dtype.itemsize])) for value in values]
            shifts = range(0, dtype.itemsize * 8, 8)
            values = tuple(cast(binary(">>", word, by), BYTE) for word in words for by in shifts)
            dtype = BYTE
        site, args = self.site("write", self.agent), (place.pointer, *values)
        self.add(
            steps.Touch(
                self.pos, (), args, site, AccessKind.WRITE, dtype, len(values), place.align, phase
            )
        )

    def copy(self, target: InMemory, source: InMemory, type: types.Type) -> None:
        """Copy an object member by member, so that each can later move to a register."""
        target, source = (InMemory(self.once(p.pointer), p.align) for p in (target, source))

        def copy_part(at: Expr | int, scale: int, part: types.Type) -> None:
            aligned = at * scale if isinstance(at, int) else scale
            places = [
                InMemory(offset(place.pointer, at, scale), lowest_bit(aligned, place.align))
                for place in (target, source)
            ]
            self.copy(places[0], places[1], part)

        if isinstance(type, types.Struct) and type.union:
            word = types.UNSIGNED[min(type.align, 8)]
            self.copy(target, source, types.Array(word, type.size // word.size))
        elif isinstance(type, types.Struct):
            for member in type.fields:
                copy_part(member.offset, 1, member.type)
        elif isinstance(type, types.Array) and _scalar_count(type) > _UNROLLED:
            with self.counting(number(INDEX, 0), type.length, 1) as index:
                copy_part(index, type.element.size, type.element)
        elif isinstance(type, types.Array):
            for each in range(type.length):
                copy_part(each, type.element.size, type.element)
        else:
            # As bits, since a bool that was never written must not be looked at.
            dtype = BYTE if dtype_of(type) == BOOL else dtype_of(type)
            target, source = (p._replace(align=min(p.align, type.align)) for p in (target, source))
            self.store(target, self.load(source, dtype, types.width_of(type)))
