"""Where the source of one program came from."""

from __future__ import annotations

import bisect
import contextlib
import functools
import hashlib
import itertools
import linecache
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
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
        self._search = _Search(self._text)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._saved_text()).hexdigest()[:12]

    def place(self, line: int) -> Site | None:
        return self._search.find(line)[0]

    def surroundings(self, line: int) -> list[str]:
        if self._search.find(line)[1]:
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


_Files = dict[str, literals.Strings]


class _Search:
    """Looks for the lines of a text that is being built. It reads each file only once."""

    def __init__(self, text: str) -> None:
        self._text, self._stack = text, frames.stack()
        self._found: dict[int, tuple[Site | None, bool]] = {}
        self._files: dict[str, _Files] = {}
        self._holders: dict[str, list[str]] = {}

    @functools.cached_property
    def _rows(self) -> list[str]:
        return self._text.split("\n")

    @functools.cached_property
    def _lines(self) -> list[literals.Line]:
        return literals.lines_of(self._text)

    def find(self, line: int) -> tuple[Site | None, bool]:
        """Return the place of a line, and whether it stands there as it was built."""
        if line not in self._found:
            index = bisect.bisect_left(self._lines, line, key=lambda each: each.lineno)
            is_blank = index == len(self._lines) or self._lines[index].lineno != line
            self._found[line] = (None, False) if is_blank else self._best(index)
        return self._found[line]

    def _best(self, index: int) -> tuple[Site | None, bool]:
        best, most = None, literals.most_agreement(self._lines, index)
        for files in self._candidates(index):
            for matches in (literals.Strings.verbatim, literals.Strings.matches):
                ranked = [
                    (match.agreement, self._nearness(site := Site(file, match.lineno)), site, match)
                    for file, strings in files.items()
                    for match in matches(strings, self._lines, index)
                ]
                best = max([*ranked, best] if best else ranked, key=lambda x: x[:2], default=None)
                if best and best[3].exact and best[0] >= most:
                    return best[2], True
        return (best[2], best[3].exact) if best else (None, False)

    def _nearness(self, site: Site) -> tuple[int, int]:
        """Of equal strings, the one in or just before a call on the stack is the likeliest."""
        gaps = [each.lineno - site.lineno for each in self._stack if each.filename == site.filename]
        return max(((int(gap >= -len(self._rows)), -abs(gap)) for gap in gaps), default=(-1, 0))

    def _candidates(self, index: int) -> Iterator[_Files]:
        """Yield the files to search, the likeliest first."""
        yield self._on_the_stack
        yield self._in_cells
        yield self._read(self._modules_near(index))
        yield self._in_kernel_files

    def _read(self, names: Iterable[str]) -> _Files:
        files: _Files = {}
        for name in names:
            if name not in self._files:
                self._files[name] = _strings_of(name)
            files |= self._files[name]
        return files

    @functools.cached_property
    def _on_the_stack(self) -> _Files:
        return self._read(each.filename for site in self._stack for each in (site, *site.callers()))

    @functools.cached_property
    def _in_cells(self) -> _Files:
        """Of equal cells of a notebook the first counts, so the newest comes first."""
        return self._read(file for file in reversed(list(linecache.cache)) if Site(file, 1).cell)

    def _modules_near(self, index: int) -> list[str]:
        """Return the modules that have a string with a piece of the text around a line."""
        near = self._lines[max(0, index - 4) : index + 5]
        pieces = [x for line in near if len(x := self._rows[line.lineno - 1].strip()) > 16]
        for piece in pieces:
            if piece not in self._holders:
                self._holders[piece] = [file for file, text in self._modules if piece in text]
        return [file for piece in pieces for file in self._holders[piece]]

    @functools.cached_property
    def _modules(self) -> list[tuple[str, str]]:
        """The file of each module, with its strings, in a class or outside."""
        found = []
        for module in list(sys.modules.values()):
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if isinstance(file, str) and not frames.is_bystander(file):
                found.append((file, _joined(tuple(_texts(module)))))
        return found

    @functools.cached_property
    def _in_kernel_files(self) -> _Files:
        """The kernel files that lie beside the callers, or one folder down."""
        folders = dict.fromkeys(Path(site.filename).absolute().parent for site in self._stack[:4])
        paths = (
            path
            for folder, depth in itertools.product(folders, ("*", "*/*"))
            for path in sorted(itertools.islice(folder.glob(f"{depth}.*cl*"), _MAX_FILES))
            if path.suffix in _KERNEL_FILES and path.parent != config.cache_folder() / "sources"
        )
        files = {}
        with contextlib.suppress(OSError, RuntimeError):
            for path in itertools.islice(paths, _MAX_FILES):
                if os.path.isfile(path) and path.stat().st_size < _MAX_BYTES:
                    files[str(path)] = literals.in_kernel_file(decode_source(path.read_bytes()))
        return files


def _strings_of(file: str) -> _Files:
    # A library's generated glue may be in `linecache`, but a user cannot open it.
    if not frames.can_be_opened(file):
        return {}
    read = literals.in_c if file.endswith(_C_FILES) else literals.in_python
    return {file: read("".join(linecache.getlines(file)))}


@functools.lru_cache(maxsize=4096)
def _joined(texts: tuple[str, ...]) -> str:
    """The searches of all builds share the result."""
    return "\n".join(texts)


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
