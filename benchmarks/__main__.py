"""Runs every comparison beside its peer, or those that are named, and prints the tables."""

import argparse
import subprocess
import sys

QUICK = (
    "device",
    "fft",
    "commands",
    "scaling",
    "simulator",
    "narrow",
    "memory",
    "inspection",
    "nsight",
    "verdicts",
    "parting",
)
# These take many minutes, and most fetch or need third-party packages.
SURVEYS = ("large", "corpus", "modern", "pyopencl_suite", "adoption", "native", "piglit")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(QUICK + SURVEYS))
    parser.add_argument("--all", action="store_true", help=f"also run {', '.join(SURVEYS)}")
    args = parser.parse_args()
    if unknown := set(args.names) - {*QUICK, *SURVEYS}:
        parser.error(f"no benchmark {min(unknown)!r}; choose from {', '.join(QUICK + SURVEYS)}")
    failed = False
    for name in args.names or QUICK + SURVEYS * args.all:
        print(f"## {name}\n", flush=True)
        # A process each, so that one's memory and driver state cannot skew the next.
        failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
