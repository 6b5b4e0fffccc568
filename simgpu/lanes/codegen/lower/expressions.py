"""Lowering expressions and places."""

from __future__ import annotations

import dataclasses
import functools
import struct

import numpy as np

from simgpu.clc import ir, types
from simgpu.lanes.access.loadstore import LoadStore
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lower import library
from simgpu.lanes.codegen.lower.builder import Builder, Exprs, dtype_of, lowest_bit
from simgpu.lanes.codegen.lowered import LoweredKernel
from simgpu.lanes.codegen.marks import InMemory, Place, Tested
from simgpu.lanes.codegen.ops import INDEX, binary, cast, offset, scale_of, truth_in
from simgpu.lanes.codegen.steps import (
    BOOL,
    Callee,
    Expr,
    Lit,
    Op,
    Opcode,
    Reg,
    Undef,
    method,
    number,
)
from simgpu.lanes.intrinsics import operators
from simgpu.lanes.memory.addresses import ADDRESS
from simgpu.lanes.sites import DType, Location

# Python's parser and our passes recurse over an expression, so deep ones are cut in pieces.
_MAX_DEPTH = 8
_COMPONENTS = "xyzw"


def is_aggregate(type: types.Type) -> bool:
    return isinstance(type, types.Struct | types.Array)


def _depth(expr: Expr) -> int:
    return 1 + max(map(_depth, expr.args), default=0) if isinstance(expr, Op) else 0


def _may_be_punned(place: ir.Expr) -> bool:
    """Say whether the bytes of a place may be seen as another type, with no cast to say so."""
    while isinstance(place, ir.Member | ir.Index):
        place = place.base
        if isinstance(place.type, types.Struct) and place.type.union:
            return True
    return isinstance(place, ir.Deref) or ir.space_of(place) != "private"


def _runs(components: set[int]) -> list[list[int]]:
    """Split components into runs of neighbours."""
    runs: list[list[int]] = []
    for component in sorted(components):
        if runs and runs[-1][-1] == component - 1:
            runs[-1].append(component)
        else:
            runs.append([component])
    return runs


def _from_component(place: InMemory, dtype: DType, first: int) -> tuple[InMemory, int]:
    """Return the part of a vector from one component on, and how far that is from its start."""
    phase = first * dtype.itemsize
    return InMemory(offset(place.pointer, phase), place.align), phase


