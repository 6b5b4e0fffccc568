"""Statements."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from simgpu.clc import ir, limits
from simgpu.clc.parse import attributes, declarations, expressions
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import Attributes
from simgpu.clc.semantics import chains, convert, fold, jumps
from simgpu.clc.semantics.builder import nothing, rvalue
from simgpu.clc.semantics.jumps import Goto, Label
from simgpu.clc.semantics.operators import negate
from simgpu.clc.semantics.places import load
from simgpu.clc.semantics.unknown import unknown_name
from simgpu.clc.source import Position
from simgpu.clc.tokens import END, NAME, Token
from simgpu.clc.types import BOOL, VOID, Scalar, element_of


@dataclass(slots=True)
class _Switch:
    type: Scalar
    cases: dict[int | None, Label] = field(default_factory=dict)
    """By value; None is the default."""
    ranges: dict[int, int] = field(default_factory=dict)
    """The case of each of these values goes on up to a last one."""

    def case_within(self, low: int, high: int) -> Label | None:
        starts = self.ranges if low == high else [x for x in self.cases if x is not None]
        met = (x for x in starts if x <= high and low <= self.ranges.get(x, x))
        return self.cases.get(next(met, low))


def function_body(p: Parser, function: ir.Function) -> ir.Block:
    return _Body(p, function).parse()


class _Body:
    def __init__(self, p: Parser, function: ir.Function) -> None:
        self._p = p
        self._function = function
        self._labels: dict[str, Label] = {}
        self._gotos: dict[str, Position] = {}
        self._defined: set[str] = set()
        self._switches: list[_Switch] = []
        self._loops = 0
        self._has_jumps = False
        self._in_step = False
        """This is the part of a loop that follows its body, from which nothing may jump."""
        self._gone: list[ir.Variable] = []
        """The blocks of these variables have ended, and pointers to them may be about."""
        self._keywords = {
            "if": self._if,
            "for": self._for,
            "while": self._while,
            "do": self._do,
            "switch": self._switch,
            "break": self._break,
            "continue": self._continue,
            "return": self._return,
            "goto": self._goto,
        }

    def parse(self) -> ir.Block:
        build = self._p.build
        self._p.block_value = self._block_value
        with build.capture() as body:
            self._function.end = self._block()
        self._p.block_value = None
        for name, pos in self._gotos.items():
            if name not in self._defined:
                raise pos.error(f"this function has no label '{name}'")
        if self._has_jumps or self._defined:
            return jumps.structure(build, tuple(body), self._function.pos)
        return tuple(body)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """Open a block, and mark the end of the variables in it for which that matters."""
        p = self._p
        with p.scope():
            yield
            for symbol in p.scopes[-1].values():
                if not isinstance(symbol, ir.Variable) or symbol.space != "private":
                    continue
                if symbol.address_taken or symbol.restrict:
                    p.build.emit(ir.Expire(symbol.pos, symbol))
                self._gone += [symbol] * symbol.address_taken

    def _expired(self, since: int) -> ir.Block:
        """Return the marks for a place that a jump may reach from the latest blocks."""
        return tuple(ir.Expire(variable.pos, variable) for variable in self._gone[since:])

    def _block(self) -> Position:
        """Read a block, and return where it ends."""
        opening = self._p.expect("{")
        while self._p.token.text != "}":
            if (value := self._block_item(opening)) is not None:
                self._p.build.discard(value)
        return self._p.advance().pos

    def _block_item(self, opening: Token) -> ir.Expr | None:
        """Read a declaration or a statement, and return the expression if it is just one."""
        p = self._p
        if p.token.kind == END:
            raise p.token.pos.error(f"expected '}}', to close the '{{' on line {opening.pos.line}")
        p.accept("__extension__")
        attributes.read_into(p, Attributes())
        if not self._at_declaration():
            return self._statement()
        self._declaration()
        return None

    def _block_value(self) -> ir.Expr:
        """Read the block of `({ ... })`, whose value is that of its last statement."""
        p, build = self._p, self._p.build
        opening, result = p.advance(), None
        with self._scope():
            while p.token.text != "}":
                if result is not None:
                    build.discard(result)
                result = self._block_item(opening)
            if result is not None and result.type is not VOID:
                result = load(build, result)
                result = rvalue(result if isinstance(result, ir.Const) else build.hold(result))
        p.advance()
        build.sequencing.sequence_point()
        return result or nothing(opening.pos)

    def _reached(self, pos: Position, *, turn: bool = False) -> list[ir.Reached]:
        """Return the mark that starts a statement, if this is a debug build."""
        if not self._p.options.debug:
            return []
        names = {name: symbol for scope in self._p.scopes[1:] for name, symbol in scope.items()}
        visible = tuple(symbol for symbol in names.values() if isinstance(symbol, ir.Variable))
        return [ir.Reached(pos, visible, turn=turn)]

    def _declaration(self, *, in_for: bool = False) -> None:
        """Read a declaration, which counts as a statement if it has anything to do."""
        p = self._p
        pos, start, known = p.token.pos, p.build.mark(), len(p.build.variables)
        declarations.declaration(p)
        if in_for or not all(isinstance(s, ir.Declare) for s in p.build.statements[start:]):
            for mark in self._reached(pos):
                mark.declared = tuple(p.build.variables[known:])
                p.build.statements.insert(start, mark)

    def _at_declaration(self) -> bool:
        p = self._p
        if p.starts_type(p.token):
            return p.peek().text != ":"
        if p.at_name() and p.peek().kind == NAME and p.lookup(p.token.text) is None:
            raise unknown_name(p.options, p.token.text, "type", p.token.pos)
        return p.token.text == "_Static_assert"

    def _statement(self) -> ir.Expr | None:
        """Read a statement. If it is an expression, return that for the caller to use or drop."""
        p = self._p
        while self._label():
            pass
        attributes.read_into(p, Attributes())
        token = p.token
        if token.text not in ("{", ";", "do", "for"):
            p.build.statements += self._reached(token.pos)
        if token.text in self._keywords:
            p.descend()
            self._keywords[token.text](p.advance())
            p.ascend()
        elif token.text == "{":
            p.descend()
            with self._scope():
                self._block()
            p.ascend()
        elif p.starts_type(token):
            raise token.pos.error("a declaration cannot stand here; put it in braces")
        elif not p.accept(";"):
            value = expressions.expression(p)
            p.expect(";")
            return value
        return None

    def _inner(self) -> ir.Block:
        """The statement that a keyword governs. Its braces are no further level of nesting."""
        p = self._p
        with p.build.capture() as block, self._scope():
            if p.token.text == "{":
                self._block()
            elif (value := self._statement()) is not None:
                p.build.discard(value)
        return tuple(block)

    def _label(self) -> bool:
        p = self._p
        token = p.token
        if token.text in ("case", "default"):
            label = self._case(p.advance())
        elif p.at_name() and p.peek().text == ":":
            if token.text in self._defined:
                raise token.pos.error(f"the label {token} is already in this function")
            self._defined.add(token.text)
            label = self._named_label(p.advance())
        else:
            return False
        p.expect(":")
        p.build.emit(label)
        if token.text not in ("case", "default"):
            p.build.statements += self._expired(0)
        return True

    def _named_label(self, name: Token) -> Label:
        self._refuse_in_step(name)
        label = self._labels.setdefault(name.text, Label(name.pos))
        if len(self._labels) > limits.LABELS:
            raise name.pos.unsupported(f"a function passes the limit of {limits.LABELS} labels")
        return label

    def _case(self, keyword: Token) -> Label:
        if not self._switches:
            raise keyword.pos.error(f"{keyword} is outside any switch")
        switch, label = self._switches[-1], Label(keyword.pos)
        if keyword.text == "case":
            low = self._case_value(switch)
            high = self._case_value(switch) if self._p.accept("...") else low
            if high < low:
                raise keyword.pos.error("this range of cases is empty")
            earlier = switch.case_within(low, high)
            switch.cases[low] = label
            if high > low:
                switch.ranges[low] = high
        else:
            earlier, switch.cases[None] = switch.cases.get(None), label
        if earlier:
            raise keyword.pos.error(f"this repeats the case on line {earlier.pos.line}")
        return label

    def _case_value(self, switch: _Switch) -> int:
        return int(fold.convert(expressions.integer_constant(self._p, "a case"), switch.type) or 0)

    @contextmanager
    def _step(self) -> Iterator[list[ir.Stmt]]:
        """Collect the part of a loop that follows its body."""
        outer = self._loops, self._switches, self._in_step
        self._loops, self._switches, self._in_step = 0, [], True
        with self._p.build.capture() as step:
            yield step
        self._loops, self._switches, self._in_step = outer

    def _refuse_in_step(self, token: Token) -> None:
        if self._in_step:
            raise token.pos.unsupported("a jump in or out of a block in the head of a loop")

    def _test(self) -> ir.Expr:
        self._p.expect("(")
        condition = self._p.build.tested(expressions.condition(self._p))
        self._p.expect(")")
        return condition

    def _if(self, keyword: Token) -> None:
        """Read an `if` and all its `else if`s, which are no nesting."""
        p = self._p
        arms = [chains.Arm(keyword.pos, (), self._test(), self._inner())]
        otherwise: ir.Block = ()
        while p.accept("else"):
            if p.token.text != "if":
                otherwise = self._inner()
                break
            pos = p.advance().pos
            with p.build.capture() as effects:
                effects += self._reached(pos)
                condition = self._test()
            arms.append(chains.Arm(pos, tuple(effects), condition, self._inner()))
        p.build.statements += chains.joined(p.build, arms, otherwise)

    def _loop_body(self) -> tuple[ir.Block, ir.Block]:
        """Return the body, and the marks for where its `continue` and its `break` land."""
        self._loops += 1
        since, body = len(self._gone), self._inner()
        self._loops -= 1
        return body, self._expired(since) if jumps.breaks_or_continues(body) else ()

    def _emit_loop(
        self, pos: Position, effects: list[ir.Stmt], condition: ir.Expr | None, step: ir.Block
    ) -> None:
        """Read the body of a loop that tests first."""
        body, expired = self._loop_body()
        if effects and condition is not None:
            body, condition = (*effects, _leave_unless(condition), *body), None
        elif isinstance(condition, ir.Const) and condition.value:
            condition = None
        step = (*expired, *self._reached(pos, turn=True), *step)
        self._p.build.statements += (ir.Loop(pos, condition, body, step), *expired)

    def _while(self, keyword: Token) -> None:
        with self._p.build.capture() as effects:
            condition = self._test()
        self._emit_loop(keyword.pos, effects, condition, ())

    def _for(self, keyword: Token) -> None:
        p = self._p
        p.expect("(")
        with self._scope():
            if self._at_declaration():
                self._declaration(in_for=True)
            else:
                p.build.statements += self._reached(keyword.pos)
                self._clause(";")
            with p.build.capture() as effects:
                endless = p.token.text == ";"
                condition = None if endless else p.build.tested(expressions.condition(p))
            p.expect(";")
            with self._step() as step:
                self._clause(")")
            self._emit_loop(keyword.pos, effects, condition, tuple(step))

    def _clause(self, end: str) -> None:
        p = self._p
        if p.token.text != end:
            p.build.discard(expressions.expression(p))
        p.expect(end)

    def _do(self, keyword: Token) -> None:
        p = self._p
        body, expired = self._loop_body()
        reached = self._reached(p.expect("while").pos, turn=True)
        with self._step() as step:
            condition = self._test()
        p.expect(";")
        once = isinstance(condition, ir.Const) and not condition.value
        if once and not jumps.breaks_or_continues(body):  # the usual wrapping of a macro
            p.build.statements += (*body, *step)
        else:
            tail = (*expired, *reached, *step, _leave_unless(condition))
            p.build.statements += (ir.Loop(keyword.pos, None, body, tail), *expired)

    def _switch(self, keyword: Token) -> None:
        p = self._p
        p.expect("(")
        value = convert.promote(expressions.value(p))
        p.expect(")")
        if not convert.is_integer(value.type):
            raise value.pos.error(f"a switch needs an integer, not '{value.type}'")
        self._switches.append(_Switch(element_of(value.type)))
        since, body = len(self._gone), self._inner()
        switch = self._switches.pop()
        if switch.ranges:
            value = self._first_of_range(p.build.hold(value), switch.ranges)
        statements = jumps.switch(value, switch.cases, body, keyword.pos)
        self._has_jumps |= len(statements) > 1
        p.build.statements += (*statements, *self._expired(since))

    def _first_of_range(self, value: ir.Var, ranges: dict[int, int]) -> ir.Expr:
        """Replace a value that lies in a range of cases by the range's first."""
        pos = value.pos
        for bounds in ranges.items():
            low, high = (ir.Const(value.type, pos, bound) for bound in bounds)
            tests = (ir.Compare(BOOL, pos, "<=", *pair) for pair in ((low, value), (value, high)))
            inside = ir.Logical(BOOL, pos, "&&", *tests)
            self._p.build.emit(ir.If(pos, inside, (ir.Assign(pos, value, low),)))
        return value

    def _break(self, keyword: Token) -> None:
        if not self._loops and not self._switches:
            self._refuse_in_step(keyword)
            raise keyword.pos.error("'break' is outside any loop or switch")
        self._end_with(ir.Break(keyword.pos))

    def _continue(self, keyword: Token) -> None:
        if not self._loops:
            self._refuse_in_step(keyword)
            raise keyword.pos.error("'continue' is outside any loop")
        self._end_with(ir.Continue(keyword.pos))

    def _goto(self, keyword: Token) -> None:
        name = self._p.name()
        self._gotos.setdefault(name.text, name.pos)
        self._end_with(Goto(keyword.pos, self._named_label(name)))

    def _return(self, keyword: Token) -> None:
        p, name, returns = self._p, self._function.name, self._function.returns
        value = None if p.token.text == ";" else expressions.value(p)
        if returns is VOID:
            if value is not None and value.type is not VOID:
                raise keyword.pos.error(f"'{name}' is void, and cannot return a value")
            value = None
        elif value is None:
            raise keyword.pos.error(f"'{name}' must return '{returns}'")
        else:
            value = convert.implicit(p.options, value, returns, value.pos)
        self._end_with(ir.Return(keyword.pos, value))

    def _end_with(self, statement: ir.Stmt) -> None:
        self._p.expect(";")
        self._p.build.emit(statement)


def _leave_unless(condition: ir.Expr) -> ir.Stmt:
    return ir.If(condition.pos, negate(condition), (ir.Break(condition.pos),))
