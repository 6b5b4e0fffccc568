"""Finds what the user's program calls its buffers, as a debugger would.

A new buffer is named from the source, by the target that the running expression is assigned to.
Later it may be swapped or passed on, so each step also looks at the running frame's variables.
No code of the user's is run for either.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from simgpu.errors import is_hidden

_MAX_ITEMS = 64
_SAME_MEMORY = frozenset({"T", "crop", "imag", "real", "reshape", "to", "transpose", "view"})
_COLLECTIONS = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp, ast.GeneratorExp)
_RETURNED = ("return",)


class _Source:
    """The syntax tree of one file or cell."""

    def __init__(self, text: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(text)))
        except (SyntaxError, ValueError, RecursionError):
            nodes = []
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._ending: dict[tuple[int | None, int | None], list[ast.expr]] = {}
        for node in nodes:
            if isinstance(node, ast.expr):
                self._ending.setdefault((node.end_lineno, node.end_col_offset), []).append(node)

    def expression(self, at: Any) -> ast.expr | None:
        """Return the smallest expression that covers an instruction's position."""
        ending = self._ending.get((at.end_lineno, at.end_col_offset), ())
        start = (at.lineno, at.col_offset)
        return next((n for n in reversed(ending) if (n.lineno, n.col_offset) <= start), None)

    def statement(self, node: ast.AST) -> ast.AST:
        """Return the outermost expression, or the simple statement, that `node` is a part of."""
        while isinstance(self._parents[node], ast.expr | ast.keyword | ast.Assign | ast.AugAssign):
            node = self._parents[node]
        return node

    def targets(self, node: ast.AST) -> tuple[str, ...]:
        """Return the names that the value of `node` gets, in turn if it is made several times."""
        match parent := self._parents.get(node):
            case ast.Assign([ast.Tuple(targets) | ast.List(targets), *_]):
                return tuple(map(_name, targets)) if isinstance(node, _COLLECTIONS) else ()
            case (
                ast.Assign([target, *_], value)
                | ast.AnnAssign(target, value=value)
                | ast.NamedExpr(target, value)
                | ast.withitem(value, target)
            ) if value is node and target is not None:
                return (_name(target),)
            case ast.Return() | ast.Lambda():
                return _RETURNED
            case ast.Tuple(items) | ast.List(items):
                names, index = self.targets(parent), items.index(node)  # type: ignore[arg-type]
                if len(names) > 1:
                    return names[index : index + 1] if len(names) == len(items) else ()
                return () if names == _RETURNED else tuple(f"{name}[{index}]" for name in names)
            case ast.ListComp() | ast.DictComp() | ast.GeneratorExp() | ast.Dict() | ast.IfExp():
                return self.targets(parent)
            case ast.Attribute(attr=name) if name in _SAME_MEMORY:
                call = self._parents[parent]
                called = isinstance(call, ast.Call) and call.func is parent
                return self.targets(call if called else parent)
            case ast.Subscript(value) if value is node:
                return self.targets(parent)
            case ast.Call(ast.Attribute(attr="enter_context" | "SVM")):
                return self.targets(parent)
            case ast.Call(ast.Attribute(owner, "append")):
                return (_name(owner),)
        return ()


def _name(target: ast.expr) -> str:
    """An index that varies would be wrong for all but one, so the collection's name stands."""
    while isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant):
        target = target.value
    return ast.unparse(target)


_source = functools.lru_cache(maxsize=16)(_Source)


class Reader:
    """Reads frames, and remembers what the source says about each place in them."""

    def __init__(self) -> None:
        self._places: dict[tuple[CodeType, int], tuple[tuple[str, ...], frozenset[str]]] = {}
        self._turns: dict[tuple[CodeType, int], int] = {}

    def _place(self, frame: FrameType) -> tuple[tuple[str, ...], frozenset[str]]:
        """Return the targets of the running expression, and the words of its statement."""
        key, filename = (frame.f_code, frame.f_lasti), frame.f_code.co_filename
        if key not in self._places:
            source = _source("".join(linecache.getlines(filename)))
            node = source.expression(inspect.getframeinfo(frame, context=0).positions)
            text = linecache.getline(filename, frame.f_lineno)
            if node is not None:
                text = ast.unparse(source.statement(node))
            targets = () if node is None else source.targets(node)
            self._places[key] = targets, frozenset(re.findall(r"\w+", text))
        return self._places[key]

    def target(self, frame: FrameType | None) -> str | None:
        """Return the name that the value being made is going to have, if it gets one."""
        while frame is not None and not is_hidden(frame.f_code.co_filename):
            names, key = self._place(frame)[0], (frame.f_code, frame.f_lasti)
            if names != _RETURNED:
                turn = self._turns[key] = self._turns.get(key, -1) + 1
                return names[turn % len(names)] if names else None
            frame = frame.f_back
        return None

    def variables(self, frame: FrameType) -> list[tuple[str, object, bool]]:
        """Return each variable with its value, and whether the running statement mentions it.

        Of a mentioned collection or object, the items or the mentioned attributes count too.
        """
        words = self._place(frame)[1]
        with _locals_of(frame) as own:
            outer = {word: frame.f_globals[word] for word in words if word in frame.f_globals}
            values = {**outer, **own}
        found = []
        for name, value in values.items():
            if name in words:
                found.append((name, value, True))
                found += [(name + path, part, True) for path, part in _parts(value, words)]
            elif isinstance(name, str) and not name.startswith(("_", ".")):
                found.append((name, value, False))
        return found


def _parts(value: Any, words: frozenset[str]) -> list[tuple[str, object]]:
    if type(value) in (list, tuple):
        return [(f"[{index}]", item) for index, item in enumerate(value[:_MAX_ITEMS])]
    if type(value) is dict:
        items = list(value.items()) if len(value) <= _MAX_ITEMS else []
        return [(f"[{key!r}]", item) for key, item in items if type(key) in (int, str)]
    fields = attributes(value)
    return [(f".{word}", fields[word]) for word in sorted(words) if word in fields]


def attributes(value: object) -> dict[str, Any]:
    """Return an object's own attributes, without calling a `__getattr__` of the user's."""
    try:
        fields = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return fields if type(fields) is dict else {}


@contextlib.contextmanager
def _locals_of(frame: FrameType) -> Iterator[dict[str, Any]]:
    """Before Python 3.13 a function's `f_locals` is a snapshot that stays with the frame.

    It would keep a buffer alive past its `del`, so it is emptied again, unless the program itself
    holds it from `locals()`.
    """
    snapshot, code = frame.f_locals, frame.f_code
    yield dict(snapshot)
    is_copy = sys.version_info < (3, 13) and code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(snapshot) <= 3:  # the frame, this function, and the call
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
