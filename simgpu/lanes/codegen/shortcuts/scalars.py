"""Expressions for a lane on its own, whose integers are Python's and whose floats are NumPy's.

Python's integers do not wrap. A sum or a product is therefore *loose*: right only modulo the size
of its type. It is made *exact* where that shows, which saves the work in between.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from simgpu.lanes.codegen import steps
from simgpu.lanes.codegen.emit.names import Names
from simgpu.lanes.codegen.ops import scale_of, short_name, truth_in
from simgpu.lanes.codegen.shortcuts.turn import is_plain
from simgpu.lanes.codegen.steps import BOOL, Callee, Expr, Lit, Op, Opcode, Reg, Undef
from simgpu.lanes.flow.divergence import where_reached
from simgpu.lanes.memory.addresses import TAG_SHIFT
from simgpu.lanes.shortcuts import builtins, integers
from simgpu.lanes.shortcuts.lone import Suspect, all_sound, decline, sound
from simgpu.lanes.sites import DType
from simgpu.lanes.values.taint import never_written

_PYTHONS = ("abs", "bool", "int", "float", "len", "min", "max", "range")
_MODULAR = (Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY, Opcode.NEGATE, Opcode.INVERT)
_BITWISE = (Opcode.AND, Opcode.OR, Opcode.XOR)

# These built-ins are written out, since a call would cost more than they do. `{0}` computes the
# first operand, `{a}` repeats it, and `{call}` is for the cases that are left.
_FOR_INTEGERS = {
    "bitselect": "({0} ^ ({a} ^ {1}) & {2})",
    "max": "({a} if {0} > {1} else {b})",
    "min": "({a} if {0} < {1} else {b})",
    "rotate": "((w := ({0} & {mask}) << ({1} & {bits} - 1)) | w >> {bits})",
}
_FOR_FLOATS = {
    "fmax": "({a} if {0} > {1} else {b} if {b} > {a} else {call})",
    "fmin": "({a} if {0} < {1} else {b} if {b} < {a} else {call})",
    "mad": "({0} * {1} + {2})",
}

_Text = tuple[str, bool]
"""This is some code, and whether its value is exact."""


def _range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class Scalars:
    """Prints expressions. The local `w` holds a value only while one operation needs it twice."""

    def __init__(self, reserved: set[str]) -> None:
        self.names = Names({"w", *_PYTHONS, *reserved})
        self.prologue: list[str] = []
        """The function starts with these lines."""
        self._regs: dict[Reg, str] = {}
        self._from_ports: dict[str, str] = {}
        self.decline = f"{self.bind('decline', decline)}()"

    def bind(self, name: str, value: Any) -> str:
        return self.names.bind(name, value)

    def reg(self, reg: Reg) -> str:
        if reg not in self._regs:
            self._regs[reg] = self.names.fresh(reg.name)
        return self._regs[reg]

    def exact(self, expr: Expr) -> str:
        text, exact = self._text(expr)
        return text if exact else self.wrapped(text, expr.dtype)

    def index(self, expr: Expr) -> str:
        """Return an index. A loose one that is in range is exact, unless its type is small."""
        small_unsigned = expr.dtype.itemsize < (8 if expr.dtype.kind == "u" else 4)
        return self.exact(expr) if small_unsigned else self._text(expr)[0]

    def wrapped(self, text: str, dtype: DType) -> str:
        if dtype.kind not in "iu":
            return f"({text})"
        low, high = _range(dtype)
        if not low:
            return f"(({text}) & {high})"
        return (
            f"(w if {low} <= (w := ({text})) <= {high} else (w + {-low} & {high - low}) - {-low})"
        )

    def general(self, callee: Callee, args: Sequence[Expr]) -> str:
        """Return a call of the function that the general code would call."""
        function = self.names.bind(callee.label or "call", callee.function, key=callee.function)
        extra = [self.bind("extra", each) for each in callee.extra]
        return f"{function}({', '.join([*map(self._boxed, args), *extra])})"

    def builtin(self, callee: Callee, args: Sequence[Expr], results: Sequence[DType]) -> str | None:
        """Return a call of a built-in's fast form, which falls back on the general one."""
        if callee.builtin is None or callee.wrapped:
            return None
        dtypes = [arg.dtype for arg in args]
        fast = builtins.lookup(callee.label, callee.builtin, dtypes, results)
        if fast is None:
            return None
        several = callee.builtin.stores or not callee.builtin.componentwise
        name = self.bind(callee.label, fast)
        if isinstance(fast, np.ufunc):
            return f"{name}({', '.join(map(self.exact, args))})"
        held = [arg if isinstance(arg, Reg | Lit) else Reg(arg.dtype) for arg in args]
        operands = [
            self.exact(arg) if reg is arg else f"({self.exact(reg)} := {self.exact(arg)})"
            for reg, arg in zip(held, args, strict=True)
        ]
        general = self.general(callee, held)
        general = self.all_unboxed(general) if several else self.unboxed(general, results[0])
        names, bits = list(map(self.exact, held)), 8 * dtypes[0].itemsize
        template = (_FOR_FLOATS if dtypes[0].kind == "f" else _FOR_INTEGERS).get(callee.label)
        listed = ", ".join(names if template else operands)
        call = f"(w if (w := {name}({listed})) is not None else {general})"
        if template is None:
            return call
        a, b, mask = *names[:2], (1 << bits) - 1
        return template.format(*operands, a=a, b=b, call=call, bits=bits, mask=mask)

    def unboxed(self, text: str, dtype: DType) -> str:
        """Return a result of the general code in the form that is used here."""
        checked = f"{self.bind('sound', sound)}({text})"
        return checked if dtype.kind in "fb" else f"int({checked})"

    def all_unboxed(self, text: str) -> str:
        return f"{self.bind('all_sound', all_sound)}({text})"

    def _boxed(self, expr: Expr) -> str:
        dtype = expr.dtype
        if isinstance(expr, Lit):
            return self._constant(expr.value)
        if dtype.kind == "f":
            return f"{self.bind('sound', sound)}({self.exact(expr)})"
        if dtype == BOOL:
            true, false = map(self._constant, (np.True_, np.False_))
            return f"({true} if {self.exact(expr)} else {false})"
        return f"({self._constant(dtype.type(0))} + {self.exact(expr)})"

    def _constant(self, value: Any) -> str:
        shown = f"{short_name(value.dtype)}_{str(value).replace('-', 'm')}"
        return self.names.bind(shown, value, (value.dtype, value.tobytes()))

    def _from_port(self, name: str, call: str) -> str:
        """Return a local that holds what a method of the ports returns."""
        if call not in self._from_ports:
            self._from_ports[call] = self.names.fresh(name)
            self.prologue.append(f"{self._from_ports[call]} = ports.{call}")
        return self._from_ports[call]

    def _text(self, expr: Expr) -> _Text:
        if isinstance(expr, Reg):
            return self.reg(expr), True
        if isinstance(expr, Lit):
            floats = expr.dtype.kind == "f"
            return self._constant(expr.value) if floats else f"({expr.value.item()})", True
        if isinstance(expr, Undef):
            value = Suspect(never_written(expr.dtype, expr.declared.number))
            return self.bind("unwritten", value), True
        if expr.callee is None:
            return self._operator(expr)
        special = self._special(expr) if is_plain(expr, expr.opcode) else None
        return special or (self.unboxed(self.general(expr.callee, expr.args), expr.dtype), True)

    def _operator(self, op: Op) -> _Text:
        symbol, is_integer = steps.OPERATORS[op.opcode].symbol, op.dtype.kind in "iu"
        exact = True
        if is_integer and op.opcode in (*_MODULAR, *_BITWISE, Opcode.SHIFT_LEFT):
            operands, exacts = map(list, zip(*map(self._text, op.args), strict=True))
            masks = any(isinstance(x, Lit) and x.value >= 0 for x in op.args)
            exact = op.opcode in _BITWISE and (all(exacts) or (op.opcode is Opcode.AND and masks))
            if op.opcode is Opcode.NEGATE and truth_in(op.args[0]):
                exact = op.dtype.kind == "i"
            if op.opcode is Opcode.SHIFT_LEFT:
                operands[1] = self.exact(op.args[1])
        else:
            operands = list(map(self.exact, op.args))
        if op.opcode is Opcode.INVERT and op.dtype == BOOL:
            symbol = "not "
        text = f" {symbol} ".join(operands) if operands[1:] else symbol + operands[0]
        return f"({text})", exact

    def _special(self, op: Op) -> _Text | None:
        """Return a faster form of an operation that has a callee, if there is one."""
        assert op.callee is not None
        if op.opcode is Opcode.CAST:
            return self._cast(op.args[0], op.dtype)
        if op.opcode is Opcode.BUILTIN:
            call = self.builtin(op.callee, op.args, [op.dtype])
            return None if call is None else (call, op.dtype.kind == "f")
        if op.callee.function is where_reached:
            return self._text(op.args[0])
        if op.opcode is Opcode.CANONICAL:
            return f"{self._from_port('canonical', 'canonical()')}({self.exact(op.args[0])})", True
        if op.opcode is Opcode.BITCAST:
            types = (self.names.bind(str(x), x, key=x) for x in (op.args[0].dtype, op.dtype))
            function = self._from_port("bitcast", f"bitcast({', '.join(types)})")
            return f"{function}({self.exact(op.args[0])})", True
        if op.opcode is Opcode.OFFSET:
            pointer, index = map(self.exact, op.args)
            if isinstance(op.args[0], Op):
                return (
                    f"{self.bind('offset', integers.offset)}({pointer}, {index} * {scale_of(op)})",
                    True,
                )
            moved = f"(w := {pointer} + {index} * {scale_of(op)}) >> {TAG_SHIFT}"
            return f"(w if {moved} == {pointer} >> {TAG_SHIFT} else {self.decline})", True
        if op.opcode in (Opcode.DIVIDE, Opcode.REMAINDER):
            return self._division(op), True
        return None

    def _cast(self, operand: Expr, target: DType) -> _Text | None:
        source = operand.dtype
        if target.kind == "f":
            if min(source.itemsize if source.kind == "f" else 4, target.itemsize) < 4:
                return None
            one, value = self._constant(target.type(1)), self.exact(operand)
            if source.kind in "iu" and source.itemsize > target.itemsize:  # it must round once
                held = Reg(source)
                general = f"{self.bind(target.name, target.type)}({self._boxed(held)})"
                test = f"abs({self.reg(held)} := {value}) >> 53"
                return f"({general} if {test} else {one} * float({self.reg(held)}))", True
            return f"({one} * float({value}))", True
        low, high = _range(target)
        if source.kind == "f":
            test = f"{low} <= (w := float({self.exact(operand)})) <= {high}"
            return f"(int(w) if {test} else {self.decline})", True
        if source == BOOL:
            return f"(1 if {self.exact(operand)} else 0)", True
        if target.itemsize <= source.itemsize:
            return self._text(operand)[0], False
        return self.exact(operand), low <= _range(source)[0]

    def _division(self, op: Op) -> str:
        (left, right), divisor = map(self.exact, op.args), op.args[1]
        symbol = "%" if op.opcode is Opcode.REMAINDER else "//"
        if op.dtype.kind == "u":
            return f"({left} {symbol} {right})"
        if isinstance(divisor, Lit) and divisor.value > 0:
            return f"(w {symbol} {right} if (w := {left}) >= 0 else -(-w {symbol} {right}))"
        function = integers.remainder if op.opcode is Opcode.REMAINDER else integers.quotient
        return f"{self.bind(function.__name__, function)}({left}, {right}, {_range(op.dtype)[0]})"
