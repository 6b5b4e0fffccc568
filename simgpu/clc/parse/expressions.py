"""Expressions. Their side effects are emitted as statements while they are read."""

from __future__ import annotations

from collections.abc import Callable

from simgpu.clc import ir
from simgpu.clc.parse import declarators, extensions, initialisers, literals
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import Declared, Overloads
from simgpu.clc.semantics import assign, calls, convert, operators, places
from simgpu.clc.semantics.builder import Rvalue, Text, nothing, rvalue, use
from simgpu.clc.semantics.library import LATER_CONSTANTS
from simgpu.clc.semantics.operators import Branch
from simgpu.clc.semantics.places import load
from simgpu.clc.semantics.unknown import unknown_name
from simgpu.clc.source import Position
from simgpu.clc.tokens import CHARACTER, NUMBER, STRING, Token
from simgpu.clc.types import BOOL, CHAR, INT, ULONG, VOID, Array, Pointer, Scalar, Type, Vector

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS, 1) for op in ops.split()}
_ASSIGNMENTS = frozenset({"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="})
_MEASURES = frozenset({"sizeof", "vec_step", "_Alignof", "__alignof", "__alignof__"})
_PREFIXES = frozenset({"(", "+", "-", "~", "!", "*", "&", "++", "--", "__extension__", *_MEASURES})
_POSTFIXES = frozenset({"[", ".", "->", "++", "--"})
_LONGEST_CHAIN = 48
"""After this many operators in a row the value so far goes to a temporary, to keep trees low."""


def expression(p: Parser) -> ir.Expr:
    result = assignment(p)
    while p.accept(","):
        p.build.discard(result)
        p.build.sequencing.sequence_point()
        result = assignment(p)
        if not isinstance(result, Rvalue):
            result = rvalue(load(p.build, result))
    return result


def value(p: Parser) -> ir.Expr:
    return load(p.build, expression(p))


def condition(p: Parser) -> ir.Expr:
    return convert.truth(value(p))


def integer_constant(p: Parser, what: str) -> int:
    pos = p.token.pos
    effects, result = _branch(p, _conditional)
    if effects or not isinstance(result, ir.Const) or not convert.is_integer(result.type):
        raise pos.error(f"{what} must be a constant integer")
    return int(result.value)


def assignment(p: Parser) -> ir.Expr:
    build = p.build
    start, target = build.sequencing.mark(), _conditional(p)
    if p.token.text not in _ASSIGNMENTS:
        return target
    op = p.advance()
    p.descend()
    middle, source = build.sequencing.mark(), load(build, assignment(p))
    p.ascend()
    build.in_any_order(start, middle, op.pos)
    if isinstance(target, ir.Var) and build.sequencing.still_changes(target.variable, middle):
        build.emit(ir.Unsequenced(op.pos, target.variable))
    return assign.assign(build, op.text, target, source, op.pos)


def _branch(p: Parser, parse: Callable[[Parser], ir.Expr]) -> Branch:
    with p.build.capture() as effects:
        return Branch(effects, load(p.build, parse(p)))


def _conditional(p: Parser) -> ir.Expr:
    test = _binary(p, 1)
    if p.token.text != "?":
        return test
    pos = p.advance().pos
    p.descend()
    p.build.sequencing.sequence_point()
    if p.token.text == ":":  # `a ?: b` evaluates `a` once
        test = load(p.build, test)
        test = test if isinstance(test, ir.Const) else p.build.hold(test)
        then = Branch([], test)
    else:
        then = _branch(p, expression)
    p.expect(":")
    otherwise = _branch(p, _conditional)
    p.ascend()
    return operators.conditional(p.build, load(p.build, test), then, otherwise, pos)


