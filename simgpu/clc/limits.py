"""How large a program may be. Past a limit it is refused, so that no source hangs a build."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SOURCE_CHARACTERS = 8 << 20
"""With every included file, each time that it is included."""
SOURCE_TOKENS = 1_000_000
MACRO_TOKENS = 2_000_000
"""All the tokens that macros take and give, those of intermediate steps included."""
INCLUDE_DEPTH = 64
INCLUDES = 10_000
NESTING = 256
"""Of brackets, statements, declarators, macro arguments and calls."""
TYPE_NESTING = 32
TYPE_PARTS = 4096
"""The members of a type, with all those of its members. An array counts its element once."""
OBJECT_BYTES = 64 << 20
"""Of one variable, and of all initialisers together."""
TYPE_BYTES = (1 << 31) - 1
LABELS = 256
"""The targets of `goto` in one function."""

_FRAMES_PER_LEVEL = 24
_stack_lock = threading.RLock()


@contextmanager
def deep_stack() -> Iterator[None]:
    """Make room for source nested up to the limit, however deep the caller already is."""
    with _stack_lock:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(before + NESTING * _FRAMES_PER_LEVEL)
        try:
            yield
        finally:
            sys.setrecursionlimit(before)
