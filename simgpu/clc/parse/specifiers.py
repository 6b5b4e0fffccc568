"""The words that start a declaration: storage class, qualifiers and the base type."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from simgpu.clc.dialect import GENERIC, READ_WRITE_IMAGES
from simgpu.clc.parse import attributes, extensions, records, symbols
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import BUILTIN_TYPES, Attributes, Declared
from simgpu.clc.semantics.places import refuse_double
from simgpu.clc.semantics.unknown import unknown_name
from simgpu.clc.tokens import Token
from simgpu.clc.types import Array, Image, Pointer

_INTEGER_SIZES = {
    "": "int",
    "int": "int",
    "char": "char",
    "short": "short",
    "int short": "short",
    "long": "long",
    "int long": "long",
    "long long": "long",
    "int long long": "long",
}


@dataclass(slots=True)
class Specifiers:
    declared: Declared
    storage: str = ""
    kernel: bool = False
    inline: bool = False
    attributes: Attributes = field(default_factory=Attributes)


def parse(p: Parser) -> Specifiers:
    result = Specifiers(BUILTIN_TYPES["int"])
    base: Declared | None = None
    integer_words: list[Token] = []
    qualifiers: list[Token] = []
    first = p.token
    while True:
        token = p.token
        text = token.text
        if text in symbols.QUALIFIERS:
            qualifiers.append(p.advance())
        elif text in symbols.ATTRIBUTE:
            attributes.read_into(p, result.attributes)
        elif text in symbols.STORAGE or text in symbols.KERNEL or text in symbols.INLINE:
            _note_storage(result, p.advance())
        elif text in symbols.INTEGER_WORDS and base is None:
            integer_words.append(p.advance())
        elif base or integer_words:
            if text in symbols.SPECIFIERS:
                raise _second_type(token, integer_words)
            break
        elif text in symbols.TYPEOF:
            base = extensions.type_of(p)
        elif text in symbols.TAGS:
            base = records.parse(p)
        elif token is not first and _lacks_type(p):
            p.options.warn(token.pos, f"{token} has no type, and is taken to be an int")
            base = BUILTIN_TYPES["int"]
        else:
            base = _named_type(p)
    result.declared = qualify(p, base or _integer_type(integer_words), qualifiers)
    return result


def _note_storage(result: Specifiers, token: Token) -> None:
    if token.text in symbols.KERNEL:
        result.kernel = True
    elif token.text in symbols.INLINE:
        result.inline = True
    elif token.text in ("auto", "register"):
        raise token.pos.error(f"OpenCL C has no storage class {token}; remove it")
    elif result.storage not in ("", token.text):
        raise token.pos.error(f"{token} cannot go with '{result.storage}'")
    else:
        result.storage = token.text


def _second_type(token: Token, integer_words: list[Token]) -> Exception:
    if token.text == "double" and [word.text for word in integer_words] == ["long"]:
        return token.pos.unsupported("OpenCL C reserves long double; use double")
    return token.pos.error(f"{token} follows another type: is it used as a name, or a ';' missing?")


def _lacks_type(p: Parser) -> bool:
    """Whether this is the name in `const n = 1`, which C89 allowed and drivers still do."""
    named = p.at_name() and not p.starts_type(p.token)
    return named and p.peek().text in ("=", ",", ";", ")", "(", "[")


def _named_type(p: Parser) -> Declared:
    token = p.token
    symbol = p.lookup(token.text)
    if not isinstance(symbol, Declared):
        if p.at_name():
            raise unknown_name(p.options, token.text, "type", token.pos)
        if token.text == '"C"':
            raise token.pos.error('`extern "C"` is C++; OpenCL C needs only `__kernel`')
        raise p.unexpected("a type")
    refuse_double(p.options, symbol.type, token.pos)
    p.advance()
    return symbol


def _integer_type(tokens: list[Token]) -> Declared:
    words = sorted(token.text for token in tokens)
    signs = {word for word in words if word.endswith("signed")}
    size = " ".join(word for word in words if word not in signs)
    if len(signs) > 1 or size not in _INTEGER_SIZES:
        raise tokens[0].pos.error(f"'{' '.join(token.text for token in tokens)}' is not a type")
    declared = BUILTIN_TYPES["u" * ("unsigned" in signs) + _INTEGER_SIZES[size]]
    return declared._replace(long_long=True) if size.endswith("long long") else declared


def qualify(p: Parser, declared: Declared, qualifiers: list[Token]) -> Declared:
    accesses = set()
    for token in qualifiers:
        text, type = token.text, declared.type
        if text in symbols.CONST:
            declared = declared._replace(const=True)
        elif text in symbols.VOLATILE:
            declared = declared._replace(volatile=True)
        elif text in symbols.SPACES:
            if text == "__generic":
                p.options.require(GENERIC, f"{token}", token.pos)
            if declared.space not in (None, symbols.SPACES[text]):
                raise token.pos.error(f"{token} cannot go with '__{declared.space}'")
            declared = declared._replace(space=symbols.SPACES[text])
        elif text in symbols.RESTRICT:
            if not isinstance(type, Pointer | Array):
                raise token.pos.error(f"{token} needs a pointer; put it after the '*'")
            declared = declared._replace(restrict=True)
        elif not isinstance(type, Image):
            raise token.pos.error(f"{token} is for images only, not for '{type}'")
        else:
            accesses.add(access := symbols.ACCESSES[text])
            if len(accesses) > 1:
                raise token.pos.error("an image is either read_only or write_only, or read_write")
            if access == "read_write":
                p.options.require(READ_WRITE_IMAGES, "a read_write image", token.pos)
            declared = declared._replace(type=replace(type, access=access))
    return declared
