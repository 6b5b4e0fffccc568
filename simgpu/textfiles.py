"""Reads the small files that users write by hand: profiles, settings and baselines."""

from __future__ import annotations

import codecs
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from simgpu.errors import ArgumentError, shown, suggestion

_MAX_BYTES = 16 << 20

Rule = tuple[Callable[[Any], bool], str]
"""Which values a key accepts, and how to say so."""


@dataclass(frozen=True)
class TextFile:
    """Its errors start with its role, such as "profile", and its path."""

    role: str
    path: Path

    def refuse(self, problem: str) -> NoReturn:
        raise ArgumentError(f"{self.role} {self.path!s:.500}: {problem}")

    def text(self) -> str:
        """Return the text as any editor may have saved it, with bare line feeds."""
        try:
            with self.path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except (OSError, ValueError) as error:
            self.refuse(f"cannot be read: {getattr(error, 'strerror', None) or error}")
        if len(data) > _MAX_BYTES:
            self.refuse("is far too large to be one")
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            text = data.decode("utf-16" if wide else "utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
        return re.sub(r"\r\n?", "\n", text)

    def toml(self) -> dict[str, Any]:
        text = self.text()
        try:
            return tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            # The line is quoted in ASCII, so that a no-break space or a curly quote shows.
            at = re.search(r"line (\d+)", str(error))
            line = text.split("\n")[int(at[1]) - 1][:100] if at else None
            self.refuse(f"is not valid TOML: {error}" + ("" if line is None else f": {line!a}"))

    def check(self, where: str, table: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
        """Refuse a key that has no rule, and a value that breaks its rule."""
        for key, value in table.items():
            if key not in rules:
                self.refuse(f"unknown key {shown(key)}{where}; {suggestion(key, rules)}")
            accepts, expected = rules[key]
            if not accepts(value):
                self.refuse(f"{key}{where} is {shown(value)}; it should be {expected}")
