"""The expression of `#if` and `#elif`, in which every value has 64 bits."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator

from simgpu.clc import ir
from simgpu.clc.options import Options
from simgpu.clc.parse import attributes, expressions, extensions
from simgpu.clc.parse.literals import INTEGER
from simgpu.clc.parse.parser import Parser
from simgpu.clc.semantics import clang_builtins
from simgpu.clc.semantics.convert import change
from simgpu.clc.tokens import END, NAME, NUMBER, PAINTED, STRING, Token
from simgpu.clc.types import LONG

_QUESTIONS: dict[str, Callable[[str], bool]] = {
    "__has_attribute": attributes.is_obeyed,
    "__has_builtin": lambda name: clang_builtins.is_known(name) or name in extensions.SPECIAL_CALLS,
    "__has_extension": lambda name: name in ("c_static_assert", "attribute_overloadable"),
    "__has_feature": lambda name: False,
}


class _ConditionParser(Parser):
    def operand(self, value: ir.Expr) -> ir.Expr:
        return change(value, LONG) if value.type.size < LONG.size else value


def is_true(directive: Token, tokens: list[Token], macros: Container[str]) -> bool:
    """Evaluate the macro-expanded `tokens` with the language's own constant folding."""
    operands = []
    rest = iter(tokens)
    for token in rest:
        text = token.text
        if text == "defined":
            text = str(int(_name_after(token, rest) in macros))
        elif text in _QUESTIONS:
            text = str(int(_QUESTIONS[text](_name_after(token, rest))))
        elif text.startswith("__has_"):
            raise token.pos.unsupported(f"{token} is a compiler's extension")
        elif token.kind in (NAME, PAINTED):
            text = str(int(text == "true"))
        elif token.kind == STRING or (token.kind == NUMBER and not INTEGER.fullmatch(text)):
            raise token.pos.error(f"#{directive.text} takes integers only, not {token}")
        elif token.kind != NUMBER:
            operands.append(token)
            continue
        operands.append(Token(NUMBER, text if "l" in text.lower() else text + "L", token.pos))
    parser = _ConditionParser(operands, (tokens or [directive])[-1].end, Options())
    value = expressions.integer_constant(parser, f"the condition of #{directive.text}")
    if parser.token.kind != END:
        raise parser.token.pos.error(f"expected an operator before {parser.token}")
    return value != 0


def _name_after(operator: Token, rest: Iterator[Token]) -> str:
    name = next(rest, operator)
    if name.text == "(":
        name = next(rest, name)
        if next(rest, name).text != ")":
            raise name.pos.error(f"expected ')' after the name in '{operator.text}('")
    if name is operator or name.kind not in (NAME, PAINTED):
        raise name.pos.error(f"expected a macro's name after {operator}")
    return name.text
