"""Where the source of one program came from."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import linecache
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from simgpu import config
from simgpu.clc.source import clean_source, decode_source, printable
from simgpu.errors import Site
from simgpu.sim.places import frames, literals

_KERNEL_FILES = (".cl", ".clh", ".ocl", ".opencl")
_C_FILES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_MAX_FILES = 200
_MAX_BYTES = 1 << 20
_AROUND = 3


class Origin:
    """The front end's `Provenance`. It is made during the build, and searches when asked."""

    def __init__(self, text: str, options: Sequence[str]) -> None:
        self._text = clean_source(text)
        self._options = tuple(options)
        self.built_again()

    def built_again(self) -> None:
        """Note who builds the text now. If it stands in several places, that decides among them."""
        self._stack = frames.stack()
        self._found: dict[int, tuple[Site | None, bool]] = {}

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._saved_text()).hexdigest()[:12]

    def place(self, line: int) -> Site | None:
        return self._find(line)[0]

    def surroundings(self, line: int) -> list[str]:
        if self._find(line)[1]:
            return []
        rows = self._text.split("\n")
        numbers = range(max(1, line - _AROUND), min(len(rows), line + _AROUND) + 1)
        shown = [f"{'>' * (n == line):>2}{n:>6}  {printable(rows[n - 1][:120])}" for n in numbers]
        saved = f", saved with its build options as {self._saved}" if self._saved else ""
        return [f"the source as it was built{saved}:", *shown]

    def _saved_text(self) -> bytes:
        # The options come last, so that the lines keep their numbers.
        options = printable(shlex.join(self._options)).replace("*/", "*\\/") or "none"
        return f"{self._text}\n\n/* build options: {options} */\n".encode(errors="replace")

    @functools.cached_property
    def _saved(self) -> Path | None:
        try:
            path = config.cache_folder() / "sources" / f"{self.digest}.cl"
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists() or path.read_bytes() != self._saved_text():
                path.write_bytes(self._saved_text())
        except (OSError, RuntimeError):
            return None
        return path

    # Searching

    @functools.cached_property
    def _lines(self) -> list[literals.Line]:
        return literals.lines_of(self._text)

    def _find(self, line: int) -> tuple[Site | None, bool]:
        """Return the place of a line, and whether it stands there as it was built."""
        if line not in self._found:
            index = next((n for n, each in enumerate(self._lines) if each.lineno == line), None)
            self._found[line] = (None, False) if index is None else self._search(index)
        return self._found[line]

    def _search(self, index: int) -> tuple[Site | None, bool]:
        best = None
        searches = (self._on_the_stack(), _in_cells(), self._in_modules(index), self._in_files())
        for candidates in searches:
            ranked = [
                (match.agreement, self._nearness(site := Site(file, match.lineno)), site, match)
                for file, literal in candidates
                for match in literals.matches(literal, self._lines, index)
            ]
            best = max([*ranked, best] if best else ranked, key=lambda each: each[:2], default=None)
            if best and best[3].exact and best[0] >= self._most_agreement(index):
                break
        return (best[2], best[3].exact) if best else (None, False)

    def _most_agreement(self, index: int) -> int:
        return max(literals.matches(self._lines, self._lines, index), default=(0,))[0]

    def _nearness(self, site: Site) -> tuple[int, int]:
        """Of equal strings, the one in or just before a call on the stack is the likeliest."""
        gaps = [each.lineno - site.lineno for each in self._stack if each.filename == site.filename]
        length = len(self._text.split("\n"))
        return max(((int(gap >= -length), -abs(gap)) for gap in gaps), default=(-1, 0))

    def _on_the_stack(self) -> Iterator[tuple[str, literals.Literal]]:
        sites = (each for site in self._stack for each in (site, *site.callers()))
        for file in dict.fromkeys(site.filename for site in sites):
            yield from _strings_of(file)

    def _in_modules(self, index: int) -> Iterator[tuple[str, literals.Literal]]:
        """Search the modules that have a string with a piece of the text, in a class or outside."""
        rows = self._text.split("\n")
        near = (
            rows[line.lineno - 1].strip() for line in self._lines[max(0, index - 4) : index + 5]
        )
        pieces = [piece for piece in near if len(piece) > 16]
        for module in list(sys.modules.values()):
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if isinstance(file, str) and not frames.is_bystander(file):
                texts = (text for text in _texts(module) if len(text) > 16)
                if any(piece in text for text in texts for piece in pieces):
                    yield from _strings_of(file)

    def _in_files(self) -> Iterator[tuple[str, literals.Literal]]:
        """Search the kernel files that lie beside the callers, or one folder down."""
        folders = dict.fromkeys(Path(site.filename).absolute().parent for site in self._stack[:4])
        paths = (
            path
            for folder, depth in itertools.product(folders, ("*", "*/*"))
            for path in sorted(itertools.islice(folder.glob(f"{depth}.*cl*"), _MAX_FILES))
            if path.suffix in _KERNEL_FILES and path.parent != config.cache_folder() / "sources"
        )
        with contextlib.suppress(OSError, RuntimeError):
            for path in itertools.islice(paths, _MAX_FILES):
                if os.path.isfile(path) and path.stat().st_size < _MAX_BYTES:
                    yield str(path), literals.lines_of(decode_source(path.read_bytes()))


def _in_cells() -> Iterator[tuple[str, literals.Literal]]:
    """Search the cells of a notebook. Of equal ones the first counts, so the newest comes first."""
    for file in reversed(list(linecache.cache)):
        if Site(file, 1).cell:
            yield from _strings_of(file)


def _strings_of(file: str) -> Iterator[tuple[str, literals.Literal]]:
    # A library's generated glue may be in `linecache`, but a user cannot open it.
    if frames.can_be_opened(file):
        text = "".join(linecache.getlines(file))
        read = literals.literals_in_c if file.endswith(_C_FILES) else literals.literals_in
        yield from ((file, literal) for literal in read(text))


def _texts(module: ModuleType) -> Iterator[str]:
    """Yield the strings of a module's globals, and of its own classes and functions."""
    pending = list(vars(module).values())
    for value in pending[:]:
        if issubclass(type(value), type) and vars(value).get("__module__") == module.__name__:
            pending += vars(value).values()
    for value in pending:
        if type(value) is str:
            yield value
        elif type(value) is type(_texts) and value.__module__ == module.__name__:
            yield from (each for each in value.__code__.co_consts if type(each) is str)
