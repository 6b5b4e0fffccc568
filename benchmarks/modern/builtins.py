"""Each new built-in on both machines, against the expected values that the tests use."""

import contextlib
import functools
import re
from collections import defaultdict

from benchmarks.modern import intel
from benchmarks.timing import table
from tests.lanes.builtins import c11_atomics, collectives, halves
from tests.lanes.builtins.catalogue import NUMBERS, excused
from tests.lanes.builtins.machines import LATEST, Driven, DriverProcess, Simulated

# The specification allows up to this many ULP in a built-in on half.
_HALF_ULPS = 4
_SIMULATOR = functools.partial(Simulated, options=[LATEST])


def _on_intel(driver, module, element, start, stop):
    """Where a kernel crashes Intel's compiler, halve it until the call is found."""
    args = intel.machine, element, slice(start, stop)
    wrong = driver.call(intel.quietly, module.disagreements, *args)
    if wrong is not None:
        return wrong
    if stop - start == 1:
        return [f"{module.calls_on(element)[start]} on {element}: it crashes or is refused"]
    middle = (start + stop) // 2
    sides = (start, middle), (middle, stop)
    return [each for side in sides for each in _on_intel(driver, module, element, *side)]


def _families(driver):
    """Yield a name, how many calls it has, and those that each machine gets wrong."""
    both = (
        halves.disagreements(x, Driven, excused, _HALF_ULPS) for x in (_SIMULATOR, intel.machine)
    )
    yield "half", len(halves.calls()), *both
    for name, module, elements in (
        ("collectives", collectives, [*NUMBERS, "half"]),
        ("atomics", c11_atomics, c11_atomics.HELD),
    ):
        counts = {element: len(module.calls_on(element)) for element in elements}
        ours = [each for x in elements for each in module.disagreements(_SIMULATOR, x)]
        theirs = [each for x in elements for each in _on_intel(driver, module, x, 0, counts[x])]
        yield name, sum(counts.values()), ours, theirs


def main(options):
    rows, notes = [], defaultdict(list)
    with contextlib.closing(DriverProcess()) as driver:
        for name, count, ours, theirs in _families(driver):
            rows.append([name, count, len(ours), len(theirs)])
            for who, wrong in (("simgpu", ours), ("Intel", theirs)):
                for each in wrong:
                    notes[who, re.search(r"\w{3,}", each)[0]].append(each)
    table(["built-ins", "calls", "simgpu is off", "Intel is off"], rows)
    for (who, _), wrong in notes.items():
        print(f"- {who}, {len(wrong)} like {wrong[0]}")
    print(flush=True)
