"""`__attribute__((...))`."""

from __future__ import annotations

from simgpu.clc.parse import expressions
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import ATTRIBUTE, Attributes
from simgpu.clc.tokens import END, NAME, PAINTED, Token

_LARGEST_ALIGNMENT = 1 << 28
_DEFAULT_ALIGNMENT = 16
# Any other attribute is a hint, but ignoring one of these would change what a program means.
_REFUSED = frozenset(
    {
        "address_space",
        "alias",
        "cleanup",
        "ext_vector_type",
        "mode",
        "overloadable",
        "transparent_union",
        "vector_size",
    }
)


def read_into(p: Parser, attributes: Attributes) -> None:
    """Read any attributes that stand here."""
    while p.token.text in ATTRIBUTE:
        p.advance()
        p.expect("(")
        p.expect("(")
        while True:
            if p.token.kind in (NAME, PAINTED):
                _attribute(p, p.advance(), attributes)
            if not p.accept(","):
                break
        p.expect(")")
        p.expect(")")


def _attribute(p: Parser, token: Token, attributes: Attributes) -> None:
    name = token.text.removeprefix("__").removesuffix("__")
    if name in _REFUSED:
        raise token.pos.unsupported(f"the attribute '{name}' is a compiler's extension")
    if name == "packed":
        attributes.packed = True
    elif name == "aligned":
        alignment, *more = _integers(p, name) or [_DEFAULT_ALIGNMENT]
        if more or not 0 < alignment <= _LARGEST_ALIGNMENT or alignment.bit_count() != 1:
            raise token.pos.error("an alignment must be one power of two")
        attributes.aligned = max(attributes.aligned, alignment)
    elif name in ("reqd_work_group_size", "work_group_size_hint"):
        sizes = tuple(_integers(p, name))
        if len(sizes) != 3 or min(sizes) < 1:
            raise token.pos.error(f"{name} takes three sizes of at least 1")
        if name == "reqd_work_group_size":
            attributes.required_local_size = sizes
    elif p.token.text == "(":
        _skip_parentheses(p)


def _integers(p: Parser, name: str) -> list[int]:
    values: list[int] = []
    if p.accept("("):
        while not values or p.accept(","):
            values.append(expressions.integer_constant(p, f"an argument of {name}"))
        p.expect(")")
    return values


def _skip_parentheses(p: Parser) -> None:
    depth = 0
    while True:
        if p.token.kind == END:
            raise p.unexpected("')'")
        text = p.advance().text
        depth += (text == "(") - (text == ")")
        if not depth:
            return
