"""`simgpu demo`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable


def add_parser(add: Callable[..., ArgumentParser]) -> ArgumentParser:
    return add("demo", help="filter an image in tiles, and show what moved")


def main(args: Namespace) -> int:
    from simgpu.teach import demo

    return demo.main()
