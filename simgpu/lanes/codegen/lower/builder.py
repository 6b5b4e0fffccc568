"""Making steps: registers, control flow, objects in memory, and accesses to them."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from simgpu.clc import types
from simgpu.clc.source import Position
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.marks import Copied, InMemory
from simgpu.lanes.codegen.ops import INDEX, address, binary, bitcast, cast, offset, short_name
from simgpu.lanes.codegen.steps import BOOL, Body, Callee, Expr, Lit, Op, Opcode, Reg, Step, number
from simgpu.lanes.intrinsics import operators
from simgpu.lanes.intrinsics.math.conversions import truncation_domain
from simgpu.lanes.intrinsics.math.entry import Domain
from simgpu.lanes.memory.addresses import ADDRESS, MAX_OBJECTS
from simgpu.lanes.sites import (
    AccessKind,
    AccessSite,
    Cause,
    CheckSite,
    DType,
    Location,
    MemoryObject,
)
from simgpu.lanes.values.taint import FOLDED, UNDEFINED, WORDS

Exprs = tuple[Expr, ...]
BYTE = WORDS[1]

# An aggregate with more scalars than this is copied by a loop.
_UNROLLED = 64


def dtype_of(type: types.Type) -> DType:
    """Return the type of each register of a value that is no aggregate."""
    return (
        types.element_of(type).dtype if isinstance(type, types.Scalar | types.Vector) else ADDRESS
    )


def innermost(type: types.Type) -> types.Type:
    """Return the element of an array of arrays, or any other type itself."""
    while isinstance(type, types.Array):
        type = type.element
    return type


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

    def __init__(self, kernel: LoweredKernel) -> None:
        self.kernel = kernel
        self.pos = kernel.at.pos
        """This place in the source is being lowered."""
        self.calls: tuple[Position, ...] = ()
        """These calls have been inlined to get there, the innermost first."""
        self.out: Body = kernel.body
        self._exits: Counter[steps.Scope] = Counter()

    @property
    def at(self) -> Location:
        return Location(self.pos, self.calls)

    def add(self, step: Step) -> None:
        self.out.append(step)

    def mark(self, marker: Callable[..., steps.Marker], *fields: Any) -> None:
        """Add one of the markers of a debug build, if a probe has asked for them."""
        if self.kernel.marked:
            self.add(marker(self.at, (), (), *fields))

    @contextlib.contextmanager
    def into(self, body: Body) -> Iterator[None]:
        outer, self.out = self.out, body
        yield
        self.out = outer

    def site(self, role: str, name: str = "", cause: Cause | None = None) -> CheckSite:
        return self.kernel.site(self.at, role, name, cause)

    def declaration(self, name: str, pos: Position) -> CheckSite:
        return self.kernel.site(Location(pos), "declared", name)

    def domain_site(self, name: str, domain: Domain) -> CheckSite:
        return self.site("made", name, Cause("undefined-result", domain.what, domain.fix))

    def set(self, target: Reg, value: Expr) -> None:
        self.add(steps.Set(self.at, (target,), (value,)))

    def temporary(self, value: Expr) -> Reg:
        reg = Reg(value.dtype)
        self.set(reg, value)
        return reg

    def once(self, value: Expr) -> Expr:
        """Return the value in a form that may be used several times at no cost."""
        return self.temporary(value) if isinstance(value, Op) else value

    def call(
        self, opcode: Opcode, callee: Callee, args: Sequence[Expr], *dtypes: DType, **how: bool
    ) -> Exprs:
        """Add a `Call`, and return a new register for each of `dtypes`."""
        targets = tuple(Reg(dtype) for dtype in dtypes)
        self.add(steps.Call(self.at, targets, tuple(args), opcode, callee, **how))
        return targets

    def convert(self, value: Expr, target: DType) -> Expr:
        """Return a cast that the source writes, or that C makes for it."""
        if value.dtype.kind != "f" or target.kind in "fb":
            return cast(value, target, self.at)
        origin = self.domain_site("", truncation_domain(target)).number
        label = f"{short_name(value.dtype)}_to_{short_name(target)}"
        severity = FOLDED if isinstance(value, Lit) else UNDEFINED
        callee = Callee(operators.truncator(target, severity, origin), label)
        return Op(target, Opcode.CAST, (value,), callee, self.at)

    def branch(self, condition: Expr, sense: bool = True) -> steps.If:
        step = steps.If(self.at, (), (condition,), self.site("used"), [], [], sense)
        self.add(step)
        return step

    def exit(self, scope: steps.Scope) -> None:
        self._exits[scope] += 1
        self.add(steps.Exit(self.at, (), (), scope))

    @contextlib.contextmanager
    def scope(self) -> Iterator[steps.Scope]:
        """Collect steps in a scope, which is left out if nothing jumps to its end."""
        scope = steps.Scope(self.at, (), ())
        with self.into(scope.body):
            yield scope
        if scope.body and isinstance(last := scope.body[-1], steps.Exit) and last.scope is scope:
            scope.body.pop()
            self._exits[scope] -= 1
        if self._exits[scope]:
            self.add(scope)
        else:
            self.out += scope.body

    @contextlib.contextmanager
    def loop(self) -> Iterator[steps.Scope]:
        """Collect the body of a loop, and give the scope that an `Exit` leaves it by."""
        loop = steps.Loop(self.at, (), (), self.site("loop"), [])
        scope = steps.Scope(self.at, (), (), [loop])
        self.add(scope)
        with self.into(loop.body):
            yield scope

    def new_object(
        self,
        site: CheckSite,
        space: types.Space,
        type: types.Type,
        data: bytes | None,
        number: int | None = None,
    ) -> Lit:
        """Make room for a variable, and return its address. It may have a `number` already."""
        if number is None:
            number = self.kernel.tables.objects = self.kernel.tables.objects + 1
        if number >= MAX_OBJECTS:
            raise self.pos.unsupported(
                f"with its calls inlined, the kernel has more than the simulator's limit of "
                f"{MAX_OBJECTS:,} arrays and structs"
            )
        object = MemoryObject(number, site, space, innermost(type), type.size, data)
        self.kernel.objects[number] = object
        return address(object)

    def access(
        self, kind: AccessKind, place: InMemory, dtype: DType, count: int, **more: Any
    ) -> AccessSite:
        """Return the site of an access to `place` at the current location."""
        role = "atomic" if "atomic" in more else kind.name.lower()
        return AccessSite(self.site(role), kind, dtype, count, place.align, **more)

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
        site = self.access(AccessKind.READ, place, dtype, count, phase=phase)
        self.add(steps.Access(self.at, targets, (place.pointer,), site))
        return targets

    def store(self, place: InMemory, values: Exprs, phase: int = 0, whole: bool = True) -> None:
        dtype = values[0].dtype
        if dtype == BOOL:
            values, dtype = (cast(values[0], BYTE),), BYTE
        elif place.align < dtype.itemsize:
            words = [self.once(bitcast(value, WORDS[dtype.itemsize])) for value in values]
            shifts = range(0, dtype.itemsize * 8, 8)
            values = tuple(cast(binary(">>", word, by), BYTE) for word in words for by in shifts)
            dtype = BYTE
        site = self.access(AccessKind.WRITE, place, dtype, len(values), phase=phase, whole=whole)
        self.add(steps.Access(self.at, (), (place.pointer, *values), site))

    def rewrite(
        self, place: InMemory, dtype: DType, count: int, phase: int, clobbers: bool = False
    ) -> None:
        """Touch components that the store of a vector leaves out, and that a device may write."""
        if place.align >= dtype.itemsize:
            how = {"phase": phase, "clobbers": clobbers}
            site = self.access(AccessKind.REWRITE, place, dtype, count, **how)
            self.add(steps.Access(self.at, (), (place.pointer,), site))

    def clobber_padding(self, place: InMemory, dtype: DType) -> None:
        """Leave the fourth component to the device, after the store of a 3-vector to `place`."""
        phase = 3 * dtype.itemsize
        self.rewrite(place._replace(pointer=offset(place.pointer, phase)), dtype, 1, phase, True)

    def copy(self, target: InMemory, source: InMemory, type: types.Type) -> None:
        """Copy an object member by member, so that each can later move to a register."""
        target, source = (InMemory(self.once(p.pointer), p.align) for p in (target, source))
        parts: Body = []
        with self.into(parts):
            self._copy_members(target, source, type)
        self.mark(Copied, target, source, type.size, parts)
        self.out += parts

    def _copy_members(self, target: InMemory, source: InMemory, type: types.Type) -> None:
        target, source = (InMemory(self.once(p.pointer), p.align) for p in (target, source))

        def copy_part(at: Expr | int, scale: int, part: types.Type) -> None:
            aligned = at * scale if isinstance(at, int) else scale
            places = [
                InMemory(offset(place.pointer, at, scale), lowest_bit(aligned, place.align))
                for place in (target, source)
            ]
            self._copy_members(places[0], places[1], part)

        if isinstance(type, types.Struct) and type.union:
            word = types.UNSIGNED[min(type.align, 8)]
            self._copy_members(target, source, types.Array(word, type.size // word.size))
        elif isinstance(type, types.Struct):
            for member in type.fields:
                copy_part(member.offset, 1, member.type)
        elif isinstance(type, types.Array) and _scalar_count(type) > _UNROLLED:
            index = self.temporary(number(INDEX, 0))
            with self.loop() as end:
                with self.into(self.branch(binary(">=", index, type.length)).first):
                    self.exit(end)
                copy_part(index, type.element.size, type.element)
                self.set(index, binary("+", index, 1))
        elif isinstance(type, types.Array):
            for each in range(type.length):
                copy_part(each, type.element.size, type.element)
        else:
            # A bool is copied as a byte, since one that was never written must not be looked at.
            dtype = BYTE if dtype_of(type) == BOOL else dtype_of(type)
            target, source = (p._replace(align=min(p.align, type.align)) for p in (target, source))
            self.store(target, self.load(source, dtype, types.width_of(type)), whole=False)
