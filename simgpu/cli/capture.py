"""Measures real devices, and describes them as a profile."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable

import numpy as np

from simgpu.backend.profile import Profile, Speeds, format_profile
from simgpu.core.context import Context
from simgpu.core.explicit.device import Device
from simgpu.core.handle import record_of
from simgpu.core.stream.events import Event

_SAMPLE_BYTES = 32 << 20
_TOUCH = "__kernel void touch(__global uchar *p) { p[get_global_id(0)] = 1; }"


def _best(command: Callable[[], Event], repeats: int = 3) -> float:
    """Return the least time from enqueue to the end of the wait, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        command().wait()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _sample_size(device: Device) -> int:
    return min(_SAMPLE_BYTES, device.limits.max_allocation // 4)


def _speeds(context: Context, device: Device) -> Speeds:
    size, queue = _sample_size(device), device.queue
    touch = context.program(_TOUCH)["touch"]
    pageable = np.ones(size, np.uint8)
    pinned = record_of(context).manager.host_memory.for_storage(size)[0]
    pinned[:] = 1

    def rate(amount: int, command: Callable[[], Event]) -> float:
        return _rounded(amount / _best(command))

    with device.alloc(size) as memory, device.alloc(size) as other:
        return Speeds(
            # OpenCL cannot be asked for engines. A discrete card has one for each direction.
            copy_engines=1 if device.limits.unified_memory else 2,
            compute_engines=1,
            launch_latency=_rounded(_best(lambda: touch(memory, global_size=1, queue=queue), 20)),
            copy_latency=_rounded(_best(lambda: queue.copy(pageable[:1], memory[:1]), 20)),
            pinned_bandwidth=rate(size, lambda: queue.copy(memory, pinned)),
            upload_bandwidth=rate(size, lambda: queue.copy(memory, pageable)),
            download_bandwidth=rate(size, lambda: queue.copy(pageable, memory)),
            memory_bandwidth=rate(2 * size, lambda: queue.copy(other, memory)),
            work_item_rate=rate(size, lambda: touch(memory, global_size=size, queue=queue)),
        )


def _link(one: Device, other: Device) -> float:
    size = min(_sample_size(one), _sample_size(other))
    one.enable_peer_access(other)
    with one.alloc(size) as near, other.alloc(size) as far:

        def fetch() -> Event:
            return one.queue.copy(near, far, after=[other.queue.fill(far, np.uint8(1))])

        return _rounded(size / _best(fetch))


def capture(backend: str) -> str:
    """Return a profile, as TOML, with the limits and the measured speeds of a backend's devices."""
    with Context(backend) as context:
        devices = context.devices
        links = {
            (first, second): _link(devices[first], devices[second])
            for first, second in itertools.combinations(range(len(devices)), 2)
            if devices[first].can_access_peer(devices[second])
        }
        speeds = tuple(_speeds(context, device) for device in devices)
        return format_profile(
            Profile(tuple(record_of(device).info for device in devices), speeds, links)
        )
