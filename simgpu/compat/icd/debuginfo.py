"""The source line of an address in a native module, as binutils read it from debug information."""

from __future__ import annotations

import bisect
import functools
import os
import re
import subprocess

from simgpu.errors import Site

_PLACE = re.compile(r"(.+):([1-9]\d*)( \(discriminator.*)?")
_ROW = re.compile(r"^(\S+) +\d+ +0x([0-9a-f]+)", re.MULTILINE)


def _output(*command: str) -> str:
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return os.fsdecode(result.stdout)


@functools.lru_cache(maxsize=16)
def _files(module: str) -> list[tuple[int, str]]:
    """Return each address at which the code of another file starts, with that file's name."""
    starts: list[tuple[int, str]] = []
    latest = 0
    for row in _ROW.finditer(_output("readelf", "--wide", "--debug-dump=decodedline", module)):
        name, address = os.path.basename(row[1]), int(row[2], 16)
        if not starts or name != starts[-1][1] or not 0 <= address - latest < 64:
            starts.append((address, name))
        latest = address
    return sorted(starts, key=lambda start: start[0])


def _corrected(module: str, offset: int, site: Site) -> Site | None:
    """With DWARF 5, `addr2line` 2.40 gives the lines of a unit's first header to its main file."""
    starts = _files(module)
    position = bisect.bisect_right(starts, offset, key=lambda start: start[0])
    if not position or (name := starts[position - 1][1]) == os.path.basename(site.filename):
        return site
    beside = os.path.join(os.path.dirname(site.filename), name)
    return Site(beside, site.lineno) if os.path.isfile(beside) else None


def lines(module: str, offset: int) -> list[tuple[str, Site | None]]:
    """Return the function and the line at an address, then those of each call inlined there."""
    options = ("--functions", "--inlines", "--demangle", "--exe", module)
    rows = _output("addr2line", *options, hex(offset)).splitlines()
    found: list[tuple[str, Site | None]] = []
    for function, place in zip(rows[::2], rows[1::2], strict=False):
        match = _PLACE.fullmatch(place)
        site = Site(os.path.normpath(match[1]), int(match[2])) if match else None
        if site is not None and not found:  # only the innermost comes from the table of lines
            site = _corrected(module, offset, site)
        found.append((function.strip("?"), site))
    return found
