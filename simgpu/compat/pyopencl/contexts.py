"""The platform, its devices, and contexts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from simgpu.compat.pyopencl.calls import entry
from simgpu.compat.pyopencl.errors import unsigned
from simgpu.compat.pyopencl.objects import Wrapper, inner, pythonic
from simgpu.compat.pyopencl.wording import Wording
from simgpu.driver import constants as cl
from simgpu.driver import contexts, devices
from simgpu.driver.errors import Refusal


class Platform(Wrapper[devices.Platform], wraps=devices.Platform, query="clGetPlatformInfo"):
    @entry("clGetDeviceIDs")
    def get_devices(self, device_type: int = cl.device_type.ALL) -> Any:
        return pythonic(self._inner.devices_of(unsigned(device_type, "device_type")))


class Device(Wrapper[devices.Device], wraps=devices.Device, query="clGetDeviceInfo"):
    @entry("clCreateSubDevices")
    def create_sub_devices(self, properties: object) -> None:
        self._inner.partition()


def get_platforms() -> list[Platform]:
    return [Platform._owning(devices.platform())]


def unload_platform_compiler(platform: Platform) -> None:
    """It is only a hint."""
    inner(platform, Platform, "platform")


def inner_devices(given: Iterable[Device] | None) -> list[devices.Device]:
    return [inner(device, Device, "each device") for device in given or ()]


def _properties(given: Iterable[Any] | None) -> contexts.Properties:
    pairs = []
    for pair in given or ():
        if len(pair) != 2:
            raise Refusal("INVALID_VALUE", "each property is a pair of a name and a value")
        is_platform = pair[0] == cl.context_properties.PLATFORM
        pairs.append((pair[0], inner(pair[1], Platform, "PLATFORM") if is_platform else pair[1]))
    return pairs


def bypass_binary_cache() -> None:
    """Our binaries are source, so a cache on disk would only add a way to go stale."""
    from pyopencl import characterize

    if characterize.has_src_build_cache.__module__ == characterize.__name__:
        vars(characterize)["has_src_build_cache"] = lambda dev: True


class Context(Wrapper[contexts.Context], wraps=contexts.Context):
    @entry("clCreateContext")
    def __init__(
        self,
        devices: Iterable[Device] | None = None,
        properties: Iterable[Any] | None = None,
        dev_type: int | None = None,
    ) -> None:
        pairs = _properties(properties)
        if devices is None:
            platform = contexts.platform_in(pairs) or get_platforms()[0]._inner
            chosen = platform.some_devices_of(
                cl.device_type.DEFAULT if dev_type is None else dev_type
            )
        elif dev_type is not None:
            raise Refusal("INVALID_VALUE", "one of 'devices' or 'dev_type' must be None")
        else:
            chosen = inner_devices(devices)
        self._own(contexts.Context.create(chosen, pairs, Wording()))

    def _own(self, inner: contexts.Context) -> None:
        bypass_binary_cache()
        super()._own(inner)

    @entry("clGetContextInfo")
    def get_info(self, param: int) -> Any:
        if param == cl.context_info.PROPERTIES:
            return [(name, pythonic(value)) for name, value in self._inner.properties]
        return super().get_info(param)
