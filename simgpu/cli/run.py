"""`simgpu run`."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Callable

from simgpu.errors import ArgumentError


def add_parser(add: Callable[..., ArgumentParser]) -> ArgumentParser:
    parser = add(
        "run",
        help="run a simgpu, PyOpenCL or native program, and report its findings",
        usage="simgpu run [options] (script.py | -m module | PROGRAM) [args ...]",
    )
    parser.add_argument("--backend", help="sim, opencl or check")
    parser.add_argument("--profile", help="a shipped profile, or a TOML file")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--step-limit", type=int, metavar="N", help="stop longer loops")
    parser.add_argument("--checks", metavar="A,B", help="optional checks by name, or all")
    parser.add_argument("--trace", metavar="FILE", help="save a trace, as .json or .html")
    parser.add_argument("--json", metavar="FILE", help="save the findings")
    parser.add_argument(
        "--allow", action="append", default=[], metavar="KIND[:KERNEL]", help="silence findings"
    )
    parser.add_argument("--baseline", metavar="FILE", help="fail only on findings that it lacks")
    parser.add_argument("--update-baseline", action="store_true", help="write that file")
    parser.add_argument(
        "--require-launch", action="store_true", help="fail if no kernel was simulated"
    )
    parser.add_argument("--cov", metavar="FILE", help="save the coverage of kernels, as LCOV")
    parser.add_argument("--counters", action="store_true", help="show what each line costs")
    parser.add_argument("--watch", metavar="KERNEL:X[,Y[,Z]]", help="show one work-item's steps")
    parser.add_argument("-m", dest="module", nargs=REMAINDER, help="run a module")
    parser.add_argument(
        "script", nargs=REMAINDER, help="the script or executable, and its arguments"
    )
    return parser


def main(args: Namespace) -> int:
    from simgpu.session import runner

    words = args.script if args.module is None else [*args.module, *args.script]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise ArgumentError("give a script, a module or an executable, as in: simgpu run script.py")
    return runner.run(
        words[0],
        words[1:],
        module=args.module is not None,
        backend=args.backend,
        profile=args.profile,
        seed=args.seed,
        trace=args.trace,
        json=args.json,
        step_limit=args.step_limit,
        checks=args.checks,
        allow=args.allow,
        baseline=args.baseline,
        update_baseline=args.update_baseline,
        require_launch=args.require_launch,
        cov=args.cov,
        counters=args.counters,
        watch=args.watch,
    )
