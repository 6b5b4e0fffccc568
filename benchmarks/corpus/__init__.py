"""How much real OpenCL C the simulator builds and runs, with PoCL as the judge."""

from __future__ import annotations

from benchmarks.corpus import sources

_INSTALL = "pip install --no-deps gputools silx pyFAI pyclesperanto-prototype"


def main() -> None:
    if missing := sources.missing_packages():
        print(f"Not measured: {', '.join(missing)} missing. With the dev extra, run `{_INSTALL}`.")
        return
    from benchmarks.corpus import builds, generated, launches, runs  # these need pyopencl

    context = builds.pocl_context()
    units = [
        *sources.gputools(),
        *sources.silx_and_pyfai(),
        *sources.pyclesperanto(),
        *generated.pyopencl(context),
    ]
    rows: dict[str, list[int]] = {}
    notes = []
    for project, planned in launches.launches().items():
        own = {unit.name: unit for unit in units if unit.project == project}
        valid = [unit for unit in own.values() if builds.pocl_builds(context, unit)]
        refused = [f"{unit.name}: {why}" for unit in valid if (why := builds.refusal(unit))]
        sound = [launch for launch in planned if launch.kernel not in launches.BUGS]
        faults = {launch.kernel: runs.fault(own[launch.program], launch) for launch in planned}
        agreed = sum(faults[launch.kernel] is None for launch in sound)
        rows[project] = [len(own), len(valid), len(valid) - len(refused), len(sound), agreed]
        notes += [f"- {project}, refused: {note}" for note in refused]
        for kernel, fault in faults.items():
            if kernel in launches.BUGS:
                kind, cause = launches.BUGS[kernel]
                verdict = "found" if fault and fault.startswith(kind) else "MISSED"
                notes.append(f"- {project}, `{kernel}` has a real {kind}, {verdict}: {cause}")
            elif fault:
                notes.append(f"- {project}, `{kernel}` FAILED: {fault}")
    rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]

    print("| project | programs | PoCL builds | we build | share | run | silent and equal |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for project, (total, judged, built, run, agreed) in rows.items():
        cells = [project, total, judged, built, f"{built / judged:.1%}", run, agreed]
        print("|", " | ".join(map(str, cells)), "|")
    print("", *notes, sep="\n")
