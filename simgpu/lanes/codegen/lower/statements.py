"""Lowering a kernel: its parameters, its statements, and the functions that it calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from simgpu.clc import ir, types
from simgpu.errors import UnsupportedError
from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.lower import library
from simgpu.lanes.codegen.lower.builder import InMemory, binary, dtype_of, unit_of
from simgpu.lanes.codegen.lower.expressions import Expressions, Place, is_aggregate
from simgpu.lanes.codegen.steps import Op, Reg, Undef, number
from simgpu.lanes.exec.binding import MemoryObject
from simgpu.lanes.intrinsics import math as builtins
from simgpu.lanes.intrinsics.calls import Print
from simgpu.lanes.intrinsics.operators import ADDRESS, CaseTable
from simgpu.lanes.intrinsics.printf import compile_format
from simgpu.lanes.values.affine import DType

_CASE = np.dtype(np.int32)
# Python limits indentation, so a longer chain of `else if` is laid out flat.
_LONGEST_CHAIN = 6
_MAX_STATEMENTS = 100_000


@dataclass
class Targets:
    """Where the jumps of the function that is being inlined lead."""

    end: steps.Scope
    result: Place | None
    breaks: steps.Scope | None = None
    continues: steps.Scope | None = None


def _root(place: ir.Expr) -> ir.Variable | None:
    while isinstance(place, ir.Member | ir.Index | ir.Swizzle):
        place = place.base
    return place.variable if isinstance(place, ir.Var) else None


def _statements(body: ir.Block) -> Iterator[ir.Stmt]:
    stack = list(body)
    while stack:
        statement = stack.pop()
        yield statement
        stack += [inner for inner in ir.children(statement) if isinstance(inner, ir.Stmt)]


def _assignments(body: ir.Block) -> dict[ir.Variable | None, list[ir.Stmt]]:
    """Return the statements that name each variable as what they set."""
    found: dict[ir.Variable | None, list[ir.Stmt]] = {}
    for statement in _statements(body):
        if isinstance(statement, ir.Assign):
            found.setdefault(_root(statement.target), []).append(statement)
        elif isinstance(statement, ir.Call):
            found.setdefault(statement.result, []).append(statement)
        elif isinstance(statement, ir.Declare):
            found.setdefault(statement.variable, []).append(statement)
    return found


def _inlined_size(function: ir.Function, known: dict[ir.Function, int]) -> int:
    if function not in known:
        known[function] = sum(
            1 + (_inlined_size(each.function, known) if isinstance(each, ir.Call) else 0)
            for each in _statements(function.body)
        )
    return known[function]


class Lowering(Expressions):
    """The steps of one kernel, in `out`."""

    def __init__(self, kernel: ir.Function, track: bool) -> None:
        if (size := _inlined_size(kernel, {})) > _MAX_STATEMENTS:
            raise kernel.pos.unsupported(
                f"with its calls inlined, kernel `{kernel.name}` has {size:,} statements, "
                f"and the simulator's limit is {_MAX_STATEMENTS:,}"
            )
        super().__init__(kernel.pos, len(kernel.params) + 1, track)
        self.frame, self.shared, self.known = {}, {}, {}
        self.dereferenced = []
        self.inputs: list[Reg] = []
        """The registers that the values of a launch arrive in."""
        self.pointers: dict[Reg, MemoryObject] = {}
        self._changes: dict[ir.Function, dict[ir.Variable | None, list[ir.Stmt]]] = {}
        self.function = kernel
        self.params = [self._parameter(*each) for each in enumerate(kernel.params, 1)]
        self._inline(kernel, None)

    def _settings(self, variable: ir.Variable) -> list[ir.Stmt] | None:
        """Return all that can change a variable of this function, unless a pointer could."""
        if variable.address_taken:
            return None
        if self.function not in self._changes:
            self._changes[self.function] = _assignments(self.function.body)
        return self._changes[self.function].get(variable, [])

    def _parameter(self, position: int, variable: ir.Variable) -> MemoryObject | tuple[DType, int]:
        type, site = variable.type, self.site("argument", variable.name, variable.pos)
        if isinstance(type, types.Struct):
            home = MemoryObject(position, site, "private")
            self.inputs.append(Reg(ADDRESS, variable.name))
            # All work-items can share the argument, unless they change their copies.
            argument = InMemory(self.address(home), type.align)
            if self._settings(variable) == []:
                self.frame[variable] = argument
            else:
                self._fill(self.variable(variable), argument, type)
            return home

        inputs = self.registers(variable)
        self.inputs += inputs
        if variable.address_taken:
            self.write(self.variable(variable), inputs)
        else:
            self.frame[variable] = inputs
        if isinstance(type, types.Pointer):
            const = type.space == "constant" or (type.const and type.space == "global")
            home = MemoryObject(position, site, type.space, const=const, unit=unit_of(type.target))
        elif isinstance(type, types.Image):
            home = MemoryObject(position, site, "global", const=type.access == "read_only")
        else:
            return dtype_of(type), len(inputs)
        self.pointers[inputs[0]] = self.homes[position] = home
        return home

    def _fill(self, place: Place, source: InMemory, type: types.Type) -> None:
        assert isinstance(place, InMemory)
        self.copy(place, source, type)

    def _pass(self, place: Place, source: ir.Expr) -> None:
        if is_aggregate(source.type):
            self._fill(place, self.in_memory(source), source.type)
        else:
            self.write(place, self.value(source))

    def _undefine(self, place: Place) -> None:
        if isinstance(place, InMemory):
            self.add(steps.Forget(self.pos, (), (place.pointer,)))
            return
        for reg in place:
            assert reg.declared is not None
            self.set(reg, Undef(reg.dtype, reg.declared))

    def _inline(self, function: ir.Function, result: Place | None) -> None:
        with self.block() as end:
            self.function, self.targets = function, Targets(end, result)
            self.statements(function.body)

    def _call(self, call: ir.Call) -> None:
        caller, function, targets = self.frame, self.function, self.targets
        result = None if call.result is None else self.variable(call.result)
        if result is not None:
            self._undefine(result)
        callee: dict[ir.Variable, Place] = {}
        for param, arg in zip(call.function.params, call.args, strict=True):
            self.frame = callee
            place = self.variable(param)
            self.frame = caller
            self._pass(place, arg)
        self.frame = callee
        self._inline(call.function, result)
        self.frame, self.function, self.targets = caller, function, targets

    def statements(self, body: ir.Block) -> None:
        for statement in body:
            self.pos = statement.pos
            self._statement(statement)
            if self.out and isinstance(self.out[-1], steps.Exit):
                break

    def _statement(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Declare():
                self._undefine(self.variable(statement.variable))
            case ir.Assign(target=ir.Var(variable=variable), value=ir.Const(value=bytes(data))) if (
                self._settings(variable) == [statement] and variable not in self.function.params
            ):
                # A table that nothing changes needs no copy for each work-item.
                site = self.site("declared", variable.name, variable.pos)
                address = self.new_home(site, "private", variable.type, data)
                self.frame[variable] = InMemory(address, variable.type.align)
            case ir.Assign():
                self.assign(statement.target, statement.value)
            case ir.Call():
                self._call(statement)
            case ir.Effect():
                args = [self.value(arg) for arg in statement.args]
                values = library.lower(self, statement.name, statement.args, args, statement.type)
                if statement.result is not None:
                    self.write(self.variable(statement.result), values)
            case ir.Printf():
                self._printf(statement)
            case ir.If():
                self._if(statement)
            case ir.Loop():
                self._loop(statement)
            case ir.Switch():
                self._switch(statement)
            case ir.Break() | ir.Continue():
                breaks = isinstance(statement, ir.Break)
                block = self.targets.breaks if breaks else self.targets.continues
                assert block is not None
                self.exit(block)
            case ir.Return():
                if statement.value is not None and self.targets.result is not None:
                    self._pass(self.targets.result, statement.value)
                elif statement.value is not None and not is_aggregate(statement.value.type):
                    self.value(statement.value)  # its loads are still checked
                self.exit(self.targets.end)
            case _:
                raise AssertionError(statement)

    def _test(self, condition: ir.Expr, sense: bool = True) -> steps.If:
        while isinstance(condition, ir.Unary):
            condition, sense = condition.operand, not sense
        self.pos = condition.pos
        return self.branch(self.scalar(condition), sense)

    def _if(self, statement: ir.If) -> None:
        chain = [statement]
        while chain[-1].otherwise and isinstance(inner := chain[-1].otherwise[-1], ir.If):
            chain.append(inner)
        if len(chain) <= _LONGEST_CHAIN:
            step = self._test(statement.condition)
            for body, block in ((step.first, statement.then), (step.second, statement.otherwise)):
                with self.into(body):
                    self.statements(block)
            if not step.first:
                step.first, step.second, step.sense = step.second, [], not step.sense
            return
        with self.block() as end:
            for link in chain:
                with self.into(self._test(link.condition).first):
                    self.statements(link.then)
                    self.exit(end)
                self.statements(link.otherwise if link is chain[-1] else link.otherwise[:-1])

    def _loop(self, statement: ir.Loop) -> None:
        outer = self.targets
        with self.loop() as end:
            if statement.condition is not None:
                with self.into(self._test(statement.condition, sense=False).first):
                    self.exit(end)
            with self.block() as turn:
                self.targets = Targets(outer.end, outer.result, end, turn)
                self.statements(statement.body)
            self.statements(statement.step)
        self.targets = outer

    def _switch(self, statement: ir.Switch) -> None:
        cases, outer = statement.cases, self.targets
        numbers = {value: at for at, case in enumerate(cases) for value in case.values}
        default = next((at for at, case in enumerate(cases) if case.default), len(cases))
        value = self.scalar(statement.value)
        table = CaseTable(numbers, default, value.dtype)
        entry = self.temporary(Op(_CASE, "find_case", (value,), table.find, cost=8))
        with self.block() as end:
            self.targets = Targets(outer.end, outer.result, end, outer.continues)
            for at, case in enumerate(cases):
                # Lanes that entered earlier and are still here have fallen through.
                self.pos = statement.pos
                with self.into(self.branch(binary("<=", entry, at)).first):
                    self.statements(case.body)
        self.targets = outer

    def _printf(self, statement: ir.Printf) -> None:
        operands: list[builtins.NumberType | str] = []
        args = []
        for arg in statement.args:
            # The printer wants a value for a string too, though it has the text already.
            values = (number(_CASE, 0),) if isinstance(arg, str) else self.value(arg)
            operands.append(
                arg if isinstance(arg, str) else builtins.NumberType(values[0].dtype, len(values))
            )
            args.append(values)
        try:
            printer = compile_format(statement.format, operands)
        except UnsupportedError as error:
            raise statement.pos.unsupported(str(error)) from None
        call = Print(self.site("used"), printer, [len(values) for values in args])
        self.call("printf", call.show, [value for values in args for value in values])
        if statement.result is not None:
            self.write(self.variable(statement.result), (number(_CASE, 0),))
