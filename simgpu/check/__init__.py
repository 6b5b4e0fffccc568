"""The check backend: a real device follows the simulator, and their results are compared.

`CheckBackend` holds the simulator and any other backend, and knows the second only by the contract.
The simulator schedules as it always does. Each command has a `Lockstep` that repeats it on the
device, under the simulator's device lock, and both sides then go on from the device's values.
"""

import dataclasses

from simgpu.backend import loader
from simgpu.backend.contract import Backend, Settings
from simgpu.check.backend import CheckBackend


def open_backend(settings: Settings) -> Backend:
    """The selector names another backend, with its own selector, or else an OpenCL device."""
    choice = settings.selector
    if not choice or loader.backend_name(choice) not in loader.installed().keys() - {"check"}:
        choice = f"opencl:{choice}"
    return CheckBackend(
        loader.open_backend(choice, dataclasses.replace(settings, timing=False)), settings
    )
