"""How large a program may be, in one table for the front end and the engine.

Each limit lies well above what real programs bring. Past one, the program is refused, so that no
source hangs a build.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SOURCE_CHARACTERS = 64 << 20
"""With every included file, each time that it is read. A guarded header is read once."""
SOURCE_TOKENS = 5_000_000
MACRO_TOKENS = 2_000_000
"""All the tokens that macros take and give, those of intermediate steps included."""
MACRO_TOKENS_PER_TOKEN = 50
"""Each token of the source allows this many more, so only a short runaway is cut short."""
INCLUDE_DEPTH = 200
INCLUDES = 100_000
NESTING = 256
"""Of brackets, statements, declarators, macro arguments and calls."""
TYPE_NESTING = 32
TYPE_PARTS = 65_536
"""The members of a type, with all those of its members. An array counts its element once."""
OBJECT_BYTES = 64 << 20
"""Of one variable, and of all initialisers together."""
TYPE_BYTES = (1 << 31) - 1
LABELS = 256
"""The targets of `goto` in one function."""
BACKWARD_JUMPS = 64
"""Those whose spans overlap."""

INLINED_STATEMENTS = 100_000
"""What inlining adds to a kernel whose calls cannot stay calls, as those with sub-groups."""
CERTAIN_STATEMENTS = 1 << 32
"""What a work-item runs through, calls included, before any branch or loop could save it."""
CHECK_SITES = 1 << 20
"""The places with a check in the compiled parts of a kernel. A taint has room for no more."""
MEMORY_OBJECTS = 1 << 18
"""The arrays and structs in the compiled parts of a kernel."""
GROUP_SIZE = 1 << 16
"""The work-items of one work-group. The stamp of an access has room for no more."""
GROUP_BYTES = 1 << 30
"""The private and local memory of one work-group."""

_FRAMES_PER_LEVEL = 24
_stack_lock = threading.RLock()


@contextmanager
def deep_stack() -> Iterator[None]:
    """Make room for source nested up to the limit, however deep the caller already is.

    The collector of cycles rests meanwhile. A compiler makes millions of objects that all stay
    alive, and looking through them again and again would take a third of its time.
    """
    with _stack_lock:
        before, collecting = sys.getrecursionlimit(), gc.isenabled()
        try:
            sys.setrecursionlimit(before + NESTING * _FRAMES_PER_LEVEL)
            gc.disable()
            yield
        finally:
            sys.setrecursionlimit(before)
            if collecting:
                gc.enable()
