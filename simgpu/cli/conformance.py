"""`simgpu conformance`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from simgpu import config


def add_parser(add: Callable[..., ArgumentParser]) -> ArgumentParser:
    parser = add("conformance", help="check a backend against the contract")
    parser.add_argument("--backend", metavar="NAME", help="default: SIMGPU_BACKEND, or sim")
    return parser


def main(args: Namespace) -> int:
    from simgpu import conformance

    return conformance.main(config.backend(args.backend or None))
