"""Runs other people's PyOpenCL code on PoCL and on the simulator, and compares.

    python -m benchmarks.pyopencl_suite [--work FOLDER] [tests] [examples] [libraries]

It fetches pyopencl's source package and three libraries with pip. PoCL's results are kept in the
work folder; the simulator's are made anew, unless --resume is given.
"""

import argparse
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.pyopencl_support.libraries import LIBRARIES
from benchmarks.pyopencl_support.recorder import read_records
from benchmarks.timing import table

ROOT = Path(__file__).resolve().parent.parent
SUPPORT = "benchmarks.pyopencl_support"
TEST_FILES = [f"test_{name}.py" for name in ("wrapper", "clmath", "clrandom", "array", "algorithm")]
# Installed without their dependencies, so that NumPy and pyopencl stay those under test.
PACKAGES = """gputools==0.3.1 silx==3.1.3 reikna==0.9.0 scipy pillow imageio cgen h5py fabio
    hdf5plugin funcsigs filelock six""".split()  # noqa: SIM905
NEED_DISPLAY_OR_SVM = ("gl_", "svm", "demo_array_svm")
# These two take their problem size as an option, and by default one that keeps a GPU busy.
EXAMPLE_ARGS = {
    "pi-monte-carlo.py": ["-i", "1000000"],
    "black-hole-accretion.py": ["-s", "64"],
}
TOLERANCE = 1e-4


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, args)], check=True)


def fetch_source(work):
    name = f"pyopencl-{version('pyopencl')}"
    if not (work / name).exists():
        pip("download", "--no-deps", "--no-binary=pyopencl", "-d", work, name.replace("-", "=="))
        with tarfile.open(work / f"{name}.tar.gz") as archive:
            archive.extractall(work, filter="data")
    return work / name


def environment(work):
    if not (work / "packages").exists():
        pip("install", "--no-deps", "--target", work / "packages", *PACKAGES)
    paths = os.pathsep.join(map(str, (ROOT, work / "packages")))
    # gputools writes a file of settings into the home folder.
    chosen = {"PYOPENCL_TEST": "0:0", "HOME": str(work), "MPLBACKEND": "agg"}
    return os.environ | chosen | {"PYTHONPATH": paths, "SIMGPU_BACKEND": "sim"}


def run_tests(work, side):
    record = work / f"tests-{side}.jsonl"
    command = [sys.executable, "-m", "pytest", "-q", "-p", f"{SUPPORT}.recorder", "-c", os.devnull]
    command += ["-p", "no:cacheprovider", f"--record={record}", *["--simulate"] * (side == "sim")]
    known = -1
    while known < (known := len(read_records(record))):  # go on past a test that kills the process
        subprocess.run(
            [*command, *TEST_FILES],
            cwd=fetch_source(work) / "test",
            env=environment(work),
            capture_output=True,
        )
    return read_records(record)


def _test_names(names):
    functions = {name.partition("::")[2].partition("[")[0] for name in names}
    return ", ".join(f"`{function}`" for function in sorted(functions))


def report_tests(work):
    expected = [n for n, record in run_tests(work, "pocl").items() if record["outcome"] == "passed"]
    simulated = run_tests(work, "sim")
    causes, findings, passed = defaultdict(list), defaultdict(set), defaultdict(list)
    for name in expected:
        record = simulated.get(name, {"outcome": "", "cause": "not collected", "findings": []})
        passed[name.partition("::")[0]].append(record["outcome"] == "passed")
        if record["outcome"] != "passed":
            causes[record["cause"].partition("\n")[0][:100]].append(name)
        for text in record["findings"]:
            findings[re.match(r"([\w-]+): (?:in kernel (`\w+`))?", text).groups("")].add(name)
    passed["all"] = [each for results in passed.values() for each in results]
    rows = [(file, len(r), sum(r), f"{sum(r) / len(r):.1%}") for file, r in passed.items()]
    table(("tests", "pass on PoCL", "of those, on the simulator", "rate"), rows)
    table(("cause", "tests", "which"), [(c, len(n), _test_names(n)) for c, n in causes.items()])
    rows = [(*key, len(names), _test_names(names)) for key, names in sorted(findings.items())]
    table(("finding", "kernel", "tests", "which"), rows)
    slowest = sorted(simulated.values(), key=lambda record: -record["cpu"])[:5]
    table(("slowest", "CPU s"), [(_test_names([r["test"]]), round(r["cpu"])) for r in slowest])


