"""The `simgpu` command. Each subcommand imports only what it needs."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from simgpu.errors import ArgumentError, Error


def _demo(_: argparse.Namespace) -> int:
    from simgpu.teach import demo

    return demo.main()


def _explain(args: argparse.Namespace) -> int:
    from simgpu.teach import lessons

    return lessons.main(args.topic)


def _conformance(args: argparse.Namespace) -> int:
    from simgpu import conformance

    return conformance.main(args.backend or os.environ.get("SIMGPU_BACKEND") or "sim")


def _devices(_: argparse.Namespace) -> int:
    from simgpu.cli.devices import inventory

    print(inventory())
    return 0


def _capture(args: argparse.Namespace) -> int:
    from simgpu.cli.profile import capture

    chosen = os.environ.get("SIMGPU_BACKEND", "")
    text = capture(args.backend or (chosen if chosen.startswith("opencl") else "opencl"))
    target = args.output or args.file
    if target is None:
        print(text, end="")
        return 0
    try:
        Path(target).write_text(text, encoding="utf-8")
    except OSError as error:
        raise ArgumentError(f"cannot write {target}: {error.strerror}") from None
    print(f"wrote {target}; test against it with SIMGPU_PROFILE={target}")
    return 0


def _run(args: argparse.Namespace) -> int:
    from simgpu.compat import runner

    words = args.script if args.module is None else [*args.module, *args.script]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise ArgumentError("give a script or a module, as in: simgpu run script.py")
    return runner.run(
        words[0],
        words[1:],
        module=args.module is not None,
        backend=args.backend,
        profile=args.profile,
        seed=args.seed,
        trace=args.trace,
        json=args.json,
        allow=args.allow,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="simgpu", description="Test GPU host code with no GPU; run it on one by flag."
    )
    parser.add_argument("--version", action="version", version=f"simgpu {version('simgpu')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    demo = commands.add_parser("demo", help="filter an image in tiles, and show what moved")
    demo.set_defaults(action=_demo)

    devices = commands.add_parser("devices", help="list simulated and real devices")
    devices.set_defaults(action=_devices)

    explain = commands.add_parser("explain", help="list the lessons, or run one")
    explain.add_argument("topic", nargs="?", metavar="TOPIC")
    explain.set_defaults(action=_explain)

    profile = commands.add_parser("profile", help="capture a real device as a profile")
    capture = profile.add_subparsers(required=True, metavar="capture").add_parser(
        "capture", help="measure a real device, and write a profile that simulates it"
    )
    capture.add_argument("file", nargs="?", metavar="FILE", help="default: standard output")
    capture.add_argument("-o", "--output", metavar="FILE", help="the same as FILE")
    capture.add_argument("--backend", help="such as opencl:gpu; default: opencl")
    capture.set_defaults(action=_capture)

    conformance = commands.add_parser("conformance", help="check a backend against the contract")
    conformance.add_argument("--backend", metavar="NAME", help="default: SIMGPU_BACKEND, or sim")
    conformance.set_defaults(action=_conformance)

    run = commands.add_parser(
        "run",
        help="run a simgpu or PyOpenCL program, and report its findings",
        usage="simgpu run [options] (script.py | -m module) [args ...]",
    )
    run.add_argument("--backend", help="sim, opencl or check")
    run.add_argument("--profile", help="a shipped profile, or a TOML file")
    run.add_argument("--seed", type=int)
    run.add_argument("--trace", metavar="FILE", help="save a trace, as .json or .html")
    run.add_argument("--json", metavar="FILE", help="save the findings")
    run.add_argument("--allow", action="append", default=[], metavar="KIND[:KERNEL]")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script and its arguments")
    run.set_defaults(action=_run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if "action" not in args:
        parser.print_help()
        return 0
    if args.action is not _run and isinstance(sys.stdout, io.TextIOWrapper):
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
