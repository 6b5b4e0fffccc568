"""`simgpu explain`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable


def add_parser(add: Callable[..., ArgumentParser]) -> ArgumentParser:
    parser = add("explain", help="list the lessons, or run one")
    parser.add_argument("topic", nargs="?", metavar="TOPIC")
    return parser


def main(args: Namespace) -> int:
    from simgpu.teach import lessons

    return lessons.main(args.topic)
