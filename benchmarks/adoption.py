"""Adopts the gate in two real projects, as their maintainers would, and then plants an overrun.

    python -m benchmarks.adoption [--work FOLDER] [loopy] [compyle]

It fetches their source packages with pip. PoCL's results are kept in the work folder.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from benchmarks.timing import table

# They are installed without their dependencies, so NumPy and pyopencl stay those under test.
PACKAGES = """pymbolic==2025.1 genpy==2022.1 cgen==2025.1 islpy==2025.2.5 codepy==2025.1 colorama
    constantdict Cython setuptools""".split()  # noqa: SIM905
SETTINGS = '\n\n[tool.simgpu]\nbaseline = "simgpu-baseline.json"\n'
TEST_SECONDS, SUITE_SECONDS = 60, 20 * 60


class Project(NamedTuple):
    version: str
    tests: tuple[str, ...]
    plant: tuple[str, str, str]
    """A file, a text in it, and what the text becomes."""


PROJECTS = {
    "loopy": Project(
        "2025.2",
        # The tests of the C target use no OpenCL, and spend minutes in the C compiler.
        ("test", "-k", "not ExecutableCTarget"),
        (
            "test/test_loopy.py",
            "        knl(queue, a=a_knl)\n",
            "        lp.set_options(knl, skip_arg_checks=True)(queue, a=a_knl, n=21)\n",
        ),
    ),
    "compyle": Project(
        "0.9.1",
        ("compyle/tests", "-k", "opencl or OpenCL or Opencl"),
        ("compyle/array.py", "out[i] = a[i] + b[i]\n", "out[i] = a[i] + b[i] + 0 * b[i + 1]\n"),
    ),
}


class Run(NamedTuple):
    status: int
    seconds: float
    outcomes: dict[str, str | None]
    """None for a test that passed, and else why it did not."""
    summary: list[str]


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, args)], check=True)


def unpack(work, name):
    """Return a fresh copy of a project's source, which is importable as if installed in place."""
    stem = f"{name}-{PROJECTS[name].version}"
    if not (work / f"{stem}.tar.gz").exists():
        pip("download", "--no-deps", f"--no-binary={name}", "-d", work, stem.replace("-", "=="))
    if not (work / "packages").exists():
        pip("install", "--no-deps", "--target", work / "packages", *PACKAGES)
    shutil.rmtree(work / stem, ignore_errors=True)
    with tarfile.open(work / f"{stem}.tar.gz") as archive:
        archive.extractall(work, filter="data")
    (work / stem / f"{stem}.dist-info").mkdir()
    shutil.copy(work / stem / "PKG-INFO", work / stem / f"{stem}.dist-info" / "METADATA")
    return work / stem


def described(reason):
    """An assertion that failed first is the message, so look for a finding beside it."""
    finding = re.search(r"^[a-z-]+: in kernel .*", reason.text or "", re.MULTILINE)
    return f"{reason.tag}: {finding[0] if finding else reason.get('message')}"


def pytest(source, label, *options, only=None):
    """Run the suite, or those of its tests whose names are in `only`."""
    work, report = source.parent, source.parent / f"{source.name}-{label}.xml"
    paths = os.pathsep.join(map(str, (source, work / "packages", Path(__file__).parents[1])))
    chosen = {"PYOPENCL_TEST": "0:0", "PYOPENCL_CTX": "0:0", "HOME": str(work), "PYTHONPATH": paths}
    command = [sys.executable, "-m", "pytest", "-q", "-n2", f"--timeout={TEST_SECONDS}", *options]
    command += ["-p", "benchmarks.pyopencl_support.selection", f"--junit-xml={report}"]
    if only is not None:
        (work / "only.txt").write_text("\n".join(only))
        command.append(f"--only={work / 'only.txt'}")
    started = time.monotonic()
    done = subprocess.run(
        [*command, *PROJECTS[source.name.partition("-")[0]].tests],
        cwd=source,
        env=os.environ | chosen,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    report.with_suffix(".txt").write_text(done.stdout + done.stderr)
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        if (name := case.find("properties/property[@name='name']")) is not None:
            reasons = (each for each in case if each.tag in ("failure", "error", "skipped"))
            cause = next(map(described, reasons), None)
            outcomes[name.get("value")] = outcomes.get(name.get("value")) or cause
    summary = re.findall(r"^simgpu: .*", done.stdout, re.MULTILINE)
    return Run(done.returncode, time.monotonic() - started, outcomes, summary)


def passing(run):
    return [name for name, cause in run.outcomes.items() if cause is None]


def functions(names):
    found = sorted({re.sub(r".*::|\[.*", "", name) for name in names})
    return ", ".join([f"`{name}`" for name in found[:6]] + ["..."] * (len(found) > 6))


def adopt(work, name):
    source, kept = unpack(work, name), work / f"{name}-pocl.json"
    if not kept.exists():
        kept.write_text(json.dumps(passing(pytest(source, "pocl"))))
    expected = json.loads(kept.read_text())

    with (source / "pyproject.toml").open("a") as file:
        file.write(SETTINGS)
    gate = ["--simgpu-pyopencl", "--simgpu-require-launch"]
    limit = f"--session-timeout={SUITE_SECONDS}"
    first = pytest(source, "update", *gate, "--simgpu-update-baseline", limit, only=expected)

    file, before, after = PROJECTS[name].plant
    original = (source / file).read_text()
    assert original.count(before) == 1, f"{file} is not the one that the overrun was written for"
    (source / file).write_text(original.replace(before, after))
    planted = pytest(source, "planted", *gate, "--simgpu-seed=1", only=passing(first))
    failed = {test: cause for test, cause in planted.outcomes.items() if cause}
    (source / file).write_text(original)
    mended = pytest(source, "mended", *gate, only=failed)

    print(f"### {name} {PROJECTS[name].version}\n")
    print(f"{len(expected)} tests pass on PoCL.\n")
    runs = {
        "update": first,
        "overrun planted, another seed": planted,
        "its failures, mended": mended,
    }
    table(
        ("run", "tests", "pass", "exit status", "minutes", "summary"),
        [
            (
                label,
                len(r.outcomes),
                len(passing(r)),
                r.status,
                round(r.seconds / 60, 1),
                "; ".join(r.summary),
            )
            for label, r in runs.items()
        ],
    )
    for heading, run in (("cause", first), ("cause, with the overrun", planted)):
        causes = defaultdict(list)
        for test, cause in run.outcomes.items():
            if cause:
                causes[cause.partition("\n")[0][:130]].append(test)
        table((heading, "tests", "which"), [(c, len(n), functions(n)) for c, n in causes.items()])
    entries = json.loads((source / "simgpu-baseline.json").read_text())["findings"]
    table(("in the baseline", "entries"), sorted(Counter(e["kind"] for e in entries).items()))
    alone = bool(failed) and all("out-of-bounds" in cause for cause in failed.values())
    return alone and (planted.status, mended.status) == (1, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(PROJECTS)}; default: all")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "simgpu-adoption"))
    args = parser.parse_args()
    if unknown := set(args.names) - PROJECTS.keys():
        parser.error(f"there is no project {unknown.pop()!r}")
    args.work.mkdir(parents=True, exist_ok=True)
    results = {name: adopt(args.work.resolve(), name) for name in args.names or PROJECTS}
    for name, held in results.items():
        print(f"{name}: the job {'fails' if held else 'DOES NOT fail'} on the overrun alone")
    return not all(results.values())


if __name__ == "__main__":
    sys.exit(main())
