"""`simgpu profile capture`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from simgpu import config
from simgpu.errors import ArgumentError


def add_parser(add: Callable[..., ArgumentParser]) -> ArgumentParser:
    profile = add("profile", help="capture a real device as a profile")
    capture = profile.add_subparsers(required=True, metavar="capture").add_parser(
        "capture", help="measure a real device, and write a profile that simulates it"
    )
    capture.add_argument("file", nargs="?", metavar="FILE", help="default: standard output")
    capture.add_argument("-o", "--output", metavar="FILE", help="the same as FILE")
    capture.add_argument("--backend", help="such as opencl:gpu; default: opencl")
    return capture


def main(args: Namespace) -> int:
    from simgpu.cli.capture import capture

    chosen = config.backend()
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