def run_program(work, side, name, module, args):
    """Return the folder of a program's results, and how it ended."""
    folder = work / f"results-{side}" / name
    outcome, report = folder / "outcome.json", folder / "report.json"
    if not outcome.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        shutil.copy(fetch_source(work) / "examples" / "noisyImage.jpg", folder)
        runner = ["-m", "simgpu", "run", "--json", report] if side == "sim" else []
        command = [sys.executable, *runner, "-m", f"{SUPPORT}.{module}", folder, *args]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        with (folder / "output.txt").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            status = subprocess.run(
                command, cwd=folder, env=environment(work), **streams
            ).returncode
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        found = json.loads(report.read_text()) if report.exists() else {}
        ending = {"program_status": status, "findings": [], "cpu": cpu} | found
        outcome.write_text(json.dumps(ending))
    return folder, json.loads(outcome.read_text())


def difference(expected, actual):
    """Return the share of elements that differ: at all, or for floats beyond the tolerance."""
    if expected.shape != actual.shape:
        return 1.0
    if expected.dtype.names:
        return max(difference(expected[name], actual[name]) for name in expected.dtype.names)
    if expected.dtype.kind not in "fc":
        return np.mean(expected != actual)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.mean(~np.isclose(actual, expected, 0, TOLERANCE * scale, equal_nan=True))


def compare(work, name, module, args):
    (real, on_pocl), (simulated, ending) = (
        run_program(work, side, name, module, args) for side in ("pocl", "sim")
    )
    shares = {
        path.stem: difference(np.load(path), np.load(simulated / path.name))
        for path in sorted(real.glob("*.npy"))
        if (simulated / path.name).exists()
    }
    differing = [f"{stem} ({100 * share:.3g}%)" for stem, share in shares.items() if share]
    statuses = {0: "ok", **dict.fromkeys((130, -signal.SIGINT), "over two minutes")}
    return (
        f"`{name}`",
        *(statuses.get(each["program_status"], "fails") for each in (on_pocl, ending)),
        round(ending["cpu"]),
        f"{len(shares) - len(differing)} of {len(list(real.glob('*.npy')))}",
        ", ".join(differing[:4] + ["..."] * (len(differing) > 4)),
        ", ".join(sorted({f"{f['kind']} in `{f['kernel']}`" for f in ending["findings"]})),
    )


_COLUMNS = (
    "PoCL",
    "simulator",
    "CPU s",
    "equal results",
    "others (share that differs)",
    "findings",
)


def report_examples(work):
    paths = sorted((fetch_source(work) / "examples").glob("*.py"))
    rows = (
        compare(work, path.name, "capture", [path, *EXAMPLE_ARGS.get(path.name, ())])
        for path in paths
        if not path.name.startswith(NEED_DISPLAY_OR_SVM)
    )
    table(("example", *_COLUMNS), rows)


def report_libraries(work):
    table(("library", *_COLUMNS), (compare(work, name, "libraries", [name]) for name in LIBRARIES))


PARTS = {"tests": report_tests, "examples": report_examples, "libraries": report_libraries}


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; default: all")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "simgpu-pyopencl"))
    parser.add_argument("--resume", action="store_true", help="keep the simulator's results too")
    args = parser.parse_args(argv)
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    if not args.resume:
        (work / "tests-sim.jsonl").unlink(missing_ok=True)
        shutil.rmtree(work / "results-sim", ignore_errors=True)
    for part in args.parts or PARTS:
        PARTS[part](work)


if __name__ == "__main__":
    main(sys.argv[1:])
