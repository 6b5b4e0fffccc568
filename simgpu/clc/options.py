"""Build options, and the dialect that they and the device select."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from simgpu.clc import dialect
from simgpu.clc.dialect import C_2, FP64, STANDARDS, MissingFeature, Target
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
        "-cl-no-subgroup-ifp",
        "-cl-opt-disable",
        "-cl-single-precision-constant",
        "-cl-strict-aliasing",
        "-cl-uniform-work-group-size",
        "-cl-unsafe-math-optimizations",
        "-g",
        "-w",
        "-Werror",
    }
)
_UNSUPPORTED = ("-cl-std=CLC++", "-cl-nv-", "-cl-intel-")


@dataclass(slots=True)
class Options:
    fp64: bool = True
    target: Target = field(default_factory=Target)
    version: int = dialect.DEFAULT_VERSION
    """Of OpenCL C, as `__OPENCL_C_VERSION__` has it."""
    flags: set[str] = field(default_factory=set)
    directives: list[str] = field(default_factory=list)
    """What `-D` and `-U` stand for."""
    include_dirs: list[str] = field(default_factory=list)
    packing: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0)])
    """From each of these tokens on, `#pragma pack` sets this alignment, or none for 0."""
    debug: bool = False
    """The IR is to say where statements start and which conditions the source wrote."""

    @property
    def features(self) -> frozenset[str]:
        found = dialect.features_of(self.target, self.version)
        return found if self.fp64 else found - {FP64}

    @property
    def finite_math(self) -> bool:
        return not self.flags.isdisjoint({"-cl-finite-math-only", "-cl-fast-relaxed-math"})

    def require(self, feature: str, what: str, pos: Position) -> None:
        if feature not in self.features:
            raise self.lacking(feature, what, pos)

    def lacking(self, feature: str, what: str, pos: Position, instead: str = "") -> Exception:
        """Return the error for `what`, which needs a feature that this build lacks."""
        advice = dialect.how_to_get(feature, self.target, self.version)
        error = pos.error(f"{what} needs {advice}" + f"; or {instead}" * bool(instead))
        return MissingFeature(str(error), pos.line)

    def warn(self, pos: Position, message: str) -> None:
        """Note what a driver only warns of: it fails the build under `-Werror`."""
        if "-Werror" in self.flags and "-w" not in self.flags:
            raise pos.error(f"{message} [-Werror]")


def parse_options(words: Sequence[str], target: Target) -> Options:
    options = Options(FP64 in target.features, target)
    rest = iter(words)
    for word in rest:
        if word in _FLAGS:
            options.flags.add(word)
        elif word in STANDARDS:
            options.version = STANDARDS[word]
            if options.version >= 200 and target.opencl == "1.2":
                advice = dialect.how_to_get(C_2, target, options.version)
                raise MissingFeature(f"the build option {word} needs {advice}")
        elif word.startswith(("-D", "-U", "-I")):
            value = word[2:] or next(rest, "")
            if not value:
                raise BuildError(f"the build option {word} needs a value after it")
            _add_value(options, word[1], value)
        elif word.startswith(_UNSUPPORTED):
            raise UnsupportedError(
                f"the build option {word} is not supported: the simulator runs plain OpenCL C"
            )
        elif word:
            raise BuildError(
                f"unknown build option {word!r}; use -D, -I, -w, -Werror or a -cl-* option "
                "of OpenCL 3.0"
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
