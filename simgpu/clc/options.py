"""Build options, and the dialect that they and the device select."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from simgpu.clc.source import Position
from simgpu.errors import BuildError, UnsupportedError

_FLAGS = frozenset(
    {
        "-cl-denorms-are-zero",
        "-cl-fast-relaxed-math",
        "-cl-finite-math-only",
        "-cl-fp32-correctly-rounded-divide-sqrt",
        "-cl-kernel-arg-info",
        "-cl-mad-enable",
        "-cl-no-signed-zeros",
        "-cl-opt-disable",
        "-cl-single-precision-constant",
        "-cl-std=CL1.1",
        "-cl-std=CL1.2",
        "-cl-strict-aliasing",
        "-cl-unsafe-math-optimizations",
        "-w",
        "-Werror",
    }
)
_UNSUPPORTED = ("-cl-std=CL2.", "-cl-std=CL3.", "-cl-std=CLC++", "-cl-nv-", "-cl-intel-")


@dataclass(slots=True)
class Options:
    fp64: bool = True
    flags: set[str] = field(default_factory=set)
    directives: list[str] = field(default_factory=list)
    """What `-D` and `-U` stand for."""
    include_dirs: list[str] = field(default_factory=list)
    extensions: set[str] = field(default_factory=set)
    """Those that a pragma of the source asks for."""
    debug: bool = False
    """The IR is to say where statements start and which conditions the source wrote."""

    @property
    def finite_math(self) -> bool:
        return not self.flags.isdisjoint({"-cl-finite-math-only", "-cl-fast-relaxed-math"})

    def warn(self, pos: Position, message: str) -> None:
        """Note what a driver only warns of: it fails the build under `-Werror`."""
        if "-Werror" in self.flags and "-w" not in self.flags:
            raise pos.error(f"{message} [-Werror]")


def parse_options(words: Sequence[str], fp64: bool) -> Options:
    options = Options(fp64)
    rest = iter(words)
    for word in rest:
        if word in _FLAGS:
            options.flags.add(word)
        elif word.startswith(("-D", "-U", "-I")):
            value = word[2:] or next(rest, "")
            if not value:
                raise BuildError(f"the build option {word} needs a value after it")
            _add_value(options, word[1], value)
        elif word.startswith(_UNSUPPORTED):
            raise UnsupportedError(
                f"the build option {word} is not supported: the simulator runs plain OpenCL C 1.2"
            )
        elif word:
            raise BuildError(
                f"unknown build option {word!r}; use -D, -I, -w, -Werror or a -cl-* option "
                "of OpenCL 1.2"
            )
    return options


def _add_value(options: Options, letter: str, value: str) -> None:
    if letter == "I":
        options.include_dirs.append(value.strip('"'))
        return
    name, equals, body = " ".join(value.splitlines()).partition("=")
    if letter == "U":
        options.directives.append(f"#undef {name}")
    else:
        options.directives.append(f"#define {name} {body if equals else 1}")