def _binary(p: Parser, lowest: int) -> ir.Expr:
    build = p.build
    start, left = build.sequencing.mark(), _unary(p)
    length = 0
    while (level := _PRECEDENCE.get(p.token.text, 0)) >= lowest:
        op = p.advance()
        left = p.operand(load(build, left))
        length += 1
        if length % _LONGEST_CHAIN == 0 and not isinstance(left, ir.Const):
            left = build.hold(left)
        if op.text in ("&&", "||"):
            build.sequencing.sequence_point()
            with build.capture() as effects:
                right = load(build, _binary(p, level + 1))
            left = operators.logical(build, op.text, left, Branch(effects, right), op.pos)
        else:
            mark, middle = build.mark(), build.sequencing.mark()
            right = p.operand(load(build, _binary(p, level + 1)))
            build.in_any_order(start, middle, op.pos)
            left = operators.binary(op.text, build.as_of(mark, left), right, op.pos)
    return left


def _unary(p: Parser) -> ir.Expr:
    if p.token.text not in _PREFIXES:
        return postfix(p, _primary(p))
    p.descend()
    result = _prefixed(p, p.advance())
    p.ascend()
    return result


def _prefixed(p: Parser, op: Token) -> ir.Expr:
    if op.text == "(":
        if p.starts_type(p.token):
            return _after_type(p, _closed_type(p), op.pos)
        return postfix(p, _parenthesised(p))
    if op.text in _MEASURES:
        return _measure(p, op)
    operand = _unary(p)
    if op.text == "__extension__":
        return operand
    if op.text == "&":
        return places.address_of(p.build, operand, op.pos)
    if op.text in ("++", "--"):
        return assign.step(p.build, op.text, operand, False, op.pos)
    if op.text == "*":
        return places.dereference(load(p.build, operand), op.pos)
    return operators.unary(op.text, load(p.build, operand), op.pos)


def _parenthesised(p: Parser) -> ir.Expr:
    if p.token.text != "{":
        result = expression(p)
    elif p.block_value is None:
        raise p.token.pos.error("a block inside an expression needs a function around it")
    else:
        result = p.block_value()
    p.expect(")")
    return result


def _closed_type(p: Parser) -> Declared:
    declared = declarators.type_name(p)
    p.expect(")")
    return declared


def _after_type(p: Parser, declared: Declared, pos: Position) -> ir.Expr:
    """A cast, a vector literal or a compound literal."""
    type = declared.type
    places.refuse_half(p.options, type, pos)
    if p.token.text == "{":
        return postfix(p, initialisers.compound_literal(p, declared, pos))
    if isinstance(type, Vector) and p.token.text == "(" and not p.starts_type(p.peek()):
        parts = [load(p.build, part) for part in _arguments(p)]
        if len(parts) == 1 and isinstance(parts[0].type, Scalar):
            return postfix(p, convert.change(parts[0], type))
        if len(parts) == 1:
            return postfix(p, rvalue(convert.explicit(parts[0], type, pos)))
        return postfix(p, convert.compose(type, parts, pos))
    operand = _unary(p)
    if type is VOID:
        p.build.discard(operand)
        return nothing(pos)
    return rvalue(convert.explicit(load(p.build, operand), type, pos))


def _measure(p: Parser, op: Token) -> ir.Expr:
    type: Type
    align = 0
    with p.build.unevaluated():
        if p.token.text == "(" and p.starts_type(p.peek()):
            p.advance()
            declared = _closed_type(p)
            if declared.long_long and not isinstance(declared.type, Pointer):
                raise declarators.disputed_size(op.pos)
            align = declared.align
            is_literal = p.token.text in ("{", "(")
            type = _after_type(p, declared, op.pos).type if is_literal else declared.type
        else:
            type = _unary(p).type
    if op.text == "vec_step":
        if not isinstance(type, Scalar | Vector):
            raise op.pos.error(f"vec_step needs a scalar or a vector, not '{type}'")
        return ir.Const(INT, op.pos, type.stored_width if isinstance(type, Vector) else 1)
    if not places.is_complete(type):
        raise op.pos.error(f"the size of '{type}' is unknown")
    return ir.Const(ULONG, op.pos, type.size if op.text == "sizeof" else align or type.align)


