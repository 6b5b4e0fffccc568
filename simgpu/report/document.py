"""Puts a page together from its assets and its data, as one file that needs no network."""

from __future__ import annotations

import html
import json
from collections.abc import Hashable, Sequence
from importlib import resources
from string import Template
from typing import Any, Generic, TypeVar

Json = dict[str, Any]
K = TypeVar("K", bound=Hashable)


class Table(dict[K, int], Generic[K]):
    """Gives each distinct key the next number."""

    def __missing__(self, key: K) -> int:
        self[key] = len(self)
        return self[key]


def asset(name: str) -> str:
    """Return a style sheet, script or template that ships beside this module."""
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def document(title: str, body: str, assets: Sequence[str], data: Json) -> str:
    """Return a page. Its scripts read `data`, and put the user's text only into text nodes."""
    names = ("base.css", "base.js", *assets)
    return Template(asset("document.html")).substitute(
        title=html.escape(title),
        body=body,
        style="".join(asset(name) for name in names if name.endswith(".css")),
        script="".join(asset(name) for name in names if name.endswith(".js")),
        # With no "<" in it, nothing of the user's can end the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def framed(page: str, title: str, height: int) -> str:
    """Return a page in a frame, which keeps its keys and styles apart from a notebook's."""
    return (
        f'<iframe title="{html.escape(title)}" sandbox="allow-scripts"'
        f' style="width:100%;height:{height}px;border:0" srcdoc="{html.escape(page)}"></iframe>'
    )
