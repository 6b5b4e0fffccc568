"""The expression of `#if` and `#elif`."""

from __future__ import annotations

from collections.abc import Container

from simgpu.clc.options import Options
from simgpu.clc.parse import expressions
from simgpu.clc.parse.literals import INTEGER
from simgpu.clc.parse.parser import Parser
from simgpu.clc.tokens import END, NAME, NUMBER, PAINTED, STRING, Token


def is_true(directive: Token, tokens: list[Token], macros: Container[str]) -> bool:
    """Evaluate the macro-expanded `tokens` with the language's own constant folding."""
    operands = []
    rest = iter(tokens)
    for token in rest:
        text = token.text
        if text == "defined":
            name = next(rest, token)
            if name.text == "(":
                name = next(rest, name)
                if next(rest, name).text != ")":
                    raise name.pos.error("expected ')' after the name in 'defined('")
            if name is token or name.kind not in (NAME, PAINTED):
                raise name.pos.error("expected a macro's name after 'defined'")
            text = str(int(name.text in macros))
        elif text.startswith("__has_"):
            raise token.pos.unsupported(f"{token} is a compiler's extension")
        elif token.kind in (NAME, PAINTED):
            text = str(int(text == "true"))
        elif token.kind == STRING or (token.kind == NUMBER and not INTEGER.fullmatch(text)):
            raise token.pos.error(f"#{directive.text} takes integers only, not {token}")
        elif token.kind != NUMBER:
            operands.append(token)
            continue
        # Here every integer has 64 bits.
        operands.append(Token(NUMBER, text if "l" in text.lower() else text + "L", token.pos))
    parser = Parser(operands, (tokens or [directive])[-1].end, Options())
    value = expressions.integer_constant(parser, f"the condition of #{directive.text}")
    if parser.token.kind != END:
        raise parser.token.pos.error(f"expected an operator before {parser.token}")
    return value != 0
