"""`simgpu lab`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable


def add_parser(add: Callable[..., ArgumentParser]) -> ArgumentParser:
    parser = add("lab", help="list the exercises, or write one as a script that grades itself")
    parser.add_argument("name", nargs="?", metavar="NAME", help="a lab, or a teacher's .py file")
    parser.add_argument("file", nargs="?", metavar="FILE", help="where to write it; - prints it")
    parser.add_argument("--solution", action="store_true", help="with the gaps filled")
    return parser


def main(args: Namespace) -> int:
    from simgpu.teach import labs

    if args.name is None:
        labs.print_contents()
    else:
        labs.hand_out(args.name, args.file, solved=args.solution)
    return 0
