"""Contexts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from simgpu.compat.pyopencl import constants as cl
from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.devices import Device, Platform, get_platforms
from simgpu.compat.pyopencl.errors import Refusal, expect, unsupported
from simgpu.compat.pyopencl.objects import Addressed, answer
from simgpu.compat.pyopencl.session import Session


def _platform_of(properties: list[Any]) -> Platform | None:
    platform = None
    for pair in properties:
        if len(pair) != 2:
            raise Refusal("INVALID_VALUE", "each property is a pair of a name and a value")
        if pair[0] != cl.context_properties.PLATFORM:
            raise unsupported("OpenGL sharing or vendor properties", "give only PLATFORM")
        platform = expect(pair[1], Platform, "the PLATFORM property")
    return platform


def _bypass_binary_cache(context: Any) -> None:
    """Our binaries are source, so a cache on disk would only add a way to go stale."""
    from pyopencl import characterize

    asked = getattr(characterize, "has_src_build_cache", None)
    if asked is None:  # the oldest releases
        context.cache_dir = False
    elif asked.__module__ == characterize.__name__:
        vars(characterize)["has_src_build_cache"] = lambda dev: True


class Context(Addressed):
    @entry("clCreateContext")
    def __init__(
        self,
        devices: Iterable[Device] | None = None,
        properties: Iterable[Any] | None = None,
        dev_type: int | None = None,
    ) -> None:
        self._properties = list(properties or ())
        platform = _platform_of(self._properties)
        if devices is None:
            wanted = cl.device_type.DEFAULT if dev_type is None else dev_type
            devices = (platform or get_platforms()[0]).get_devices(wanted)
            if not devices:
                raise Refusal("DEVICE_NOT_FOUND", "every simulated device has device_type.GPU")
        elif dev_type is not None:
            raise Refusal("INVALID_VALUE", "one of 'devices' or 'dev_type' must be None")
        self._devices = list(dict.fromkeys(expect(d, Device, "each device") for d in devices))
        if not self._devices:
            raise Refusal("INVALID_VALUE", "a context needs at least one device")
        platform = platform or self._devices[0]._platform
        if any(device._platform is not platform for device in self._devices):
            raise Refusal("INVALID_DEVICE", "the devices of a context must be of one platform")
        _bypass_binary_cache(self)
        capacity = sum(device._limits.global_memory for device in self._devices)
        self._session = Session(self, platform._profile, capacity)

    @entry("clGetContextInfo")
    def get_info(self, param: int) -> Any:
        answers = {
            "REFERENCE_COUNT": 1,
            "DEVICES": self._devices.copy,
            "NUM_DEVICES": len(self._devices),
            "PROPERTIES": self._properties.copy,
        }
        return answer(cl.context_info, param, answers)

    def _own_device(self, device: object) -> Device:
        if (checked := expect(device, Device, "device")) not in self._devices:
            raise Refusal("INVALID_DEVICE", "the device is not one of the context's")
        return checked

    def _check_owns(self, other: Context, what: str) -> None:
        if other is not self:
            raise Refusal("INVALID_CONTEXT", f"{what} belongs to another context")
