"""Reads a program's files and obeys their directives."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from simgpu.clc import limits
from simgpu.clc.options import Options
from simgpu.clc.preprocess.conditions import is_true
from simgpu.clc.preprocess.files import Files
from simgpu.clc.preprocess.macros import Expander, parse_definition
from simgpu.clc.preprocess.predefined import predefined_macros
from simgpu.clc.source import Position, Source, decode_source
from simgpu.clc.tokens import NAME, STRING, Token, lex_lines, spell, too_many_tokens

# Any other pragma is a hint, but ignoring one of these would change what a program means.
_REFUSED_PRAGMAS = {
    "push_macro": "use #undef and #define",
    "pop_macro": "use #undef and #define",
}


@dataclass(slots=True)
class _Conditional:
    opener: Token
    live: bool
    settled: bool
    """No later branch may be taken."""
    had_else: bool = False


@dataclass(slots=True)
class _File:
    source: Source
    lines: Iterator[list[Token]]
    conditionals: list[_Conditional] = field(default_factory=list)
    begun: bool = False
    guard: str | None = None
    """All that was read of the file lies in one conditional, which needs this macro undefined."""

    @property
    def live(self) -> bool:
        return not self.conditionals or self.conditionals[-1].live


def preprocess(source: Source, options: Options, files: Files | None = None) -> list[Token]:
    """Return the tokens that the parser reads."""
    return _Preprocessor(options, files or Files()).run(source)


class _Preprocessor:
    def __init__(self, options: Options, files: Files) -> None:
        self._options, self._disk = options, files
        self._macros = predefined_macros(options)
        self._expander = Expander(self._macros)
        self._files: list[_File] = []
        self._once: set[str] = set()
        self._guards: dict[str, str] = {}
        """While its macro is defined, a file with this real path gives nothing and is not read."""
        self._characters = self._includes = 0
        self._output: list[Token] = []
        self._has_operators = False
        """Some text that has been opened mentions `_Pragma`."""
        self._packs: list[int] = []
        """`#pragma pack(push)` has saved these alignments."""
        self._handlers: dict[str, Callable[[Token, list[Token]], None]] = {
            "define": self._define,
            "undef": self._undef,
            "include": self._include,
            "line": self._line,
            "pragma": self._pragma,
            "error": self._error,
            "warning": lambda name, rest: options.warn(name.pos, f"#warning {spell(rest)}"),
        }

    def run(self, source: Source) -> list[Token]:
        self._open(source, Position(source, 0))
        for directive in reversed(self._options.directives):
            self._open(Source("<build options>", directive), Position(source, 0))
        output = self._output
        while (line := self._next_line()) is not None:
            expanded = self._expander.expand(line, self._next_line)
            if self._has_operators:
                self._obey_operators(expanded)
            else:
                output += expanded
            if len(output) > limits.SOURCE_TOKENS:
                raise too_many_tokens(line[0].pos)
        return output

    def _open(self, source: Source, pos: Position) -> None:
        self._characters += len(source.text)
        self._has_operators |= "_Pragma" in source.text
        if self._characters > limits.SOURCE_CHARACTERS:
            raise _too_long(pos)
        self._files.append(_File(source, lex_lines(source)))

    def _next_line(self) -> list[Token] | None:
        """Return the next line of program text, obeying the directives on the way."""
        while self._files:
            file = self._files[-1]
            line = next(file.lines, None)
            if line is None:
                if file.conditionals:
                    opener = file.conditionals[-1].opener
                    raise opener.pos.error(f"this #{opener.text} has no #endif")
                if file.guard:
                    self._guards[self._disk.real_path(file.source.name)] = file.guard
                self._files.pop()
                continue
            if not file.conditionals:
                file.guard, file.begun = None if file.begun else _guard_in(line), True
            self._expander.source_tokens += len(line)
            if self._expander.source_tokens > limits.SOURCE_TOKENS:
                raise too_many_tokens(line[0].pos)
            if line[0].text != "#":
                if file.live:
                    return line
            elif len(line) > 1:
                self._directive(file, line[1], line[2:])
        return None

    def _directive(self, file: _File, name: Token, rest: list[Token]) -> None:
        if name.text in ("if", "ifdef", "ifndef"):
            live = file.live and self._holds(name, rest)
            file.conditionals.append(_Conditional(name, live, live or not file.live))
        elif name.text in ("elif", "else", "endif"):
            self._next_branch(file, name, rest)
        elif not file.live:
            return
        elif name.text in self._handlers:
            self._handlers[name.text](name, rest)
        elif name.text.isdecimal():  # as left by another preprocessor
            self._line(name, [name, *rest[:1]])
        else:
            raise name.pos.error(f"unknown directive {name}")

    def _next_branch(self, file: _File, name: Token, rest: list[Token]) -> None:
        if not file.conditionals:
            raise name.pos.error(f"#{name.text} without #if")
        conditional = file.conditionals[-1]
        if name.text == "endif":
            file.conditionals.pop()
            return
        if len(file.conditionals) == 1:
            file.guard = None
        if conditional.had_else:
            raise name.pos.error(f"#{name.text} after #else")
        conditional.had_else = name.text == "else"
        conditional.live = not conditional.settled and (
            conditional.had_else or self._holds(name, rest)
        )
        conditional.settled |= conditional.live

    def _holds(self, name: Token, rest: list[Token]) -> bool:
        if name.text in ("if", "elif"):
            return is_true(name, self._expander.expand(rest, in_if=True), self._macros)
        return (_macro_name(name, rest).text in self._macros) == (name.text == "ifdef")

    def _define(self, directive: Token, rest: list[Token]) -> None:
        name = _macro_name(directive, rest)
        macro = parse_definition(name, rest[1:])
        old = self._macros.get(name.text)
        if old and (old.params, spell(old.body)) != (macro.params, spell(macro.body)):
            self._options.warn(name.pos, f"the macro {name} is redefined")
        self._macros[name.text] = macro

    def _undef(self, directive: Token, rest: list[Token]) -> None:
        self._macros.pop(_macro_name(directive, rest).text, None)

    def _include(self, directive: Token, rest: list[Token]) -> None:
        if rest and rest[0].kind == NAME:
            rest = self._expander.expand(rest)
        pos = (rest or [directive])[0].pos
        folders = [*self._options.include_dirs, os.curdir]
        if rest and rest[0].kind == STRING:
            name = rest[0].text[1:-1]
            if self._disk.exists(including := self._files[-1].source.name):
                folders.insert(0, os.path.dirname(including) or os.curdir)
        elif rest and rest[0].text == "<" and rest[-1].text == ">":
            name = spell(rest[1:-1])
        else:
            raise pos.error('expected "file" or <file> after #include')
        path = next(filter(self._disk.exists, (os.path.join(f, name) for f in folders)), None)
        if path is None:
            raise pos.error(f"cannot find '{name}' in {', '.join(folders)}; add its folder with -I")
        real_path = self._disk.real_path(path)
        if real_path in self._once or self._guards.get(real_path) in self._macros:
            return
        self._includes += 1
        if self._includes > limits.INCLUDES:
            raise pos.unsupported(f"the source passes the limit of {limits.INCLUDES:,} includes")
        if len(self._files) > limits.INCLUDE_DEPTH:
            raise pos.error(
                f"#include is nested past the limit of {limits.INCLUDE_DEPTH}; "
                "does a file include itself?"
            )
        try:
            if self._disk.size(path) > limits.SOURCE_CHARACTERS:
                raise _too_long(pos)
            data = self._disk.read(path)
        except OSError as error:
            raise pos.error(f"cannot read '{path}': {error.strerror}") from None
        self._open(Source(path, decode_source(data)), pos)

    def _line(self, directive: Token, rest: list[Token]) -> None:
        number, *name = self._expander.expand(rest) or [directive]
        digits = number.text
        if not digits.isdecimal() or len(digits) > 10 or (name and name[0].kind != STRING):
            raise number.pos.error('expected a line number, then "file" or nothing, after #line')
        file = name[0].text[1:-1].replace("\\\\", "\\") if name else directive.pos.file
        following = rest[-1].pos.physical_line + 1
        directive.pos.source.renumbered.append((following, file, int(digits)))

    def _pragma(self, directive: Token, rest: list[Token]) -> None:
        match [token.text for token in rest]:
            case ["once"]:
                self._once.add(self._disk.real_path(directive.pos.source.name))
            case ["OPENCL", "EXTENSION", name, ":", "enable" | "disable"]:
                if name != "all" and name not in self._options.target.features:
                    self._options.warn(directive.pos, f"the device has no extension '{name}'")
            case ["pack", *_]:
                self._pack(directive.pos, self._expander.expand(rest[1:]))
            case [name, *_] if name in _REFUSED_PRAGMAS:
                raise directive.pos.unsupported(
                    f"#pragma {name} is a compiler's extension; {_REFUSED_PRAGMAS[name]}"
                )

    def _error(self, directive: Token, rest: list[Token]) -> None:
        raise directive.pos.error(f"#error {spell(rest)}")

    def _pack(self, pos: Position, tokens: list[Token]) -> None:
        packing = self._options.packing
        pattern = r"\((?:(push|pop)(?:,|(?=\))))?(1|2|4|8|16)?\)"
        if not (match := re.fullmatch(pattern, "".join(token.text for token in tokens))):
            raise pos.unsupported("this form of #pragma pack; write pack(push, 1) and pack(pop)")
        action, alignment = match[1], packing[-1][1] if match[1] else 0
        if action == "push":
            self._packs.append(alignment)
        elif action == "pop" and self._packs:
            alignment = self._packs.pop()
        packing.append((len(self._output), int(match[2] or alignment)))

    def _obey_operators(self, tokens: list[Token]) -> None:
        """Add a line to the output, without the `_Pragma` operators in it."""
        rest = iter(tokens)
        for token in rest:
            if token.text != "_Pragma":
                self._output.append(token)
                continue
            operand = list(islice(rest, 3))
            if len(operand) < 3 and (line := self._next_line()):
                self._obey_operators([token, *operand, *self._expander.expand(line)])
                return
            if [STRING if x.kind == STRING else x.text for x in operand] != ["(", STRING, ")"]:
                raise token.pos.error("_Pragma takes one string in parentheses")
            words = re.findall(r"\w+|\S", operand[1].text[1:-1])
            self._pragma(token, [Token(NAME, word, token.pos) for word in words])


def _guard_in(line: list[Token]) -> str | None:
    """Return the macro whose absence a line tests, as the first line of a guarded header does."""
    match [token.text for token in line[:8]]:
        case ["#", "ifndef", name] | ["#", "if", "!", "defined", name]:
            return name
        case ["#", "if", "!", "defined", "(", name, ")"]:
            return name
    return None


def _macro_name(directive: Token, rest: list[Token]) -> Token:
    if not rest or rest[0].kind != NAME or rest[0].text == "defined":
        raise (rest or [directive])[0].pos.error(f"expected a macro's name after #{directive.text}")
    return rest[0]


def _too_long(pos: Position) -> Exception:
    return pos.unsupported(
        f"the source passes the limit of {limits.SOURCE_CHARACTERS:,} characters"
    )
