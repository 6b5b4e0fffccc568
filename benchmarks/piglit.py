"""Runs piglit's OpenCL tests on PoCL and under `simgpu run`, and compares.

    python -m benchmarks.piglit [--work FOLDER] [--profile NAME] [--only PATTERN]

It takes them out of Debian's package, which it fetches with apt-get. PoCL's results are kept in the
work folder.
"""

import argparse
import fnmatch
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.timing import table

WANTED = ("*/bin/cl-*", "*/piglit/lib/*", "*/piglit/tests/cl/*")
LIMIT = 300


def fetch(work):
    """Unpack only what is needed, since the whole package takes 2 GB."""
    if not (work / "usr").exists():
        subprocess.run(["apt-get", "download", "piglit"], cwd=work, check=True)
        command = ["dpkg-deb", "--fsys-tarfile", next(work.glob("piglit_*.deb"))]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE) as unpacking,
            tarfile.open(fileobj=unpacking.stdout, mode="r|") as archive,
        ):
            for member in archive:
                if any(fnmatch.fnmatch(member.name, pattern) for pattern in WANTED):
                    archive.extract(member, work, filter="data")
    return next(work.glob("usr/lib/*/piglit"))


def commands(root):
    for program in sorted((root / "bin").glob("cl-*")):
        if program.name.startswith(("cl-api-", "cl-custom-")):
            yield "API programs", program.name, [program]
    for path in sorted((root / "tests/cl/program").rglob("*")):
        if path.suffix in (".cl", ".program_test") and "include" not in path.parent.name:
            name = path.relative_to(root / "tests/cl/program").as_posix()
            yield "program tests", name, [root / "bin/cl-program-tester", path]


def outcome(root, command, log):
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(root / "lib"),
        "PIGLIT_SOURCE_DIR": str(root),
    }
    with log.open("wb") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        subprocess.run(["timeout", str(LIMIT), *command], cwd=root, env=environment, **streams)
    results = re.findall(rb'PIGLIT: {"result": "(\w+)"', log.read_bytes())
    return results[-1].decode() if results else "crash"


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "simgpu-piglit"))
    parser.add_argument("--profile", default="discrete")
    parser.add_argument("--only", default="", help="a regular expression for the tests' names")
    args = parser.parse_args(argv)
    (logs := args.work.resolve() / "logs").mkdir(parents=True, exist_ok=True)
    root, kept, report = fetch(logs.parent), logs / "pocl.json", logs / "report.json"
    on_pocl = json.loads(kept.read_text()) if kept.exists() else {}
    simulate = [sys.executable, "-m", "simgpu", "run", "--profile", args.profile, "--json", report]
    passed, misses, findings = defaultdict(list), [], defaultdict(list)
    for group, name, command in commands(root):
        if not re.search(args.only, name):
            continue
        stem = name.replace("/", "-")
        if name not in on_pocl:
            on_pocl[name] = outcome(root, command, logs / f"{stem}.pocl")
            kept.write_text(json.dumps(on_pocl))
        if on_pocl[name] != "pass":
            continue
        report.write_text('{"findings": []}')
        result = outcome(root, [*simulate, *command], logs / f"{stem}.sim")
        passed[group].append(result == "pass")
        if result != "pass":
            misses.append((f"`{name}`", result))
        for kind in {each["kind"] for each in json.loads(report.read_text())["findings"]}:
            findings[kind].append(f"`{name}`")
    passed["all"] = [each for results in passed.values() for each in results]
    rows = [(group, len(r), sum(r), f"{sum(r) / len(r):.1%}") for group, r in passed.items()]
    table(("tests", "pass on PoCL", "of those, on the simulator", "rate"), rows)
    table(("test", "on the simulator"), misses)
    table(("finding", "in"), [(kind, ", ".join(names)) for kind, names in sorted(findings.items())])
    print(f"Each test's output is in {logs}")


if __name__ == "__main__":
    main(sys.argv[1:])
