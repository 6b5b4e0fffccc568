"""`simgpu run`."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Callable

from simgpu.errors import ArgumentError


def add_parser(add: Callable[..., ArgumentParser]) -> ArgumentParser:
    parser = add(
        "run",
        help="run a simgpu or PyOpenCL program, and report its findings",
        usage="simgpu run [options] (script.py | -m module) [args ...]",
    )
    parser.add_argument("--backend", help="sim, opencl or check")
    parser.add_argument("--profile", help="a shipped profile, or a TOML file")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--trace", metavar="FILE", help="save a trace, as .json or .html")
    parser.add_argument("--json", metavar="FILE", help="save the findings")
    parser.add_argument("--allow", action="append", default=[], metavar="KIND[:KERNEL]")
    parser.add_argument("-m", dest="module", nargs=REMAINDER, help="run a module")
    parser.add_argument("script", nargs=REMAINDER, help="the script and its arguments")
    return parser


def main(args: Namespace) -> int:
    from simgpu.session import runner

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
