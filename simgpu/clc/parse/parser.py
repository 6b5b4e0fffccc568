"""The parser's state: where it is in the tokens, and what names are in scope."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter

from simgpu.clc import ir, limits
from simgpu.clc.dialect import C_2
from simgpu.clc.options import Options
from simgpu.clc.parse.symbols import (
    BUILTIN_TYPES,
    KEYWORDS,
    LATER_BUILTIN_TYPES,
    SPECIFIERS,
    Declared,
    Overloads,
    Routine,
    Symbol,
)
from simgpu.clc.semantics.builder import Builder
from simgpu.clc.source import Position
from simgpu.clc.tokens import END, NAME, PAINTED, STRAY, Token
from simgpu.clc.types import Type


class Parser:
    def __init__(self, tokens: list[Token], end: Position, options: Options) -> None:
        self._tokens = [*tokens, Token(END, "", end)]
        later = C_2 in options.features
        _respell(self._tokens, later)
        self._index = 0
        self._depth = 0
        self.token = self._tokens[0]
        self.options = options
        self.build = Builder(options)
        self.scopes: list[dict[str, Symbol]] = [dict(BUILTIN_TYPES)]
        if later:
            self.scopes[0].update(LATER_BUILTIN_TYPES)
        self.tags: list[dict[str, Type]] = [{}]
        self.routines: dict[ir.Function, Routine] = {}
        self.overloads: dict[str, Overloads] = defaultdict(Overloads)
        self.function: ir.Function | None = None
        self.block_value: Callable[[], ir.Expr] | None = None
        """Inside a function, this reads a block that stands in an expression."""
        self.initialised: set[ir.Variable] = set()
        """These variables of the program have had their one initialiser."""
        self.type_extents: dict[Type, tuple[int, int]] = {}
        """How deep each derived type is, and how many parts it has."""
        self.device_sized: set[Type] = set()
        """The structs with a member of `size_t` or its like, which a host cannot pass."""

    @property
    def packing(self) -> int:
        """The alignment that `#pragma pack` sets here, or 0."""
        changes = self.options.packing
        return changes[bisect_right(changes, self._index, key=itemgetter(0)) - 1][1]

    def operand(self, value: ir.Expr) -> ir.Expr:
        """Return an operand of a binary operator as it takes part. `#if` widens it here."""
        return value

    def advance(self) -> Token:
        token = self.token
        if token.kind != END:
            self._index += 1
            self.token = self._tokens[self._index]
        return token

    def peek(self) -> Token:
        """Return the token after the current one."""
        return self._tokens[min(self._index + 1, len(self._tokens) - 1)]

    def accept(self, text: str) -> bool:
        if self.token.text != text:
            return False
        self.advance()
        return True

    def expect(self, text: str) -> Token:
        if self.token.text == text:
            return self.advance()
        previous = self._tokens[max(self._index - 1, 0)]
        if self.token.kind != STRAY and not _on_one_line(previous.pos, self.token.pos):
            # What is missing belongs at the end of the last line, not at the start of this one.
            raise previous.end.error(f"expected '{text}' after {previous}")
        raise self.unexpected(f"'{text}'")

    def unexpected(self, wanted: str) -> Exception:
        token = self.token
        if token.kind != STRAY:
            return token.pos.error(f"expected {wanted} before {token}")
        if token.text[0] in "\"'":
            return token.pos.error("this quote is never closed")
        return token.pos.error(f"stray character {token.text!a}")

    def at_name(self) -> bool:
        return self.token.kind in (NAME, PAINTED) and self.token.text not in KEYWORDS

    def name(self) -> Token:
        if self.token.text in KEYWORDS:
            raise self.token.pos.error(f"expected a name, but {self.token} is a keyword")
        if not self.at_name():
            raise self.unexpected("a name")
        return self.advance()

    def starts_type(self, token: Token) -> bool:
        return token.text in SPECIFIERS or isinstance(self.lookup(token.text), Declared)

    def lookup(self, name: str) -> Symbol | None:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        return None

    def declare(self, name: str, symbol: Symbol, pos: Position) -> None:
        if name in self.scopes[-1]:
            raise pos.error(f"'{name}' is already declared in this scope")
        self.scopes[-1][name] = symbol

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append({})
        self.tags.append({})
        yield
        self.scopes.pop()
        self.tags.pop()

    def descend(self, levels: int = 1) -> None:
        """Count nesting. An error ends the parse, so only a normal exit has to `ascend`."""
        self._depth += levels
        if self._depth > limits.NESTING:
            raise too_deep(self.token.pos, limits.NESTING)

    def ascend(self, levels: int = 1) -> None:
        self._depth -= levels


def _respell(tokens: list[Token], later: bool) -> None:
    """Turn words that a program may also use as names into the keywords that they stand for."""
    words = [at for at, token in enumerate(tokens) if token.text in ("generic", "typeof")]
    # A program that has a `typeof` of its own declares it with a type in front, or not as a call.
    own = any(
        tokens[at + 1].text != "(" or tokens[at - 1].text in BUILTIN_TYPES
        for at in words
        if tokens[at].text == "typeof"
    )
    for at in words:
        if later if tokens[at].text == "generic" else not own:
            tokens[at] = Token(NAME, "__" + tokens[at].text, tokens[at].pos)


def too_deep(pos: Position, limit: int) -> Exception:
    return pos.unsupported(f"the source is nested past the limit of {limit} levels")


def _on_one_line(first: Position, second: Position) -> bool:
    return first.source is second.source and first.physical_line >= second.physical_line
