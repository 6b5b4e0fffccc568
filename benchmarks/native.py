"""Runs programs that use OpenCL's C API under `simgpu run`, beside PoCL and Oclgrind.

    python -m benchmarks.native [--work FOLDER] [--profile NAME] [speed] [LIBRARY ...]

It fetches Halide, tinygrad and pyclesperanto with pip. PoCL's results are kept in the work folder.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.native_support.libraries import LIBRARIES
from benchmarks.pyopencl_suite import ROOT, difference, pip
from benchmarks.timing import duration, table

PACKAGES = (
    "halide==21.0.0",
    "tinygrad==0.14.0",
    "pyclesperanto==0.25.1",
    f"numpy=={np.__version__}",
)
SIMULATE = (sys.executable, "-m", "simgpu", "run")
OCLGRIND = ("oclgrind", "--data-races", "--uninitialized")
WORKLOADS = {
    "matrix product, 256 × 256": ("product", 256),  # noqa: RUF001
    "5 × 5 box filter, 768 × 768": ("stencil", 768),  # noqa: RUF001
    "10,000 launches of 16 work-items": ("launches", 10_000),
}


def timed(*command):
    """Return the seconds that a whole process takes, its checksum, and its peak memory in KiB."""
    start = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return time.perf_counter() - start, *map(int, result.stdout.split())


def report_speed(work):
    program, source = work / "workloads", ROOT / "benchmarks/native_support/workloads.c"
    subprocess.run(["cc", "-O2", "-g", "-o", program, source, "-lOpenCL"], check=True)
    ours, pocl = (
        min(timed(*prefix, program, "start", 0)[0] for _ in range(7)) for prefix in (SIMULATE, ())
    )
    table(
        ("make a context and a queue", "PoCL", "added"), [map(duration, (ours, pocl, ours - pocl))]
    )
    rows = []
    for name, args in WORKLOADS.items():
        ours, checksum, _ = min(timed(*SIMULATE, program, *args) for _ in range(3))
        theirs, expected, _ = timed(*OCLGRIND, program, *args)
        assert checksum == expected, name
        rows.append((name, duration(ours), duration(theirs), f"{theirs / ours:.3g}"))
    table(("whole process", "simgpu run", "Oclgrind", "ratio"), rows)
    peaks = ((n, timed(*SIMULATE, program, "launches", n // 3)[2]) for n in (10**5, 2 * 10**5))
    table(("calls", "peak memory"), [(f"{n:,}", f"{peak / 1024:.1f} MiB") for n, peak in peaks])


def run_library(work, name, folder, prefix):
    if not (work / "packages").exists():
        pip("install", "--target", work / "packages", *PACKAGES)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    paths = os.pathsep.join(map(str, (ROOT, work / "packages")))
    environment = os.environ | {"PYTHONPATH": paths, "HOME": str(folder), "MPLBACKEND": "agg"}
    with (folder / "output.txt").open("w") as log:
        command = [*prefix, "-m", "benchmarks.native_support.libraries", folder, name]
        subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=log)


def compare(work, name, profile):
    real, simulated = work / "pocl" / name, work / "sim" / name
    if not any(real.glob("*.npy")):
        run_library(work, name, real, [sys.executable])
    report, start = simulated / "report.json", time.perf_counter()
    run_library(work, name, simulated, [*SIMULATE, "--profile", profile, "--json", report])
    seconds, expected = time.perf_counter() - start, sorted(real.glob("*.npy"))
    differing = [
        path.stem
        for path in expected
        if not (ours := simulated / path.name).exists() or difference(np.load(path), np.load(ours))
    ]
    found = json.loads(report.read_text())["findings"]
    return (
        name,
        f"{len(expected) - len(differing)} of {len(expected)}",
        ", ".join(differing),
        duration(seconds),
        ", ".join(sorted({f"{each['kind']} in `{each['kernel']}`" for each in found})),
    )


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parts = ("speed", *LIBRARIES)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; default: all")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "simgpu-native"))
    parser.add_argument("--profile", default="discrete")
    args = parser.parse_args(argv)
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    (work := args.work.resolve()).mkdir(parents=True, exist_ok=True)
    chosen = args.parts or parts
    if "speed" in chosen:
        report_speed(work)
    if rows := [compare(work, name, args.profile) for name in chosen if name in LIBRARIES]:
        table(("library", "results equal to PoCL's", "others", "time", "findings"), rows)
        print(f"Each library's output, with its findings, is under {work / 'sim'}")


if __name__ == "__main__":
    main(sys.argv[1:])
