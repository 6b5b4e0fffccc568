"""Compares OpenCL C 3.0 with Intel's runtime for CPUs, which it installs with pip (1 GB)."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.modern import builtins, cost, ggml, intel, programs

PARTS = {
    "builtins": builtins.main,
    "programs": programs.main,
    "races": programs.races,
    "ggml": ggml.main,
    "cost": cost.main,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.modern", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--count", type=int, default=1000, help="of random programs")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "simgpu-modern")
    options = parser.parse_args()
    options.work = options.work.resolve()
    options.work.mkdir(parents=True, exist_ok=True)
    wanted = intel.environment(options.work)
    if not wanted.items() <= os.environ.items():  # the linker reads its path as a process starts
        command = [sys.executable, "-m", "benchmarks.modern", *sys.argv[1:]]
        return subprocess.run(command, env=os.environ | wanted).returncode
    print(f"Intel's runtime {intel.version()}\n", flush=True)
    for name in options.only or PARTS:
        PARTS[name](options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
