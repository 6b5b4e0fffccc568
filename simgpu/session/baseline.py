"""The baseline: a checked-in list of the findings that a project has, and means to fix one day.

An entry has no line number and no path of a kernel, so that it outlives edits. docs/testing.md has
the format.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Hashable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from simgpu.errors import Finding, line_text, shown
from simgpu.session.ledger import Ledger, Sighting
from simgpu.textfiles import Rule, TextFile

VERSION = 1
_MERGE_MARKER = re.compile(r"^(<{7}|={7}|>{7}|\|{7})( |$)", re.MULTILINE)
_SEED = re.compile(r" @seed=\S+$")
_STRING: Rule = (lambda v: type(v) is str, "text in quotes")
_ENTRY_KEYS: dict[str, Rule] = {
    "kind": _STRING,
    "kernel": (lambda v: v is None or type(v) is str, "a kernel's name, or null"),
    "source": _STRING,
    "count": (lambda v: type(v) is int and v > 0, "a whole number above 0"),
    "seen_in": (lambda v: type(v) is list and all(type(s) is str for s in v), "a list of tests"),
    "reason": _STRING,
}


class Signature(NamedTuple):
    """What an entry is matched by."""

    kind: str
    kernel: str
    """It is empty for a finding that involves no kernel."""
    source: str

    @classmethod
    def of(cls, finding: Finding) -> Signature:
        return cls(finding.kind, finding.kernel or "", line_text(finding))

    def __str__(self) -> str:
        return f"{self.kind}{f' in `{self.kernel}`' * bool(self.kernel)}: {self.source:.120}"


class Entry(NamedTuple):
    count: int  # type: ignore[assignment]
    """How many different lines with this text have the finding."""
    seen_in: tuple[str, ...] = ()
    """A witness for each of those lines. Only they can show that the entry is fixed."""
    reason: str = ""


def _line_of(finding: Finding) -> tuple[str, Hashable]:
    """Return which line a finding is on, and among which lines that one is counted.

    A code generator puts the same line at many places in its many sources. So generated lines are
    counted within one source, and all others over the whole run.
    """
    if finding.line is None:
        return "", finding.site
    return ("", finding.place) if finding.place else (finding.program, finding.line)


def entries_for(sightings: Iterable[Sighting]) -> dict[Signature, Entry]:
    """Return the entries that cover exactly these findings, in whichever order they came."""
    lines: dict[Signature, dict[str, dict[Hashable, set[str]]]] = {}
    for sighting in sightings:
        scope, line = _line_of(sighting.finding)
        scopes = lines.setdefault(Signature.of(sighting.finding), {})
        scopes.setdefault(scope, {}).setdefault(line, set()).update(sighting.witnesses)
    entries = {}
    for signature, scopes in lines.items():
        candidates = (
            Entry(len(of), tuple(sorted({min(ws, key=_plainest) for ws in of.values() if ws})))
            for of in scopes.values()
        )
        entries[signature] = min(candidates, key=lambda e: (-e.count, [*map(_plainest, e.seen_in)]))
    return entries


def _plainest(witness: str) -> tuple[int, str]:
    """Prefer a witness that needs no particular seed or other setting."""
    return witness.count(" @"), witness


class Baseline:
    def __init__(self, path: Path) -> None:
        """Read the file, if there is one. One that cannot be understood whole is refused."""
        self.path = path
        self._file = TextFile("baseline", path)
        self.exists = os.path.lexists(path)
        self.entries = self._read() if self.exists else {}
        self._claimed: dict[tuple[Signature, str], set[Hashable]] = {}

    def _read(self) -> dict[Signature, Entry]:
        file, text = self._file, self._file.text()
        if marker := _MERGE_MARKER.search(text):
            file.refuse(
                f"has merge markers, from line {text.count(chr(10), 0, marker.start()) + 1} on;"
                " keep the entries of both sides, and take the markers out"
            )
        if not text.strip():
            return {}
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            file.refuse(f"is not valid JSON: {error}; mend it, or delete it to start anew")
        version = document.get("version") if isinstance(document, dict) else None
        if type(version) is int and version > VERSION:
            file.refuse(f"has version {version}, but this simgpu reads {VERSION}; upgrade simgpu")
        if version != VERSION or document.keys() != {"version", "findings"}:
            file.refuse('is no baseline, which has only "version": 1 and "findings"; name another')
        if type(document["findings"]) is not list:
            file.refuse(f"findings is {shown(document['findings'])}; it should be a list")
        entries: dict[Signature, Entry] = {}
        for number, given in enumerate(document["findings"], 1):
            if type(given) is not dict or not {"kind", "source"} <= given.keys():
                file.refuse(f"entry {number} needs at least a kind and a source")
            file.check(f" in entry {number}", given, _ENTRY_KEYS)
            source = " ".join(given["source"].split())
            signature = Signature(given["kind"], given.get("kernel") or "", source)
            entry = Entry(
                given.get("count", 1), (*given.get("seen_in", ()),), given.get("reason", "")
            )
            # A merge that kept both sides may have an entry twice.
            entries[signature] = max(entry, entries.get(signature, entry))
        return entries

    def claim(self, finding: Finding) -> bool:
        """Say whether an entry covers the finding. Each covers only as many lines as it counts."""
        signature = Signature.of(finding)
        if signature not in self.entries:
            return False
        scope, line = _line_of(finding)
        claimed = self._claimed.setdefault((signature, scope), set())
        if len(claimed) < self.entries[signature].count:
            claimed.add(line)
        return line in claimed

    def _is_refuted(self, entry: Entry, completed: Collection[str]) -> bool:
        """Say whether all of an entry's witnesses have run, or are gone with their files."""
        return bool(entry.seen_in) and all(
            witness in completed or self._is_gone(witness) for witness in entry.seen_in
        )

    def _is_gone(self, witness: str) -> bool:
        file, is_test, _ = witness.partition("::")
        return bool(is_test) and not os.path.exists(self.path.parent / file)

    def looks_fixed(self, ledger: Ledger) -> list[Signature]:
        """Return the entries whose witnesses ran, under any seed, with fewer findings or none."""
        seen = entries_for(ledger.with_status("known") + ledger.with_status("new"))
        completed = {_SEED.sub("", witness) for witness in ledger.completed}
        fixed = []
        for signature, entry in sorted(self.entries.items()):
            unseeded = entry._replace(seen_in=tuple(_SEED.sub("", w) for w in entry.seen_in))
            tried = self._is_refuted(unseeded, completed)
            if not entry.seen_in:  # it was written by hand, or found outside any test
                tried = signature.kernel in ledger.launches
            if tried and seen.get(signature, Entry(0)).count < entry.count:
                fixed.append(signature)
        return fixed

    def update(self, ledger: Ledger) -> tuple[int, int]:
        """Write what the run found, and keep what it did not try. Count what came and went."""
        entries = entries_for(ledger.with_status("known"))
        for signature, old in self.entries.items():
            new = entries.get(signature)
            if not self._is_refuted(old, ledger.completed) and (not new or new.count <= old.count):
                entries[signature] = old
            elif new is not None:
                entries[signature] = new._replace(reason=old.reason)
        changes = (
            len(entries.keys() - self.entries.keys()),
            len(self.entries.keys() - entries.keys()),
        )
        self._write(entries)
        self.entries = entries
        return changes

    def _write(self, entries: dict[Signature, Entry]) -> None:
        if os.path.lexists(self.path) and self._read() != self.entries:
            self._file.refuse("changed during the run, and is left as it is; update it again")
        records: list[dict[str, Any]] = []
        for (kind, kernel, source), (count, seen_in, reason) in sorted(entries.items()):
            record = {"kind": kind, "kernel": kernel or None, "source": source, "count": count}
            records.append(record | {"seen_in": seen_in} | ({"reason": reason} if reason else {}))
        text = json.dumps({"version": VERSION, "findings": records}, indent=2, ensure_ascii=False)
        target = self.path.resolve()
        draft = target.with_name(f"{target.name}.{os.getpid()}.tmp")
        try:
            draft.write_bytes(f"{text}\n".encode(errors="backslashreplace"))
            draft.replace(target)
        except OSError as error:
            self._file.refuse(f"cannot be written: {error.strerror}")