def postfix(p: Parser, result: ir.Expr) -> ir.Expr:
    build = p.build
    start, length = build.sequencing.mark(), 0
    while p.token.text in _POSTFIXES:
        op = p.advance()
        p.descend()
        length += 1
        if op.text == "[":
            middle, index = build.sequencing.mark(), expression(p)
            p.expect("]")
            result = places.subscript(build, result, index, op.pos)
            build.in_any_order(start, middle, op.pos)
        elif op.text in ("++", "--"):
            result = assign.step(build, op.text, result, True, op.pos)
        else:
            if op.text == "->":
                result = places.dereference(load(build, result), op.pos)
            name = p.name()
            result = places.member(build, result, name.text, name.pos)
    p.ascend(length)
    return result


def _arguments(p: Parser) -> list[ir.Expr]:
    """A list in parentheses, loaded but for string literals."""
    build = p.build
    p.expect("(")
    p.descend()
    start, marked = build.sequencing.mark(), []
    more = p.token.text != ")"
    while more:
        middle, arg = build.sequencing.mark(), assignment(p)
        arg = arg if isinstance(arg, Text) else load(build, arg)
        build.in_any_order(start, middle, arg.pos)
        marked.append((arg, build.mark()))
        more = p.accept(",")
    p.expect(")")
    p.ascend()
    build.sequencing.sequence_point()
    return [build.as_of(mark, arg) for arg, mark in reversed(marked)][::-1]


def _primary(p: Parser) -> ir.Expr:
    token = p.token
    if p.at_name():
        return _named(p, p.advance())
    if token.kind == NUMBER:
        return literals.number(p.advance(), p.options)
    if token.kind == CHARACTER:
        return literals.character(p.advance())
    if token.kind == STRING:
        pieces = []
        while p.token.kind == STRING:
            pieces.append(p.advance())
        return literals.string(pieces)
    if token.text in ("true", "false"):
        return ir.Const(BOOL, token.pos, int(p.advance().text == "true"))
    raise p.unexpected("an expression")


def _named(p: Parser, token: Token) -> ir.Expr:
    name, pos = token.text, token.pos
    symbol = p.lookup(name)
    if p.token.text == "(":
        if isinstance(symbol, Overloads):
            own = [routine.function for routine in symbol.routines]
            return calls.call(p.build, name, own, _arguments(p), pos)
        if symbol is not None:
            raise pos.error(f"'{name}' is not a function")
        if name in extensions.SPECIAL_CALLS:
            p.advance()
            p.descend()
            result = extensions.SPECIAL_CALLS[name](p, pos)
            p.ascend()
            p.expect(")")
            return result
        if not calls.is_builtin(p.options, name):
            raise unknown_name(p.options, name, "function", pos)
        return calls.call(p.build, name, (), _arguments(p), pos)
    if isinstance(symbol, ir.Variable):
        return use(symbol, pos)
    if isinstance(symbol, ir.Const):
        return ir.Const(symbol.type, pos, symbol.value)
    if isinstance(symbol, ir.Expr):
        return symbol
    if isinstance(symbol, Declared):
        raise pos.error(f"expected an expression, but '{name}' is a type")
    if symbol is not None or calls.is_builtin(p.options, name):
        raise pos.error(f"the function '{name}' can only be called")
    if name in LATER_CONSTANTS and LATER_CONSTANTS[name][1] in p.options.features:
        return ir.Const(INT, pos, LATER_CONSTANTS[name][0])
    if name in ("__func__", "__FUNCTION__", "__PRETTY_FUNCTION__") and p.function:
        data = p.function.name.encode() + b"\0"
        return Text(Array(CHAR, len(data)), pos, data)
    raise unknown_name(p.options, name, "name", pos)
