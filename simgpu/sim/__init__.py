"""The simulated device: deferred commands, a virtual clock, and the host-side findings.

A command waits in the `scheduler` until the host waits, and then runs in an order that the seed
picks. Running is not ordering: vector clocks (`ordering`) say what happens before what, and `races`
checks each access against them, as FastTrack does for threads.

There are two locks, taken in this order. The device's is held while a command runs, so that only
that command touches the bytes of allocations. The scheduler's guards all other state, and is never
held while a kernel runs. A command that is interrupted stays pending, and goes on from its last
safe step; a kernel cannot, so what it may have written is marked in `losses`.
"""

from simgpu.backend.contract import Backend, Settings
from simgpu.backend.profile import load_profile
from simgpu.errors import ArgumentError, shown
from simgpu.sim.backend import SimBackend


def open_backend(settings: Settings) -> Backend:
    if settings.selector:
        raise ArgumentError(
            "the sim backend takes no selector; for a machine pass"
            f" profile={shown(settings.selector)}"
        )
    return SimBackend(load_profile(settings.profile), settings)
