"""Macro definitions and their expansion."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from simgpu.clc import limits
from simgpu.clc.source import Position
from simgpu.clc.tokens import NAME, NUMBER, PAINTED, STRING, Token, kind_of, spell

_EXPANSION_END = -1
"""The kind of a marker that follows a macro's replacement; its text is the macro's name."""
_VARIADIC = "__VA_ARGS__"
_CHARACTERS_PER_TOKEN = 16

NextLine = Callable[[], list[Token] | None]


class Macro(NamedTuple):
    body: list[Token]
    params: dict[str, int] | None = None
    variadic: bool = False


def parse_definition(name: Token, rest: list[Token]) -> Macro:
    """Read what follows `#define name`."""
    macro = Macro(rest)
    if rest and rest[0].text == "(" and not rest[0].spaced:
        macro = _parse_function_like(name, rest)
    body = macro.body
    for token in (*body[:1], *body[-1:]):
        if token.text == "##":
            raise token.pos.error("'##' cannot be at either end of a macro")
    if macro.params is not None:
        for token, following in zip(body, [*body[1:], None], strict=False):
            if token.text == "#" and (following is None or following.text not in macro.params):
                raise token.pos.error("'#' must be followed by a parameter of the macro")
    return macro


def _parse_function_like(name: Token, rest: list[Token]) -> Macro:
    close = next((i for i, token in enumerate(rest) if token.text == ")"), None)
    if close is None:
        raise name.pos.error(f"the parameters of the macro {name} lack a ')'")
    listed = rest[1:close]
    variadic = bool(listed) and listed[-1].text == "..."
    if variadic:
        dots = listed.pop()
        if len(listed) % 2 == 0:  # otherwise it has a name, as in `args...`
            listed.append(Token(NAME, _VARIADIC, dots.pos))
    params: dict[str, int] = {}
    for index, token in enumerate([*listed, rest[close]] if listed else []):
        if index % 2:
            if token.text not in (",", ")"):
                raise token.pos.error(f"expected ',' or ')' before {token}")
        elif token.kind != NAME or token.text in params:
            raise token.pos.error(f"expected the name of a new parameter, not {token}")
        else:
            params[token.text] = len(params)
    return Macro(rest[close + 1 :], params, variadic)


def _no_more_lines() -> None:
    return None


def quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


class Expander:
    """Replaces macros and rescans the result, as C99 6.10.3 says."""

    def __init__(self, macros: dict[str, Macro]) -> None:
        self.macros = macros
        self._active: set[str] = set()
        self._work = 0
        self.source_tokens = 0
        """This many tokens have been read, and the work allowed grows with them."""
        self._depth = 0

    def expand(
        self, tokens: list[Token], next_line: NextLine = _no_more_lines, in_if: bool = False
    ) -> list[Token]:
        """Expand `tokens`. A call that runs past their end goes on in `next_line()`."""
        macros = self.macros
        pending = tokens[::-1]
        output: list[Token] = []
        while pending:
            token = pending.pop()
            if token.kind == _EXPANSION_END:
                self._active.discard(token.text)
            elif token.kind != NAME or token.text not in macros:
                output.append(token)
            elif token.text in self._active or (in_if and _follows_defined(output)):
                output.append(Token(PAINTED, token.text, token.pos, token.spaced))
            elif not self._replace(token, pending, next_line):
                output.append(token)
        return output

    def _replace(self, name: Token, pending: list[Token], next_line: NextLine) -> bool:
        """Push the macro's replacement, unless it takes arguments and has none here."""
        macro = self.macros[name.text]
        args: list[list[Token]] = []
        if macro.params is not None:
            following = self._take(pending, next_line)
            if following is None or following.text != "(":
                pending += [following] if following else []
                return False
            args = self._arguments(name, macro, pending, next_line)
        if name.text == "__LINE__":
            replacement = [Token(NUMBER, str(name.pos.line), name.pos)]
        elif name.text == "__FILE__":
            replacement = [Token(STRING, quote(name.pos.file), name.pos)]
        else:
            replacement = self._substitute(name.pos, macro, args)
        if replacement:
            first = replacement[0]
            replacement[0] = Token(first.kind, first.text, first.pos, name.spaced)
        self._active.add(name.text)
        pending.append(Token(_EXPANSION_END, name.text, name.pos))
        pending += reversed(replacement)
        return True

    def _take(self, pending: list[Token], next_line: NextLine) -> Token | None:
        while True:
            if not pending:
                line = next_line()
                if line is None:
                    return None
                pending += reversed(line)
            token = pending.pop()
            if token.kind != _EXPANSION_END:
                return token
            self._active.discard(token.text)

    def _arguments(
        self, name: Token, macro: Macro, pending: list[Token], next_line: NextLine
    ) -> list[list[Token]]:
        count = len(macro.params or ())
        args: list[list[Token]] = [[]]
        depth = 0
        while True:
            token = self._take(pending, next_line)
            if token is None:
                raise name.pos.error(f"the arguments of the macro {name} lack a ')'")
            if token.text == ")" and not depth:
                break
            if token.text == "," and not depth and not (macro.variadic and len(args) == count):
                args.append([])
                continue
            depth += (token.text == "(") - (token.text == ")")
            if token.text in self._active:
                token = Token(PAINTED, token.text, token.pos, token.spaced)
            args[-1].append(token)
        self._spend(sum(map(len, args)) + len(args), name.pos)
        if macro.variadic and len(args) == count - 1:
            args.append([])
        if len(args) != count and (count or args != [[]]):
            raise name.pos.error(f"the macro {name} takes {count} arguments, not {len(args)}")
        return args

    def _substitute(self, pos: Position, macro: Macro, args: list[list[Token]]) -> list[Token]:
        body, params = macro.body, macro.params or {}
        self._spend(len(body) + 1, pos)
        expanded: dict[int, list[Token]] = {}
        output: list[Token] = []
        pasting = left_is_empty = False
        steps = enumerate(body)
        for index, token in steps:
            if token.text == "##":
                pasting = True
                continue
            param = params.get(token.text)
            if token.text == "#" and params:
                text = self._stringify(args[params[next(steps)[1].text]], pos)
                piece = [Token(STRING, text, pos, token.spaced)]
            elif param is None:
                piece = [Token(token.kind, token.text, pos, token.spaced)]
            else:
                piece = args[param]
                if not pasting and (index + 1 == len(body) or body[index + 1].text != "##"):
                    if param not in expanded:
                        expanded[param] = self._expand_argument(piece, pos)
                    piece = expanded[param]
                self._spend(len(piece), pos)
                if piece and piece[0].spaced != token.spaced:
                    first = piece[0]
                    piece = [Token(first.kind, first.text, first.pos, token.spaced), *piece[1:]]
            if pasting and not left_is_empty:
                if macro.variadic and param == len(params) - 1 and output[-1].text == ",":
                    if not piece:  # `, ## __VA_ARGS__` drops its comma, on every driver
                        output.pop()
                        left_is_empty = True
                elif piece:
                    piece = [self._paste(output.pop(), piece[0], pos), *piece[1:]]
            else:
                left_is_empty = not piece
            output += piece
            pasting = False
        return output

    def _expand_argument(self, tokens: list[Token], pos: Position) -> list[Token]:
        self._depth += 1
        if self._depth > limits.NESTING:
            raise pos.unsupported(f"macro calls are nested past the limit of {limits.NESTING}")
        tokens = self.expand(tokens)
        self._depth -= 1
        return tokens

    def _stringify(self, tokens: list[Token], pos: Position) -> str:
        self._spend(len(tokens) + sum(len(t.text) for t in tokens) // _CHARACTERS_PER_TOKEN, pos)
        escaped = [
            Token(t.kind, quote(t.text)[1:-1], pos, t.spaced) if t.text[0] in "\"'" else t
            for t in tokens
        ]
        text = f'"{spell(escaped)}"'
        if kind_of(text) != STRING:
            raise pos.error("'#' does not make a valid string of this argument")
        return text

    def _paste(self, left: Token, right: Token, pos: Position) -> Token:
        text = left.text + right.text
        self._spend(len(text) // _CHARACTERS_PER_TOKEN, pos)
        kind = kind_of(text)
        if kind is None:
            raise pos.error(f"pasting {left} and {right} does not give one token")
        return Token(kind, text, pos, left.spaced)

    def _spend(self, tokens: int, pos: Position) -> None:
        self._work += tokens
        limit = limits.MACRO_TOKENS + limits.MACRO_TOKENS_PER_TOKEN * self.source_tokens
        if self._work > limit:
            raise pos.unsupported(f"macros grow past the limit of {limit:,} tokens")


def _follows_defined(output: list[Token]) -> bool:
    texts = [token.text for token in output[-2:]]
    return texts[-1:] == ["defined"] or texts == ["defined", "("]
