"""Hands source to a driver so that it reads what the simulator reads.

Drivers take only clean UTF-8 in an included file, and each has its own idea of quoting in
options, so neither a folder nor a macro with a space in it can be passed as an option.
"""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from simgpu.clc import decode_source

_INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)["<]([^">\n]+)[">]', re.MULTILINE)
_ANY_INCLUDE = re.compile(r"#[\s\\]*(?:/\*|inc)|__has_include")
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")
_NEEDS_QUOTING = re.compile(r"""[\s"']""")
_NO_ASSERTIONS = "#ifndef SIMGPU_ASSERT\n#define SIMGPU_ASSERT(condition) ((void)0)\n#endif\n"


class DriverSource(NamedTuple):
    text: str
    options: list[str]
    originals: dict[str, str]
    """The user's file for each clean copy, which is the name that a build log has."""


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            if (folder / name).is_file():
                return (folder / name).resolve()
    return None


class _Includes:
    """Every file that the source may include, whatever its conditionals decide."""

    def __init__(self, source: str, options: Sequence[str]) -> None:
        folders = [Path(word[2:]) for word in options if word.startswith("-I")]
        self.folders = [*folders, Path()]
        self.texts: dict[Path, str] = {}
        self.clean = not any(_NEEDS_QUOTING.search(str(folder)) for folder in folders)
        unread: list[tuple[str, Path | None]] = [(source, None)]
        while unread:
            text, origin = unread.pop()
            for match in _INCLUDE.finditer(text):
                path = self._resolve(match[2], origin)
                if path is not None and path not in self.texts:
                    with contextlib.suppress(OSError):
                        data = path.read_bytes()
                        self.texts[path] = decode_source(data)
                        self.clean = self.clean and self.texts[path].encode() == data
                        unread.append((self.texts[path], path))

    def _resolve(self, name: str, origin: Path | None) -> Path | None:
        return _find(name, [origin.parent, *self.folders] if origin else self.folders)

    def redirected(self, text: str, origin: Path | None, copies: dict[Path, Path]) -> str:
        def redirect(match: re.Match[str]) -> str:
            path = self._resolve(match[2], origin)
            return f'{match[1]}"{copies[path].as_posix()}"' if path in copies else match[0]

        return _INCLUDE.sub(redirect, text)


def included_texts(source: str, options: Sequence[str]) -> dict[Path, str] | None:
    """Return every file that the source may include, or None if only a driver can tell."""
    texts = _Includes(source, options).texts
    plain = all(
        len(_ANY_INCLUDE.findall(text)) == len(_INCLUDE.findall(text))
        for text in (source, *texts.values())
    )
    return texts if plain else None


@contextlib.contextmanager
def driver_source(source: str, options: Sequence[str]) -> Iterator[DriverSource]:
    """Yield what to build. Clean copies of included files last as long as the block."""
    words, defines = [], ""
    for word in options:
        if word.startswith("-U"):  # no driver has to know this option
            defines += f"#undef {word[2:]}\n"
        elif not _NEEDS_QUOTING.search(word):
            words.append(word)
        elif word.startswith("-D"):
            name, equals, value = word[2:].partition("=")
            # Spliced lines keep the whole value in the macro, as it is in an option.
            body = " \\\n".join(value.splitlines()) if equals else "1"
            defines += f"#define {name} {body}\n"
    includes = _Includes(source, options)
    if any("SIMGPU_ASSERT" in each for each in (source, *options, *includes.texts.values())):
        defines = _NO_ASSERTIONS + defines
    # A driver takes the text as a C string in UTF-8, and some refuse an empty one.
    text = (defines and f"{defines}#line 1\n") + _UNSENDABLE.sub(" ", source) + "\n"
    if includes.texts:
        words.append("-I.")
    if includes.clean or not includes.texts:
        yield DriverSource(text, words, {})
        return
    with tempfile.TemporaryDirectory(prefix="simgpu") as folder:
        copies = {path: Path(folder, f"{index}.h") for index, path in enumerate(includes.texts)}
        for path, copy in copies.items():
            copy.write_bytes(includes.redirected(includes.texts[path], path, copies).encode())
        originals = {copy.as_posix(): str(path) for path, copy in copies.items()}
        yield DriverSource(includes.redirected(text, None, copies), words, originals)
