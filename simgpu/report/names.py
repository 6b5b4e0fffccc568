"""Calls a buffer by the variable that the user's line assigns it to."""

from __future__ import annotations

import ast
import functools
import re
import warnings

_CALL_THAT_GOES_ON = re.compile(r"([\w.]+)\s*=\s*[\w.]+\(")


@functools.lru_cache(maxsize=1024)
def assigned_names(line: str) -> tuple[str, ...]:
    """Return the targets of `a = f()` or of `a, b = f(), g()`; nothing for any other line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(line).body
    except (SyntaxError, ValueError):
        start = _CALL_THAT_GOES_ON.match(line)
        return (start[1],) if start else ()
    match statements:
        case [ast.Assign([ast.Tuple(targets)], ast.Tuple(values))] if all(map(_is_call, values)):
            return tuple(map(ast.unparse, targets))
        case [ast.Assign([ast.Name() | ast.Attribute() as target], value)] if _is_call(value):
            return (ast.unparse(target),)
    return ()


def _is_call(node: ast.expr) -> bool:
    return isinstance(node, ast.Call)
