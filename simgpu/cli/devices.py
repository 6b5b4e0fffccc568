"""`simgpu devices` lists the simulated machines and the real devices."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from simgpu import config
from simgpu.errors import Error

if TYPE_CHECKING:
    from simgpu.backend.contract import DeviceInfo


def add_parser(add: Callable[..., ArgumentParser]) -> ArgumentParser:
    return add("devices", help="list simulated and real devices")


def _size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _lines(devices: Sequence[DeviceInfo]) -> list[str]:
    lines = []
    for index, device in enumerate(devices):
        limits = device.limits
        facts = [
            _size(limits.global_memory) + " unified" * limits.unified_memory,
            f"local {_size(limits.local_memory)}",
            f"groups of {limits.max_work_group_size}",
            "fp64" if limits.fp64 else "no fp64",
        ]
        if device.peers:
            facts.append(f"peers {' '.join(map(str, sorted(device.peers)))}")
        lines.append(f"  {index}  {device.name}: {', '.join(facts)}")
    return lines


def main(args: Namespace) -> int:
    from simgpu.backend.contract import Settings
    from simgpu.backend.loader import installed, open_backend
    from simgpu.backend.profile import SHIPPED, load_profile

    lines = []
    for profile in dict.fromkeys([*SHIPPED, config.profile()]):
        lines += [f"sim, profile {profile}", *_lines(load_profile(profile).devices)]
    # `check` has the devices of `opencl`. Selectors find those of a second platform.
    choices = [name for name in sorted(installed()) if name not in ("sim", "check")]
    seen = []
    for choice in [*choices, "opencl:gpu", "opencl:cpu"]:
        try:
            backend = open_backend(choice, Settings())
        except Error as error:
            if choice in choices:
                lines += [choice, f"  not available: {error}"]
            continue
        if choice in choices or backend.devices not in seen:
            seen.append(backend.devices)
            lines += [choice, *_lines(backend.devices)]
        backend.close()
    print("\n".join(lines))
    return 0
