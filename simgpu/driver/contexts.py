"""Contexts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from simgpu.driver import calls
from simgpu.driver import constants as cl
from simgpu.driver.addresses import Addresses
from simgpu.driver.devices import Device, Platform
from simgpu.driver.errors import Refusal, Unsupported
from simgpu.driver.heap import Heap
from simgpu.driver.machine import Machine
from simgpu.driver.objects import Counted
from simgpu.driver.queries import Answers
from simgpu.driver.wording import Wording

Properties = Sequence[tuple[int, Any]]
_GRAPHICS = range(0x2008, 0x200D)
"""The properties that name an OpenGL context or display."""


def platform_in(properties: Properties) -> Platform | None:
    """Check the properties of a context, and return the platform that they name."""
    names = [name for name, _ in properties]
    for name in names:
        if name in _GRAPHICS:
            raise Unsupported("OpenGL sharing", "use a real driver")
        if name not in cl.names(cl.context_properties) or names.count(name) > 1:
            raise Refusal("INVALID_PROPERTY", f"the property {name:#x} is unknown, or given twice")
    return dict(properties).get(cl.context_properties.PLATFORM)


class Context(Counted):
    noun, invalid, queries = "context", "INVALID_CONTEXT", cl.context_info

    def __init__(
        self, machine: Machine, devices: Sequence[Device], properties: Properties = ()
    ) -> None:
        super().__init__(machine)
        self.devices = list(devices)
        self.properties = list(properties)
        self.heap = Heap(machine, [device.limits for device in devices], devices[0].index)
        self.shared: Addresses[Any] = Addresses()
        """Its allocations of shared virtual memory."""
        self.queue_names: set[str] = set()
        self.closes_at_once = False
        """Else its pending commands run later, since Python may drop it as Ctrl-C unwinds."""

    @classmethod
    def create(cls, devices: Iterable[Device], properties: Properties, wording: Wording) -> Context:
        chosen, platform = list(dict.fromkeys(devices)), platform_in(properties)
        if not chosen:
            raise Refusal("INVALID_VALUE", "a context needs at least one device")
        platform = platform or chosen[0].platform
        if any(device.platform is not platform for device in chosen):
            raise Refusal("INVALID_DEVICE", "the devices of a context must be of one platform")
        return cls(Machine.start(platform.profile, wording), chosen, properties)

    def _delete(self) -> None:
        self.machine.abandoned = True
        if self.closes_at_once:
            calls.when_safe(self.machine.close)

    def answers(self) -> Answers:
        flat = [item for pair in self.properties for item in pair]
        return {
            "REFERENCE_COUNT": self.references,
            "DEVICES": self.devices.copy,
            "NUM_DEVICES": len(self.devices),
            "PROPERTIES": [*flat, 0] if flat else [],
        }

    def own_device(self, device: Device) -> Device:
        if device not in self.devices:
            raise Refusal("INVALID_DEVICE", "the device is not one of the context's")
        return device

    def check_owns(self, other: Counted, what: str) -> None:
        if other.machine is not self.machine:
            raise Refusal("INVALID_CONTEXT", f"{what} belongs to another context")