class Expressions(Builder):
    """Turns an expression into one scalar expression for each component, and steps before it."""

    def __init__(self, kernel: LoweredKernel) -> None:
        super().__init__(kernel)
        self.frame: dict[ir.Variable, Place] = {}
        """This says where the variables are of the function that is being inlined."""
        self._shared: dict[ir.Variable, Place] = {}
        """These variables have one object, however often their function is inlined."""
        self._known: dict[ir.Expr, Place] = {}
        """This has the target of the assignment being lowered, which its value may name again."""

    def registers(self, variable: ir.Variable) -> tuple[Reg, ...]:
        site = self.declaration(variable.name, variable.pos)
        dtype, width = dtype_of(variable.type), types.width_of(variable.type)
        if width == 1:
            return (Reg(dtype, variable.name, site),)
        suffixes = _COMPONENTS[:width] if width <= 4 else [f"s{each:x}" for each in range(width)]
        return tuple(Reg(dtype, f"{variable.name}_{suffix}", site) for suffix in suffixes)

    def known_place(self, variable: ir.Variable) -> Place | None:
        return self.frame.get(variable) or self._shared.get(variable)

    def variable(self, variable: ir.Variable) -> Place:
        """Return where a variable is, which is settled when it is first named."""
        place = self.known_place(variable)
        if place is not None:
            return place
        type, private = variable.type, variable.space == "private"
        if private and not variable.address_taken and not is_aggregate(type):
            place = self.frame[variable] = self.registers(variable)
            return place
        site = self.declaration(variable.name, variable.pos)
        numbers = self.kernel.tables.constants
        address = self.new_object(site, variable.space, type, variable.data, numbers.get(variable))
        if variable.space == "constant" and address.object is not None:
            numbers[variable] = address.object.number
        place = InMemory(address, type.align)
        # A small variable gets a new object in each call, which may then move to registers.
        if private and type.size <= 256:
            self.frame[variable] = place
        else:
            self._shared[variable] = place
        if variable.relocations:
            self._relocate(variable, address)
        return place

    def _relocate(self, variable: ir.Variable, address: Lit) -> None:
        assert variable.data is not None and address.object is not None
        data = bytearray(variable.data)
        for relocation in variable.relocations:
            target = self.variable(relocation.target)
            assert isinstance(target, InMemory) and isinstance(target.pointer, Lit)
            pointer = int(target.pointer.value) + relocation.addend
            struct.pack_into("<Q", data, relocation.offset, pointer)
        address.object = dataclasses.replace(address.object, data=bytes(data))
        self.kernel.objects[address.object.number] = address.object

    def place(self, expr: ir.Expr) -> Place:
        if expr in self._known:
            return self._known[expr]
        return self.variable(expr.variable) if isinstance(expr, ir.Var) else self.in_memory(expr)

    def in_memory(self, expr: ir.Expr, accessed: bool = True) -> InMemory:
        """Return where a place, or a constant aggregate, lies."""
        match expr:
            case ir.Var():
                place = self.variable(expr.variable)
                assert isinstance(place, InMemory), expr
                return place
            case ir.Const():
                site = self.declaration("initialiser", expr.pos)
                address = self.new_object(site, "constant", expr.type, expr.value)
                return InMemory(address, expr.type.align)
            case ir.Deref():
                pointer = self.scalar(expr.pointer)
                self.kernel.dereferenced.append((pointer, expr.type))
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
        site = self.kernel.site(Location(expr.pos, self.calls), "index")
        callee = method("memory", LoadStore.subscript, site, length)
        return self.call(Opcode.SUBSCRIPT, callee, (index,), index.dtype)[0]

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
            case ir.Const(unfolded=ir.Expr() as unfolded):
                return self.value(unfolded)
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
                return (self._distance(expr),)
            case ir.Convert(type=types.Scalar(), operand=ir.Expr(type=types.Pointer())):
                return (self._as_number(expr.operand),)
            case ir.Convert(
                type=types.Pointer(space="global" | "local" | "private" as space),
                operand=ir.Expr(type=types.Pointer(space="generic")),
            ):
                return (library.from_generic(self, self.scalar(expr.operand), space),)
            case ir.Convert():
                return (self.convert(self.scalar(expr.operand), dtype),)
            case ir.Splat():
                return (self.once(self.scalar(expr.operand)),) * width
            case ir.Compose():
                return tuple(value for part in expr.parts for value in self.value(part))
            case ir.Unary(op="!"):
                return (binary("^", self.scalar(expr.operand), True),)
            case ir.Unary():
                opcode = Opcode.NEGATE if expr.op == "-" else Opcode.INVERT
                return tuple(Op(dtype, opcode, (x,), at=self.at) for x in self.value(expr.operand))
            case ir.Compare():
                return self._compare(expr)
            case ir.Conditional():
                return self._conditional(expr)
            case ir.Tested():
                condition = self.scalar(expr.operand)
                self.mark(Tested, expr, condition)
                return (condition,)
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
            causes = (operators.BY_ZERO, operators.TOO_LARGE_QUOTIENT)
            origins = [self.site("division", cause=cause).number for cause in causes]
            opcode = Opcode.REMAINDER if symbol == "%" else Opcode.DIVIDE
            division = operators.Division(opcode is Opcode.REMAINDER, dtype, *origins)
            callee = Callee(division.divide, opcode.name.lower())
            return Op(dtype, opcode, (left, right), callee, self.at)
        if symbol in "&|" and (first := truth_in(left)) and (second := truth_in(right)):
            # As bools, one sound operand can settle the result, whatever taint the other has.
            return cast(binary(symbol, first, second), dtype)
        return binary(symbol, left, right, self.at)

    def _distance(self, expr: ir.Distance) -> Expr:
        assert isinstance(expr.left.type, types.Pointer)
        origin = self.site("made", cause=operators.UNRELATED_POINTERS).number
        callee = Callee(functools.partial(operators.distance, origin=origin), "distance")
        pointers = (self._as_number(expr.left), self._as_number(expr.right))
        nbytes = cast(Op(ADDRESS, Opcode.DISTANCE, pointers, callee), INDEX)
        return self._arithmetic("/", nbytes, number(INDEX, max(expr.left.type.target.size, 1)))

    def _as_number(self, pointer: ir.Expr) -> Expr:
        """Return a pointer in the form in which it can be compared with any other."""
        value = self.scalar(pointer)
        if isinstance(value, Lit):
            return value
        return Op(ADDRESS, Opcode.CANONICAL, (value,), method("memory", LoadStore.canonical))

    def _compare(self, expr: ir.Compare) -> Exprs:
        if isinstance(expr.left.type, types.Pointer):
            return (binary(expr.op, self._as_number(expr.left), self._as_number(expr.right)),)
        pairs = zip(self.value(expr.left), self.value(expr.right), strict=True)
        truths = tuple(binary(expr.op, *pair, self.at) for pair in pairs)
        dtype = dtype_of(expr.type)
        if dtype == BOOL:
            return truths
        return tuple(Op(dtype, Opcode.NEGATE, (cast(truth, dtype),)) for truth in truths)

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

    def _swizzle(self, expr: ir.Swizzle) -> Exprs:
        base, dtype = expr.base, dtype_of(expr.type)
        stored = isinstance(base, ir.Var | ir.Deref | ir.Member | ir.Index)
        whole = self.place(base) if stored else self.value(base)
        found: dict[int, Expr] = {}
        if isinstance(whole, InMemory):
            runs = _runs(set(expr.components) & set(range(types.width_of(base.type))))
            if len(runs) > 1:
                whole = whole._replace(pointer=self._reusable(whole.pointer))
            for run in runs:
                part, phase = _from_component(whole, dtype, run[0])
                found.update(zip(run, self.load(part, dtype, len(run), phase), strict=True))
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
        self._known = {whole: place}
        values = self.value(source)
        self._known, self.pos = {}, target.pos
        width = types.width_of(whole.type)
        components = target.components if isinstance(target, ir.Swizzle) else range(width)
        given = {at: value for at, value in zip(components, values, strict=True) if at < width}
        if isinstance(place, InMemory):
            self._store_components(whole, place, given)
        else:
            self.write(tuple(place[at] for at in given), tuple(given.values()))

    def _store_components(self, target: ir.Expr, place: InMemory, given: dict[int, Expr]) -> None:
        """Store some components of a value, and touch the others as a device's store may."""
        dtype, width = dtype_of(target.type), types.width_of(target.type)
        for run in _runs(set(given)):
            part, phase = _from_component(place, dtype, run[0])
            self.store(part, tuple(given[component] for component in run), phase)
        if len(given) == width == 3:
            if _may_be_punned(target):
                self.clobber_padding(place, dtype)
        elif len(given) > 1 and ir.space_of(target) != "private":
            for run in _runs(set(range(target.type.size // dtype.itemsize)) - set(given)):
                part, phase = _from_component(place, dtype, run[0])
                self.rewrite(part, dtype, len(run), phase)

    def _reusable(self, pointer: Expr) -> Expr:
        """Compute the indices of an address once, but keep its shape, which speeds the access."""
        if isinstance(pointer, Op) and pointer.opcode is Opcode.OFFSET:
            base, index = pointer.args
            return offset(self._reusable(base), self.once(index), scale_of(pointer))
        return self.once(pointer)
