"""Where a real device's values part from the simulator's, on the planted bugs.

The device is the one that PYOPENCL_CTX names, else PoCL. Only bugs that can neither hang nor
leave their buffers are run. A bug whose values part has its corrected twin run too, as a control:
it may differ only in members that it leaves unset.
"""

import contextlib
import os
import sys

import numpy as np
import pyopencl as cl

from tests.lanes.builtins.machines import Driven, DriverProcess, driver_queue
from tests.lanes.planted.catalogue import BUGS, VALUE_BUGS

RACES = [case for case in BUGS if case.kind == "data-race" and "cmpxchg" not in case.source(False)]
CASES = [case for case in VALUE_BUGS if case.kind != "assertion"] + RACES


def device_name():
    device = driver_queue().device
    return f"{device.name} ({device.platform.version})"


def on_device(case, fixed):
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a kernel's printf stays out of the table
    args = case.arguments(*np.zeros((2, case.items), np.int32))
    try:
        machine = Driven(case.source(fixed), " ".join(case.options))
        result = machine.run("k", args, case.items, None if case.left_to_driver else case.group)
    except cl.Error as error:
        print(f"{case}: {error}", flush=True)
        os._exit(1)  # a GPU's context is of no use after a fault
    return result.arrays[0]


def differences(driver, case, fixed):
    """Return a table's cells for the elements of `out` that differ, or None if none does."""
    ours, theirs = case.run(fixed)[0], driver.call(on_device, case, fixed)
    if theirs is None:
        return ["", "", "fails"]
    places = np.flatnonzero(ours != theirs)
    if not places.size:
        return None
    shown = places[[0, -1]] if places.size > 1 else places
    return [
        f"{places.size} of {ours.size}, at {', '.join(map(str, shown))}",
        *(", ".join(map(str, values[shown])) for values in (ours, theirs)),
    ]


def main():
    parted = 0
    with contextlib.closing(DriverProcess()) as driver:
        print(f"Device: {driver.call(device_name)}\n")
        print("| kind | bug | elements that differ | simulator | device | corrected twin |")
        print("|---|---|---|---|---|---|")
        for case in CASES:
            if cells := differences(driver, case, fixed=False):
                twin = differences(driver, case, fixed=True)
                cells = [case.kind, case.name.replace("_", " "), *cells]
                print(f"| {' | '.join(cells)} | {'; '.join(twin or ['equal'])} |", flush=True)
                parted += 1
    print(f"\nThe values part on {parted} of {len(CASES)} bugs. The device hides the others.")


if __name__ == "__main__":
    main()
