"""Source with its options: how it is built, joined with other source, and kept as a binary."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from simgpu.backend.contract import Backend, Program
from simgpu.driver.errors import Refusal
from simgpu.errors import BuildError

LINK_OPTIONS = frozenset(
    {
        "-create-library",
        "-enable-link-options",
        "-cl-denorms-are-zero",
        "-cl-no-signed-zeros",
        "-cl-no-signed-zeroes",
        "-cl-unsafe-math-optimizations",
        "-cl-finite-math-only",
        "-cl-fast-relaxed-math",
        "-cl-no-subgroup-ifp",
    }
)
_MAGIC = b"simgpu program 1\n"
_WORD = re.compile(r'(?:"[^"]*"|[^\s"])+')
_DEFINE = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)


class Unit(NamedTuple):
    """A translation unit."""

    source: str
    options: str = ""
    headers: Sequence[tuple[str, str]] = ()
    """The name and text of each header that is not a file."""

    def words(self) -> list[str]:
        """Return the options, with the value of each -D, -U and -I joined to it."""
        rest = (word.replace('"', "") for word in _WORD.findall(self.options))
        return [word + next(rest, "") if word in ("-D", "-U", "-I") else word for word in rest]


def _joined(units: Sequence[Unit]) -> tuple[str, list[str]]:
    """Return one source for several, in which each keeps its own macros and line numbers."""
    lines, words = [], []
    for number, unit in enumerate(units, 1):
        macros = _DEFINE.findall(unit.source)
        for word in unit.words():
            if word.startswith("-D"):
                name, equals, body = word[2:].partition("=")
                lines.append(f"#define {name} {body if equals else 1}")
                macros.append(name.partition("(")[0])
            else:
                words.append(word)
        lines += [f'#line 1 "<source {number}>"', unit.source]
        lines += [f"#undef {name}" for name in macros]
    return "\n".join(lines), words


def build(backend: Backend, units: Sequence[Unit]) -> Program:
    source, words = (units[0].source, units[0].words()) if len(units) == 1 else _joined(units)
    headers = [header for unit in units for header in unit.headers]
    if not headers:
        return backend.build(source, words, "<source>")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in reversed(headers):  # the first of a name counts
            path = Path(folder, name).resolve()
            if Path(folder).resolve() not in path.parents:
                raise BuildError(f"the name of a header must be a path without '..', not {name!r}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return backend.build(source, [f"-I{folder}", *words], "<source>")


def to_binary(units: Sequence[Unit]) -> bytes:
    return _MAGIC + json.dumps(units).encode()


def from_binary(binary: bytes) -> list[Unit]:
    try:
        if binary.startswith(_MAGIC):
            return [Unit(*fields) for fields in json.loads(binary[len(_MAGIC) :])]
    except (ValueError, TypeError):
        pass
    raise Refusal("INVALID_BINARY", "the simulator runs only its own binaries; build from source")
