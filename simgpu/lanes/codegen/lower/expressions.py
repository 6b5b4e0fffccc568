"""Lowering expressions and places."""

from __future__ import annotations

import dataclasses
import struct

import numpy as np

from simgpu.clc import ir, types
from simgpu.lanes.access.addressing import Subscript
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lower import library
from simgpu.lanes.codegen.lower.builder import (
    INDEX,
    Builder,
    Exprs,
    InMemory,
    binary,
    cast,
    dtype_of,
    lowest_bit,
    offset,
)
from simgpu.lanes.codegen.steps import BOOL, Expr, Lit, Op, Reg, Undef, number
from simgpu.lanes.intrinsics import operators
from simgpu.lanes.intrinsics import workitems as queries
from simgpu.lanes.intrinsics.operators import ADDRESS

Place = tuple[Reg, ...] | InMemory

# Python's parser and our passes recurse over an expression, so deep ones are cut in pieces.
_MAX_DEPTH = 8
_COMPONENTS = "xyzw"


def is_aggregate(type: types.Type) -> bool:
    return isinstance(type, types.Struct | types.Array)


def _depth(expr: Expr) -> int:
    return 1 + max(map(_depth, expr.args), default=0) if isinstance(expr, Op) else 0


class Expressions(Builder):
    """Turns an expression into one scalar expression for each component, and steps before it."""

    frame: dict[ir.Variable, Place]
    """Where the variables of the function that is being inlined are."""
    shared: dict[ir.Variable, InMemory]
    """The variables that have one home, however often their function is inlined."""
    known: dict[ir.Expr, Place]
    """The target of the assignment being lowered, which its value may name again."""

    dereferenced: list[tuple[Expr, types.Type]]
    """Each pointer that is followed, and the type of its target."""

    def registers(self, variable: ir.Variable) -> tuple[Reg, ...]:
        site = self.site("declared", variable.name, variable.pos)
        dtype, width = dtype_of(variable.type), types.width_of(variable.type)
        if width == 1:
            return (Reg(dtype, variable.name, site),)
        suffixes = _COMPONENTS[:width] if width <= 4 else [f"s{each:x}" for each in range(width)]
        return tuple(Reg(dtype, f"{variable.name}_{suffix}", site) for suffix in suffixes)

    def variable(self, variable: ir.Variable) -> Place:
        place = self.frame.get(variable) or self.shared.get(variable)
        if place is not None:
            return place
        type, private = variable.type, variable.space == "private"
        if private and not variable.address_taken and not is_aggregate(type):
            place = self.frame[variable] = self.registers(variable)
            return place
        site = self.site("declared", variable.name, variable.pos)
        address = self.new_home(site, variable.space, type, variable.data)
        place = InMemory(address, type.align)
        # A small variable gets a new home in each call, which may then move to registers.
        if private and type.size <= 256:
            self.frame[variable] = place
        else:
            self.shared[variable] = place
        if variable.relocations:
            self._relocate(variable, address)
        return place

    def _relocate(self, variable: ir.Variable, address: Lit) -> None:
        assert variable.data is not None and address.home is not None
        data = bytearray(variable.data)
        for relocation in variable.relocations:
            target = self.variable(relocation.target)
            assert isinstance(target, InMemory) and isinstance(target.pointer, Lit)
            pointer = int(target.pointer.value) + relocation.addend
            struct.pack_into("<Q", data, relocation.offset, pointer)
        address.home = self.address(dataclasses.replace(address.home, data=bytes(data))).home

    def place(self, expr: ir.Expr) -> Place:
        if expr in self.known:
            return self.known[expr]
        return self.variable(expr.variable) if isinstance(expr, ir.Var) else self.in_memory(expr)

    def in_memory(self, expr: ir.Expr, accessed: bool = True) -> InMemory:
        """Return where a place, or a constant aggregate, lies."""
        match expr:
            case ir.Var():
                place = self.variable(expr.variable)
                assert isinstance(place, InMemory), expr
                return place
            case ir.Const():
                site = self.site("declared", "initialiser", expr.pos)
                address = self.new_home(site, "constant", expr.type, expr.value)
                return InMemory(address, expr.type.align)
            case ir.Deref():
                pointer = self.scalar(expr.pointer)
                self.dereferenced.append((pointer, expr.type))
                return InMemory(pointer, expr.type.align)
            case ir.Member():
                base, at = self.in_memory(expr.base, accessed), expr.field.offset
                align = min(lowest_bit(at, base.align), expr.type.align)
                return InMemory(offset(base.pointer, at), align)
            case ir.Index():
                base, index = self.in_memory(expr.base, accessed), self.scalar(expr.index)
                if accessed:
                    index = self._subscript(expr, index)
                align = min(lowest_bit(expr.type.size, base.align), expr.type.align)
                return InMemory(offset(base.pointer, index, expr.type.size), align)
        raise AssertionError(expr)

    def _subscript(self, expr: ir.Index, index: Expr) -> Expr:
        """Check an index that could leave its array and yet stay inside the region."""
        array = expr.base
        assert isinstance(array.type, types.Array)
        length = array.type.length
        # A last member of one element is C's idiom for an array of any length.
        if isinstance(array, ir.Var) or length <= isinstance(array, ir.Member):
            return index
        if isinstance(index, Lit) and 0 <= int(index.value) < length:
            return index
        subscript = Subscript(self.site("index", pos=expr.pos), length)
        return self.call("subscript", subscript.check, (index,), index.dtype)[0]

    def scalar(self, expr: ir.Expr) -> Expr:
        return self.value(expr)[0]

    def value(self, expr: ir.Expr) -> Exprs:
        # Chains such as a + b + c + ... are long on their left, so that side needs no recursion.
        chain = []
        while isinstance(expr, ir.Binary | ir.Logical):
            chain.append(expr)
            expr = expr.left
        outer, self.pos = self.pos, expr.pos
        values = self._shallow(self._operand(expr))
        for link in reversed(chain):
            self.pos = link.pos
            if isinstance(link, ir.Logical):
                values = (self._logical(link, values[0]),)
            else:
                pairs = zip(values, self.value(link.right), strict=True)
                values = self._shallow(tuple(self._arithmetic(link.op, *pair) for pair in pairs))
        self.pos = outer
        return values

    def _shallow(self, values: Exprs) -> Exprs:
        return tuple(self.temporary(x) if _depth(x) > _MAX_DEPTH else x for x in values)

    def _operand(self, expr: ir.Expr) -> Exprs:
        dtype, width = dtype_of(expr.type), types.width_of(expr.type)
        match expr:
            case ir.Const():
                constants = expr.value if width > 1 else (expr.value,)
                return tuple(number(dtype, constant) for constant in constants)
            case ir.Var() | ir.Deref() | ir.Member() | ir.Index():
                place = self.place(expr)
                return self.load(place, dtype, width) if isinstance(place, InMemory) else place
            case ir.Swizzle():
                return self._swizzle(expr)
            case ir.AddressOf():
                return (self.in_memory(expr.place, accessed=False).pointer,)
            case ir.Offset():
                assert isinstance(expr.type, types.Pointer)
                pointer = self.scalar(expr.pointer)
                return (offset(pointer, self.scalar(expr.index), expr.type.target.size),)
            case ir.Distance():
                assert isinstance(expr.left.type, types.Pointer)
                nbytes = binary("-", self._comparable(expr.left), self._comparable(expr.right))
                size = number(INDEX, max(expr.left.type.target.size, 1))
                return (self._arithmetic("/", cast(nbytes, INDEX), size),)
            case ir.Convert():
                return (cast(self.scalar(expr.operand), dtype, self.track),)
            case ir.Splat():
                return (self.once(self.scalar(expr.operand)),) * width
            case ir.Compose():
                return tuple(value for part in expr.parts for value in self.value(part))
            case ir.Unary(op="!"):
                return (binary("^", self.scalar(expr.operand), True),)
            case ir.Unary():
                return tuple(Op(dtype, expr.op, (value,)) for value in self.value(expr.operand))
            case ir.Compare():
                return self._compare(expr)
            case ir.Conditional():
                return self._conditional(expr)
            case ir.Builtin():
                args = [self.value(arg) for arg in expr.args]
                return library.lower(self, expr.name, expr.args, args, expr.type)
        raise AssertionError(expr)

    def _arithmetic(self, symbol: str, left: Expr, right: Expr) -> Expr:
        dtype = left.dtype
        if symbol in ("<<", ">>"):
            bits = dtype.itemsize * 8 - 1
            constant = isinstance(right, Lit) and 0 <= right.value <= bits
            return binary(symbol, left, right if constant else binary("&", right, bits))
        if symbol in "/%" and dtype.kind != "f":
            origin = self.site("division").number
            division = operators.Division(symbol == "%", dtype, origin, self.track)
            name = "remainder" if symbol == "%" else "divide"
            return Op(dtype, name, (left, right), division.divide, cost=12)
        if symbol == "/" and dtype.itemsize == 4:
            return self.inexact(binary(symbol, left, right))
        return binary(symbol, left, right)

    def _comparable(self, expr: ir.Expr) -> Expr:
        value = self.scalar(expr)
        assert isinstance(expr.type, types.Pointer)
        if isinstance(value, Lit) or expr.type.space in ("private", "local"):
            return value
        return Op(ADDRESS, "comparable", (value,), queries.comparable, takes_lanes=True)

    def _compare(self, expr: ir.Compare) -> Exprs:
        if isinstance(expr.left.type, types.Pointer):
            return (binary(expr.op, self._comparable(expr.left), self._comparable(expr.right)),)
        pairs = zip(self.value(expr.left), self.value(expr.right), strict=True)
        truths = tuple(binary(expr.op, *pair) for pair in pairs)
        dtype = dtype_of(expr.type)
        return truths if dtype == BOOL else tuple(Op(dtype, "-", (cast(t, dtype),)) for t in truths)

    def _logical(self, expr: ir.Logical, left: Expr) -> Expr:
        result = self.temporary(Lit(BOOL, np.bool_(expr.op == "||")))
        with self.into(self.branch(left, sense=expr.op == "&&").first):
            self.set(result, self.scalar(expr.right))
        return result

    def _conditional(self, expr: ir.Conditional) -> Exprs:
        results = tuple(Reg(dtype_of(expr.type)) for _ in range(types.width_of(expr.type)))
        step = self.branch(self.scalar(expr.condition))
        for body, side in ((step.first, expr.then), (step.second, expr.otherwise)):
            with self.into(body):
                self.write(results, self.value(side))
        return results

    def _runs(self, expr: ir.Swizzle, place: InMemory) -> list[tuple[InMemory, int, list[int]]]:
        """Split a swizzle in memory into runs of neighbours: place, phase and components."""
        runs: list[list[int]] = []
        for component in sorted(set(expr.components) & set(range(types.width_of(expr.base.type)))):
            if runs and runs[-1][-1] == component - 1:
                runs[-1].append(component)
            else:
                runs.append([component])
        size = dtype_of(expr.type).itemsize
        pointer = self.once(place.pointer) if len(runs) > 1 else place.pointer
        return [
            (InMemory(offset(pointer, run[0] * size), place.align), run[0] * size, run)
            for run in runs
        ]

    def _swizzle(self, expr: ir.Swizzle) -> Exprs:
        base, dtype = expr.base, dtype_of(expr.type)
        stored = isinstance(base, ir.Var | ir.Deref | ir.Member | ir.Index)
        whole = self.place(base) if stored else self.value(base)
        found: dict[int, Expr] = {}
        if isinstance(whole, InMemory):
            for place, phase, components in self._runs(expr, whole):
                loaded = self.load(place, dtype, len(components), phase)
                found.update(zip(components, loaded, strict=True))
        else:
            found = {at: self.once(x) for at, x in enumerate(whole) if at in expr.components}
        return tuple(
            found.get(component) or Undef(dtype, self.site("read", "the fourth component"))
            for component in expr.components
        )

    def write(self, place: Place, values: Exprs) -> None:
        if isinstance(place, InMemory):
            self.store(place, values)
            return
        # As in `v = v.yx`, a later component may need what an earlier one replaces.
        if any(set(steps.registers([x])) & set(place[:at]) for at, x in enumerate(values)):
            values = tuple(map(self.temporary, values))
        for reg, value in zip(place, values, strict=True):
            self.set(reg, value)

    def assign(self, target: ir.Expr, source: ir.Expr) -> None:
        if is_aggregate(target.type):
            self.copy(self.in_memory(target), self.in_memory(source), target.type)
            return
        whole = target.base if isinstance(target, ir.Swizzle) else target
        place = self.place(whole)
        if isinstance(place, InMemory):
            place = place._replace(pointer=self._reusable(place.pointer))
        self.known = {whole: place}
        values = self.value(source)
        self.known, self.pos = {}, target.pos
        if not isinstance(target, ir.Swizzle):
            self.write(place, values)
            return
        given = dict(zip(target.components, values, strict=True))
        if isinstance(place, InMemory):
            for part, phase, components in self._runs(target, place):
                self.store(part, tuple(given[component] for component in components), phase)
        else:
            components = [component for component in given if component < len(place)]
            self.write(tuple(place[c] for c in components), tuple(given[c] for c in components))

    def _reusable(self, pointer: Expr) -> Expr:
        """Compute the indices of an address once, but keep its shape, which speeds the access."""
        if isinstance(pointer, Op) and pointer.function is operators.offset:
            base, index = pointer.args
            return offset(self._reusable(base), self.once(index), *pointer.extra)
        return self.once(pointer)
