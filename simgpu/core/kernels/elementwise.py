"""Kernels that run one statement for each element."""

from __future__ import annotations

import functools
import re
from typing import Any

from simgpu.core.buffer import Buffer
from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.explicit.memory import Memory
from simgpu.core.explicit.queue import Queue
from simgpu.core.kernels.arguments import Promise
from simgpu.core.kernels.binding import declaration
from simgpu.core.kernels.kernel import Kernel
from simgpu.core.kernels.program import Built, build
from simgpu.core.stream.events import After, Event
from simgpu.errors import ArgumentError, shown

_GROUP = 256
_INT_MAX = 2**31 - 1
_ADDRESS_SPACE = re.compile(r"\b(__)?(global|constant|local)\b")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)

# The operation has its own lines, numbered from 1, so that messages show the user's text alone.
_TEMPLATE = """\
{preamble}
#line 1 "arguments"
__kernel void elementwise({parameters}, const ulong simgpu_count) {{
if (get_global_id(0) < simgpu_count) {{ const {index} i = get_global_id(0);
#line 1 "operation"
{operation}
;}}}}
"""


class Elementwise:
    """A kernel that is sized by its first buffer, with `i` as the index."""

    def __init__(self, level: ExplicitLevel, arguments: str, operation: str, preamble: str) -> None:
        if not all(isinstance(text, str) for text in (arguments, operation, preamble)):
            raise ArgumentError('elementwise takes text, as in ("float *a", "a[i] *= 2")')
        declared = [text.strip() for text in _COMMENT.sub(" ", arguments).split(",")]
        if not any("*" in text for text in declared):
            raise ArgumentError(
                f"elementwise needs a pointer to size it, but has {shown(arguments)}"
            )
        parameters = ", ".join(
            f"__global {text}" if "*" in text and not _ADDRESS_SPACE.search(text) else text
            for text in declared
        )
        self._level = level
        self._source = functools.partial(
            _TEMPLATE.format, preamble=preamble, parameters=parameters, operation=operation
        )
        built = self._build("int")
        self._kernel = built.kernel("elementwise")
        self._params = built.program.signatures["elementwise"].params[:-1]
        if any(param.name == "i" for param in self._params):
            raise ArgumentError("`i` is an elementwise kernel's index; rename that argument")
        self._first = next(n for n, text in enumerate(declared) if "*" in text)
        self._pointee = self._params[self._first].dtype

    def _build(self, index: str) -> Built:
        return build(self._level, self._source(index=index), (), "<elementwise>")

    @functools.cached_property
    def _wide_kernel(self) -> Kernel:
        return self._build("long").kernel("elementwise")

    def __repr__(self) -> str:
        return f"<simgpu elementwise kernel ({', '.join(map(declaration, self._params))})>"

    def __call__(self, *args: Any, queue: Queue | None = None, after: After = ()) -> Event:
        if len(args) != len(self._params):
            raise ArgumentError(
                f"this elementwise kernel takes {len(self._params)} arguments, but got {len(args)}:"
                f" ({', '.join(map(declaration, self._params))})"
            )
        first = args[self._first]
        if type(first) is Promise:
            first = first.target
        count = 0  # with anything but memory there, the launch says what is wrong
        if isinstance(first, Buffer | Memory):
            element = self._pointee if self._pointee is not None else getattr(first, "dtype", None)
            count = first.nbytes // (1 if element is None else element.itemsize)
        elif first is None:
            raise ArgumentError(
                "the first buffer sizes an elementwise kernel, so it cannot be None"
            )
        kernel = self._kernel if count <= _INT_MAX else self._wide_kernel
        # A round size lets the driver choose large groups.
        size = -(-count // _GROUP) * _GROUP
        return kernel(*args, count, global_size=size, queue=queue, after=after)
