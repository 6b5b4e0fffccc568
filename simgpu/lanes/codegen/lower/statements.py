"""Lowering a kernel: its parameters, its statements, and the functions that it calls."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from simgpu.clc import ir, types
from simgpu.clc.source import printable
from simgpu.errors import UnsupportedError
from simgpu.lanes.codegen import marks, steps
from simgpu.lanes.codegen.lower import library
from simgpu.lanes.codegen.lower.builder import dtype_of, innermost
from simgpu.lanes.codegen.lower.callgraph import root_of, statements_in
from simgpu.lanes.codegen.lower.expressions import Expressions, is_aggregate
from simgpu.lanes.codegen.lowered import OUTSIDE, LoweredKernel
from simgpu.lanes.codegen.marks import InMemory, Place
from simgpu.lanes.codegen.ops import address, binary
from simgpu.lanes.codegen.steps import Callee, Lit, Op, Opcode, Reg, Undef, method, number
from simgpu.lanes.exec.calls import Calls, CallSite, Routine
from simgpu.lanes.exec.code import ValueParam
from simgpu.lanes.intrinsics.calls import Grouping
from simgpu.lanes.intrinsics.math import NumberType
from simgpu.lanes.intrinsics.operators import CaseTable
from simgpu.lanes.intrinsics.output import FAILED_ASSERTION, UNSEQUENCED, Output, PrintSite
from simgpu.lanes.intrinsics.printf import Format
from simgpu.lanes.memory.addresses import ADDRESS
from simgpu.lanes.sites import CheckSite, Effects, Location, MemoryObject

_CASE = np.dtype(np.int32)
# Python limits indentation, so a longer chain of `else if` is laid out flat.
_LONGEST_CHAIN = 6

Staying = Mapping[ir.Function, tuple[Effects, Callable[[], Routine]]]
"""This has the functions that stay calls, each with what it may do and what compiles it."""


@dataclass
class _Targets:
    """Where the jumps of the function that is being inlined lead."""

    end: steps.Scope
    result: Place | None
    breaks: steps.Scope | None = None
    continues: steps.Scope | None = None


def _assignments(body: ir.Block) -> dict[ir.Variable | None, list[ir.Stmt]]:
    """Return the statements that name each variable as what they set."""
    found: dict[ir.Variable | None, list[ir.Stmt]] = {}
    for statement in statements_in(body):
        if isinstance(statement, ir.Assign):
            if isinstance(root := root_of(statement.target), ir.Var):
                found.setdefault(root.variable, []).append(statement)
        elif isinstance(statement, ir.Call):
            found.setdefault(statement.result, []).append(statement)
        elif isinstance(statement, ir.Declare):
            found.setdefault(statement.variable, []).append(statement)
    return found


def lower(kernel: LoweredKernel, function: ir.Function, staying: Staying) -> None:
    """Fill in the steps of a kernel."""
    _Statements(kernel, function, staying, is_kernel=True).lower_kernel()
    library.let_copies_outlast_barriers(kernel.body)


def lower_routine(kernel: LoweredKernel, function: ir.Function, staying: Staying) -> None:
    """Fill in the steps of a function that stays a call."""
    _Statements(kernel, function, staying, is_kernel=False).lower_routine()


class _Statements(Expressions):
    """Adds the steps of statements to a kernel."""

    targets: _Targets

    def __init__(
        self, kernel: LoweredKernel, function: ir.Function, staying: Staying, is_kernel: bool
    ) -> None:
        super().__init__(kernel)
        self._staying, self._is_kernel = staying, is_kernel
        self.function = function
        """This function is being inlined."""
        self._changes: dict[ir.Function, dict[ir.Variable | None, list[ir.Stmt]]] = {}

    def lower_kernel(self) -> None:
        self.kernel.params = [self._parameter(*each) for each in enumerate(self.function.params, 1)]
        for variable in self.function.globals:
            self.kernel.params.append(self._lasting(len(self.kernel.params) + 1, variable))
        if self.function.follows_pointers:
            self._outside("global")
        self._inline(self.function, None)

    def _lasting(self, position: int, variable: ir.Variable) -> MemoryObject:
        """Add the input that points to a variable of the program."""
        kernel, pointer = self.kernel, Reg(ADDRESS, variable.name)
        site, const = self.declaration(variable.name, variable.pos), variable.space == "constant"
        element, size = innermost(variable.type), variable.type.size
        object = MemoryObject(
            position, site, variable.space, element, size, const=const or variable.const
        )
        kernel.inputs.append(pointer)
        kernel.pointers[pointer] = kernel.objects[position] = object
        self._shared[variable] = InMemory(pointer, variable.type.align)
        return object

    def lower_routine(self) -> None:
        """A struct comes as the address of the caller's copy, and a returned one goes to such."""
        function, returns = self.function, self.function.returns
        self._outside("global")
        for param in function.params:
            if is_aggregate(param.type):
                self._fill(self.variable(param), self._passed(param.name, param.type), param.type)
                continue
            inputs = self._receive(param)
            if isinstance(param.type, types.Pointer | types.Image):
                space = param.type.space if isinstance(param.type, types.Pointer) else "global"
                self.kernel.pointers[inputs[0]] = self._outside(space)
        if is_aggregate(returns):
            self._inline(function, self._passed("result", returns))
            results: tuple[Reg, ...] = ()
        else:
            result = ir.Variable("result", returns, "private", function.pos)
            results = () if returns is types.VOID else self.registers(result)
            self._undefine(results, self.site("returned", function.name))
            self._inline(function, results or None)
        self.add(steps.Return(self.at, (), results))

    def _outside(self, space: types.Space) -> MemoryObject:
        site = self.declaration(self.function.name, self.function.pos)
        return self.kernel.outside.setdefault(space, MemoryObject(OUTSIDE, site, space))

    def _passed(self, name: str, type: types.Type) -> InMemory:
        pointer = Reg(ADDRESS, name)
        self.kernel.inputs.append(pointer)
        self.kernel.pointers[pointer] = self._outside("private")
        return InMemory(pointer, type.align)

    def _receive(self, variable: ir.Variable) -> tuple[Reg, ...]:
        """Add the inputs of a parameter that is no struct."""
        inputs = self.registers(variable)
        self.kernel.inputs += inputs
        if variable.address_taken:
            self.write(self.variable(variable), inputs)
        else:
            self.frame[variable] = inputs
        return inputs

    def _settings(self, variable: ir.Variable) -> list[ir.Stmt] | None:
        """Return all that can change a variable of this function, unless a pointer could."""
        if variable.address_taken:
            return None
        if self.function not in self._changes:
            self._changes[self.function] = _assignments(self.function.body)
        return self._changes[self.function].get(variable, [])

    def _parameter(self, position: int, variable: ir.Variable) -> MemoryObject | ValueParam:
        kernel, type = self.kernel, variable.type
        site = kernel.site(Location(variable.pos), "argument", variable.name)
        if isinstance(type, types.Struct):
            object = kernel.objects[position] = MemoryObject(position, site, "private")
            kernel.inputs.append(Reg(ADDRESS, variable.name))
            # All work-items can share the argument, unless they change their copies.
            argument = InMemory(address(object), type.align)
            if self._settings(variable) == []:
                self.frame[variable] = argument
            else:
                self._fill(self.variable(variable), argument, type)
            return object

        inputs = self._receive(variable)
        if isinstance(type, types.Pointer):
            const = type.space == "constant" or (type.const and type.space == "global")
            object = MemoryObject(position, site, type.space, innermost(type.target), const=const)
        elif isinstance(type, types.Image):
            const, both = type.access == "read_only", type.access == "read_write"
            object = MemoryObject(position, site, "global", const=const, read_write=both)
        else:
            return ValueParam(dtype_of(type), len(inputs))
        kernel.pointers[inputs[0]] = kernel.objects[position] = object
        return object

    def _fill(self, place: Place, source: InMemory, type: types.Type) -> None:
        assert isinstance(place, InMemory)
        self.copy(place, source, type)

    def _pass(self, place: Place, source: ir.Expr) -> None:
        if is_aggregate(source.type):
            self._fill(place, self.in_memory(source), source.type)
        else:
            self.write(place, self.value(source))

    def _undefine(self, place: Place, blamed: CheckSite | None = None) -> None:
        if isinstance(place, InMemory):
            self.add(steps.Forget(self.at, (), (place.pointer,)))
            return
        for reg in place:
            assert reg.declared is not None
            self.set(reg, Undef(reg.dtype, blamed or reg.declared))

    def _inline(self, function: ir.Function, result: Place | None) -> None:
        is_kernel = self._is_kernel and not self.calls
        for param in function.params:
            self._begin_restrict(param, of_kernel=is_kernel)
        self.mark(marks.Entered, function, ChainMap(self.frame, self._shared))
        with self.scope() as end:
            self.function, self.targets = function, _Targets(end, result)
            self.statements(function.body)
        if not is_kernel:
            self.mark(marks.Returned)
        for variable in () if is_kernel else (*function.params, *function.variables):
            self._expire(variable)

    def _begin_restrict(self, variable: ir.Variable, of_kernel: bool = False) -> None:
        if variable.restrict and not isinstance(place := self.variable(variable), InMemory):
            self.add(steps.BeginRestrict(self.at, (), (), place[0], of_kernel))

    def _expire(self, variable: ir.Variable) -> None:
        place = self.known_place(variable)
        if isinstance(place, InMemory):
            assert isinstance(place.pointer, Lit) and place.pointer.object is not None
            if variable.address_taken and variable.space == "private":
                self.add(steps.Expire(self.at, (), (), place.pointer.object))
        elif place is not None and variable.restrict:
            self.add(steps.EndRestrict(self.at, (), (), place[0]))

    def _call_routine(self, call: ir.Call) -> None:
        function, returns = call.function, call.function.returns

        def new_place(type: types.Type) -> Place:
            return self.variable(ir.Variable(function.name, type, "private", call.pos))

        args: list[steps.Expr] = []
        for arg in call.args:
            if is_aggregate(arg.type):
                self._pass(place := new_place(arg.type), arg)
                assert isinstance(place, InMemory)
                args.append(place.pointer)
                continue
            args += self.value(arg)
            if isinstance(arg.type, types.Pointer) and arg.type.target is not types.VOID:
                self.kernel.dereferenced.append((args[-1], arg.type.target))
        callee = method("calls", Calls.call, CallSite(self.site("call"), *self._staying[function]))
        if is_aggregate(returns):
            place = self.variable(call.result) if call.result else new_place(returns)
            assert isinstance(place, InMemory)
            self._undefine(place)
            self.call(Opcode.CALL, callee, [*args, place.pointer])
            return
        dtypes = [] if returns is types.VOID else [dtype_of(returns)] * types.width_of(returns)
        results = self.call(Opcode.CALL, callee, args, *dtypes, unpack=True)
        if call.result is not None:
            self.write(self.variable(call.result), results)

    def _call(self, call: ir.Call) -> None:
        if call.function in self._staying:
            self._call_routine(call)
            return
        caller = self.frame, self.function, self.targets, self.calls
        result = None if call.result is None else self.variable(call.result)
        if result is not None:
            self._undefine(result, self.site("returned", call.function.name))
        callee: dict[ir.Variable, Place] = {}
        for param, arg in zip(call.function.params, call.args, strict=True):
            self.frame = callee
            place = self.variable(param)
            self.frame = caller[0]
            self._pass(place, arg)
        self.frame, self.calls = callee, (call.pos, *self.calls)
        self._inline(call.function, result)
        self.frame, self.function, self.targets, self.calls = caller

    def statements(self, body: ir.Block) -> None:
        for statement in body:
            self.pos = statement.pos
            self._statement(statement)
            if self.out and isinstance(self.out[-1], steps.Exit):
                break

    def _statement(self, statement: ir.Stmt) -> None:
        match statement:
            case ir.Reached():
                self.mark(marks.Reached, statement)
            case ir.Declare():
                self._undefine(self.variable(statement.variable))
                self._begin_restrict(statement.variable)
            case ir.Expire():
                self._expire(statement.variable)
            case ir.Assign(target=ir.Var(variable=variable), value=ir.Const(value=bytes(data))) if (
                self._settings(variable) == [statement] and variable not in self.function.params
            ):
                # A table that nothing changes needs no copy for each work-item.
                site = self.declaration(variable.name, variable.pos)
                table = self.new_object(site, "private", variable.type, data)
                self.frame[variable] = InMemory(table, variable.type.align)
            case ir.Assign(target=ir.Var(variable=variable)) if not self.known_place(variable):
                self.assign(statement.target, statement.value)
                self._begin_restrict(variable)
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
            case ir.Assert():
                with self.into(self.branch(self.scalar(statement.condition), sense=False).first):
                    self._fail(self.site("asserts", printable(statement.text), FAILED_ASSERTION))
            case ir.Unsequenced():
                self._fail(self.site("made", statement.variable.name, UNSEQUENCED))
            case ir.If():
                self._if(statement)
            case ir.Loop():
                self._loop(statement)
            case ir.Switch():
                self._switch(statement)
            case ir.Break() | ir.Continue():
                breaks = isinstance(statement, ir.Break)
                scope = self.targets.breaks if breaks else self.targets.continues
                assert scope is not None
                self.exit(scope)
            case ir.Return():
                if statement.value is not None and self.targets.result is not None:
                    self._pass(self.targets.result, statement.value)
                elif statement.value is not None and not is_aggregate(statement.value.type):
                    self.value(statement.value)  # its loads are still checked
                self.exit(self.targets.end)
            case _:
                raise AssertionError(statement)

    def _fail(self, site: CheckSite) -> None:
        self.call(Opcode.FAIL, method("output", Output.fail, site), ())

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
        with self.scope() as end:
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
            with self.scope() as turn:
                self.targets = _Targets(outer.end, outer.result, end, turn)
                self.statements(statement.body)
            self.statements(statement.step)
        self.targets = outer

    def _switch(self, statement: ir.Switch) -> None:
        cases, outer = statement.cases, self.targets
        numbers = {value: at for at, case in enumerate(cases) for value in case.values}
        default = next((at for at, case in enumerate(cases) if case.default), len(cases))
        value = self.scalar(statement.value)
        table = CaseTable(numbers, default, value.dtype)
        entry = self.temporary(
            Op(_CASE, Opcode.FIND_CASE, (value,), Callee(table.find, "find_case"))
        )
        self.mark(marks.Tested, statement, entry)
        with self.scope() as end:
            self.targets = _Targets(outer.end, outer.result, end, outer.continues)
            for at, case in enumerate(cases):
                # Lanes that entered earlier and are still here have fallen through.
                self.pos = statement.pos
                with self.into(self.branch(binary("<=", entry, at)).first):
                    self.statements(case.body)
        self.targets = outer

    def _printf(self, statement: ir.Printf) -> None:
        operands: list[NumberType | str] = []
        args = []
        for arg in statement.args:
            # The format wants a value for a string too, though it has the text already.
            values = (number(_CASE, 0),) if isinstance(arg, str) else self.value(arg)
            operands.append(
                arg if isinstance(arg, str) else NumberType(values[0].dtype, len(values))
            )
            args.append(values)
        try:
            format = Format(statement.format, operands)
        except UnsupportedError as error:
            raise statement.pos.unsupported(str(error)) from None
        site = PrintSite(self.site("used"), format, Grouping([len(values) for values in args]))
        flat = [value for values in args for value in values]
        self.call(Opcode.PRINT, method("output", Output.printf, site), flat)
        if statement.result is not None:
            self.write(self.variable(statement.result), (number(_CASE, 0),))
