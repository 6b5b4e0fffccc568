"""`__attribute__((...))`."""

from __future__ import annotations

from simgpu.backend.features import LARGEST_WARP
from simgpu.clc.parse import expressions
from simgpu.clc.parse.parser import Parser
from simgpu.clc.parse.symbols import ATTRIBUTE, Attributes
from simgpu.clc.tokens import END, NAME, PAINTED, Token
from simgpu.clc.types import VECTOR_WIDTHS

_LARGEST_ALIGNMENT = 1 << 28
_DEFAULT_ALIGNMENT = 16
# Any other attribute is a hint, but ignoring one of these would change what a program means.
_REFUSED = frozenset(
    {
        "address_space",
        "alias",
        "cleanup",
        "mode",
        "transparent_union",
        "vector_size",
    }
)
_OBEYED = ("aligned", "ext_vector_type", "overloadable", "packed", "reqd_work_group_size")
# A driver that lacks this ignores the attribute, and its sub-groups keep their own size.
_REQUIRED_SIZE = "cl_intel_required_subgroup_size"


def is_obeyed(name: str) -> bool:
    return name.removeprefix("__").removesuffix("__") in _OBEYED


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
    elif name == "overloadable":
        attributes.overloadable = True
    elif name == "ext_vector_type":
        attributes.vector_width, *more = _integers(p, name) or [0]
        if more or attributes.vector_width not in VECTOR_WIDTHS:
            raise token.pos.unsupported("a vector must have 2, 3, 4, 8 or 16 components")
    elif name == "intel_reqd_sub_group_size" and _REQUIRED_SIZE in p.options.features:
        size, *more = _integers(p, name) or [0]
        if more or not 0 < size <= LARGEST_WARP or size.bit_count() != 1:
            raise token.pos.error(f"{name} takes one power of two, up to {LARGEST_WARP}")
        attributes.sub_group_size = size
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
