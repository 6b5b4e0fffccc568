"""Building OpenCL C, and reaching its kernels and types."""

from __future__ import annotations

import os
import shlex
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simgpu.backend import contract
from simgpu.backend.loader import suggestion
from simgpu.clc import clean_source, decode_source
from simgpu.core.explicit.memory import Explicit
from simgpu.core.kernels.kernel import Kernel
from simgpu.errors import ArgumentError

Options = str | Sequence[str]
_SOURCE_SUFFIXES = (".cl", ".ocl", ".clh", ".c", ".h")


class _NoSuchKernel(ArgumentError, AttributeError):
    """Also an AttributeError, so that `hasattr` works on a program."""


class Program:
    """Built source. Its kernels are `program.NAME` and `program["NAME"]`."""

    def __init__(self, explicit: Explicit, built: contract.Program, name: str) -> None:
        self._explicit = explicit
        self._built = built
        self._name = name
        self._kernels: dict[str, Kernel] = {}
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Kernel:
        signatures = self._built.signatures
        if not isinstance(name, str) or name not in signatures:
            hint = (
                suggestion(str(name), signatures) if signatures else "it has no __kernel function"
            )
            raise _NoSuchKernel(f"{self._name} has no kernel {name!r}; {hint}")
        with self._lock:
            if name not in self._kernels:
                kernel = Kernel(self._explicit, self._built.kernel(name), signatures[name])
                self._kernels[name] = kernel
        return self._kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("__") or "_built" not in vars(self):
            raise AttributeError(name)
        kernel = vars(self)[name] = self[name]
        return kernel

    def __contains__(self, name: object) -> bool:
        return name in self._built.signatures

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._built.signatures})

    def __repr__(self) -> str:
        return f"<simgpu.Program {self._name}: {', '.join(self._built.signatures)}>"


def _words(options: Options) -> list[str]:
    if isinstance(options, str):
        lexer = shlex.shlex(options, posix=True)
        # A backslash belongs to a Windows path, and # to a macro's text.
        lexer.whitespace_split, lexer.commenters, lexer.escape, lexer.quotes = True, "", "", '"'
        try:
            words = list(lexer)
        except ValueError as error:
            raise ArgumentError(f"cannot read the options {options!r}: {error}") from None
    elif isinstance(options, list | tuple) and all(isinstance(word, str) for word in options):
        words = list(options)
    else:
        raise ArgumentError(f'options must be text such as "-D N=4", not {options!r}')
    joined = []
    rest = iter(words)
    for word in rest:
        word += next(rest, "") if word in ("-D", "-U", "-I") else ""
        if word in ("-D", "-U", "-I") or not (
            word.startswith(("-D", "-U", "-I", "-cl-")) or word in ("-w", "-Werror")
        ):
            raise ArgumentError(f"options takes -D NAME[=VALUE], -I FOLDER and -cl-*, not {word!r}")
        joined.append(word)
    return joined


def build_program(
    explicit: Explicit, source: str | os.PathLike[str], options: Options, name: str | None
) -> Program:
    explicit.runtime.commands.check_open()
    words = _words(options)
    if not isinstance(name, str | None):
        raise ArgumentError(f"name must be text, not {name!r}")
    if isinstance(source, os.PathLike):
        path = Path(source)
        try:
            text = decode_source(path.read_bytes())
        except OSError as error:
            raise ArgumentError(f"cannot read the kernel source {path}: {error.strerror}") from None
        words.append(f"-I{path.resolve().parent}")
        name = name or str(path)
    elif not isinstance(source, str):
        raise ArgumentError(f"source must be a str of code or a Path, not {type(source).__name__}")
    elif source.endswith(_SOURCE_SUFFIXES) and not set(source) & set("\n;{#"):
        raise ArgumentError(f"a str is taken as code; for a file, pass pathlib.Path({source!r})")
    else:
        text = clean_source(source)
    name = name or "<source>"
    return Program(explicit, explicit.runtime.backend.build(text, words, name), name)


def dtype_of(program: Program, type_name: str) -> np.dtype[Any]:
    """Return the NumPy dtype that has the layout of a type in a program's source."""
    if not isinstance(program, Program) or not isinstance(type_name, str):
        raise ArgumentError('dtype_of takes a program and a name, as in dtype_of(prg, "Particle")')
    dtype = program._built.dtype_of(type_name)
    if dtype is None:
        raise ArgumentError(f"{program._name} defines no type {type_name!r} that has a layout")
    return dtype
