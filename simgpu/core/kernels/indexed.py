"""What elementwise kernels and reductions share: their arguments, and the range of `i`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from simgpu.core.buffer import Buffer
from simgpu.core.explicit.memory import Memory
from simgpu.core.kernels.arguments import Promise
from simgpu.core.kernels.binding import declaration
from simgpu.core.kernels.kernel import Kernel
from simgpu.core.kernels.program import Built
from simgpu.errors import ArgumentError, shown

_MAX_NARROW = 2**31 - 1
_ADDRESS_SPACE = re.compile(r"\b(__)?(global|constant|local)\b")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class IndexedKernel:
    """A generated kernel whose index `i` runs over the elements of its first buffer.

    `build(parameters, index)` builds a source with the kernel `name`, given the user's parameters
    and the C type of `i`. The names of the parameters that it adds start with `simgpu_`.
    """

    def __init__(self, name: str, arguments: str, build: Callable[[str, str], Built]) -> None:
        declared = [text.strip() for text in _COMMENT.sub(" ", arguments).split(",")]
        if not any("*" in text for text in declared):
            raise ArgumentError(f"{name} needs a pointer to size it, but has {shown(arguments)}")
        parameters = ", ".join(
            f"__global {text}" if "*" in text and not _ADDRESS_SPACE.search(text) else text
            for text in declared
        )
        self._name = name
        self._build = functools.partial(build, parameters)
        self.built = self._build("int")
        self._narrow = self.built.kernel(name)
        self._params = self.built.program.signatures[name].params[: len(declared)]
        if any(param.name == "i" for param in self._params):
            raise ArgumentError(f"`i` is the index of the {name} kernel; rename that argument")
        self._first = next(n for n, text in enumerate(declared) if "*" in text)
        self._pointee = self._params[self._first].dtype

    @functools.cached_property
    def _wide(self) -> Kernel:
        return self._build("long").kernel(self._name)

    def __str__(self) -> str:
        return f"({', '.join(map(declaration, self._params))})"

    def count(self, args: tuple[Any, ...]) -> int:
        """Return how many values `i` takes for these arguments."""
        if len(args) != len(self._params):
            raise ArgumentError(
                f"this {self._name} kernel takes {len(self._params)} arguments,"
                f" but got {len(args)}: {self}"
            )
        first = args[self._first]
        if type(first) is Promise:
            first = first.target
        if isinstance(first, Buffer | Memory):
            element = self._pointee if self._pointee is not None else getattr(first, "dtype", None)
            return first.nbytes // (1 if element is None else element.itemsize)
        if first is None:
            raise ArgumentError(
                f"the first buffer sizes the {self._name} kernel, so it cannot be None"
            )
        return 0  # with anything but memory there, the launch says what is wrong

    def reaching(self, largest: int) -> Kernel:
        """Return the kernel whose `i` can hold `largest`."""
        return self._narrow if largest <= _MAX_NARROW else self._wide
