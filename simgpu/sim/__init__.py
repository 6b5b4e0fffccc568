"""The simulated device: deferred commands, a virtual clock, and the host-side findings."""

from simgpu.backend.contract import Backend, Settings
from simgpu.backend.profile import load_profile
from simgpu.errors import ArgumentError
from simgpu.sim.backend import SimBackend


def open_backend(settings: Settings) -> Backend:
    if settings.selector:
        raise ArgumentError(
            f"the sim backend takes no selector; for a machine pass profile={settings.selector!r}"
        )
    return SimBackend(load_profile(settings.profile), settings)
