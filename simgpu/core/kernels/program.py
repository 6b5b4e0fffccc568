"""Building OpenCL C, and reaching its kernels and types."""

from __future__ import annotations

import os
import shlex
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simgpu.backend import contract
from simgpu.clc import clean_source, decode_source
from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.handle import PublicHandle, record_of
from simgpu.core.kernels.kernel import Kernel
from simgpu.errors import ArgumentError, shown, suggestion

Options = str | Sequence[str]
_SOURCE_SUFFIXES = (".cl", ".ocl", ".clh", ".c", ".h")


class _NoSuchKernel(ArgumentError, AttributeError):
    """Also an AttributeError, so that `hasattr` works on a program."""


class Built(NamedTuple):
    level: ExplicitLevel
    program: contract.Program
    name: str

    def kernel(self, name: str) -> Kernel:
        return Kernel(self.level, self.program.kernel(name), self.program.signatures[name])


class Program(PublicHandle[Built]):
    """Built source. Its kernels are `program.NAME` and `program["NAME"]`."""

    def __init__(self, built: Built) -> None:
        self._record = built
        self._kernels: dict[str, Kernel] = {}
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Kernel:
        signatures = self._record.program.signatures
        if name not in self:
            hint = "it has no __kernel function"
            if signatures:
                hint = suggestion(name if isinstance(name, str) else "", signatures)
            raise _NoSuchKernel(f"{self._record.name} has no kernel {shown(name)}; {hint}")
        with self._lock:
            if name not in self._kernels:
                self._kernels[name] = self._record.kernel(name)
        return self._kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("__") or "_lock" not in vars(self):
            raise AttributeError(name)
        kernel = vars(self)[name] = self[name]
        return kernel

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._record.program.signatures

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._record.program.signatures})

    def __repr__(self) -> str:
        return f"<simgpu.Program {self._record.name}: {', '.join(self._record.program.signatures)}>"


def _words(options: Options) -> list[str]:
    if isinstance(options, str):
        lexer = shlex.shlex(options, posix=True)
        # A backslash belongs to a Windows path, and # to a macro's text.
        lexer.whitespace_split, lexer.commenters, lexer.escape, lexer.quotes = True, "", "", '"'
        try:
            words = list(lexer)
        except ValueError as error:
            raise ArgumentError(f"cannot read the options {shown(options)}: {error}") from None
    elif isinstance(options, list | tuple) and all(isinstance(word, str) for word in options):
        words = list(options)
    else:
        raise ArgumentError(f'options must be text such as "-D N=4", not {shown(options)}')
    joined = []
    rest = iter(words)
    for word in rest:
        word += next(rest, "") if word in ("-D", "-U", "-I") else ""
        if word in ("-D", "-U", "-I") or not (
            word.startswith(("-D", "-U", "-I", "-cl-")) or word in ("-w", "-Werror")
        ):
            raise ArgumentError(
                f"options takes -D NAME[=VALUE], -I FOLDER and -cl-*, not {shown(word)}"
            )
        joined.append(word)
    return joined


def build(
    level: ExplicitLevel, source: str | os.PathLike[str], options: Options, name: str | None
) -> Built:
    level.stream.check_open()
    words = _words(options)
    if not isinstance(name, str | None):
        raise ArgumentError(f"name must be text, not {shown(name)}")
    if isinstance(source, os.PathLike):
        path = Path(source)
        try:
            text = decode_source(path.read_bytes())
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise ArgumentError(f"cannot read the kernel source {path!s:.500}: {reason}") from None
        words.append(f"-I{path.resolve().parent}")
        name = name or str(path)
    elif not isinstance(source, str):
        raise ArgumentError(f"source must be a str of code or a Path, not {type(source).__name__}")
    elif source.endswith(_SOURCE_SUFFIXES) and not set(source) & set("\n;{#"):
        raise ArgumentError(
            f"a str is taken as code; for a file, pass pathlib.Path({shown(source)})"
        )
    else:
        text = clean_source(source)
    name = name or "<source>"
    return Built(level, level.stream.backend.build(text, words, name), name)


def dtype_of(program: Program, type_name: str) -> np.dtype[Any]:
    """Return the NumPy dtype that has the layout of a type in a program's source."""
    if not isinstance(program, Program) or not isinstance(type_name, str):
        raise ArgumentError('dtype_of takes a program and a name, as in dtype_of(prg, "Particle")')
    built = record_of(program)
    dtype = built.program.dtype_of(type_name)
    if dtype is None:
        raise ArgumentError(f"{built.name} defines no type {shown(type_name)} that has a layout")
    return dtype
