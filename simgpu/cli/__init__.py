"""The `simgpu` command, with one module for each subcommand.

Each has `add_parser` and `main`. Every run imports them all, so `main` imports what it needs.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from simgpu.cli import conformance, demo, devices, explain, lab, profile, run
from simgpu.errors import Error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="simgpu", description="Test GPU host code with no GPU; run it on one by flag."
    )
    parser.add_argument("--version", action="version", version=f"simgpu {version('simgpu')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in (demo, devices, explain, lab, profile, conformance, run):
        command.add_parser(commands.add_parser).set_defaults(action=command.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if "action" not in args:
        parser.print_help()
        return 0
    if args.action is not run.main and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a device's name may be in any script
    try:
        status: int = args.action(args)
    except Error as error:
        print(f"simgpu: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
