"""What a backend must do, and what it may do besides.

The core checks arguments, keeps data coherent and pools memory, so a backend does none of that.
It enqueues under one lock, but calls `build`, `wait`, `finish` and `poll` outside it, from any
thread. No method that enqueues may wait for the device.

A method that raises a `simgpu.Error` has enqueued nothing. One that is interrupted by any other
exception, such as Ctrl-C, has enqueued all of its command or none of it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from simgpu.backend import features
from simgpu.backend.fft import FFT
from simgpu.backend.hosting import Hosting
from simgpu.backend.inspection import Inspection
from simgpu.backend.operands import (
    Argument,
    Bytes,
    Handle,
    MarkerKind,
    MemoryKind,
    Mode,
    NDRange,
    Order,
    Window,
)
from simgpu.backend.signature import Signature
from simgpu.errors import Finding, Site, UnsupportedError


@dataclass(frozen=True)
class Limits:
    """What a device can hold and run. Sizes of memory are in bytes."""

    global_memory: int
    max_allocation: int
    local_memory: int
    constant_memory: int
    alignment: int
    max_work_group_size: int
    max_work_item_sizes: tuple[int, ...]
    fp64: bool
    unified_memory: bool
    compute_units: int = 1
    opencl: str = "1.2"
    """Either "1.2" or "3.0". OpenCL 2 counts as 3.0, with the features that 2 requires."""
    extensions: frozenset[str] = features.BASIC
    """With the optional features of OpenCL 3.0. Whether `double` exists is for `fp64` to say."""
    warp_size: int = 32
    """How many work-items run in step. It is also the size of a sub-group."""
    sector_bytes: int = 32
    """The unit in which global memory is fetched."""
    local_banks: int = 32

    @property
    def simulated_extensions(self) -> frozenset[str]:
        """The extensions and features that the simulator offers in place of this device."""
        return features.offered(self.extensions, self.opencl, self.fp64)


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    limits: Limits
    peers: frozenset[int] = frozenset()
    """The other devices whose memory this device's commands can reach."""


@dataclass(frozen=True)
class Settings:
    """What an entry point in the group `simgpu.backends` is called with."""

    selector: str = ""
    """The text after the colon in the backend's name."""
    profile: str = "discrete"
    seed: int = 0
    step_limit: int | None = None
    report: Callable[[Finding], object] = lambda finding: None
    """Takes a finding, from any thread. It never raises and never calls the backend."""
    timing: bool = True
    """If not, no command is timed, so a backend need not pay for profiling."""
    checks: frozenset[str] = frozenset()
    """The user has asked for these optional checks. A backend ignores those that it lacks."""
    counters: bool = False
    record: bool = False
    """A backend with `Inspection` then keeps what it needs to answer. Any other ignores both."""


class Program(Protocol):
    """Built source."""

    @property
    def signatures(self) -> Mapping[str, Signature]: ...

    def kernel(self, name: str) -> Handle:
        """Return what `launch` takes. It is asked for once."""

    def dtype_of(self, type_name: str) -> np.dtype[Any] | None:
        """Return the layout of a type of the source, if it is known."""


class Guard(Protocol):
    """Watches a host array that may change only through the library, for as long as it lives."""

    def check(self, window: Window, site: Site) -> None:
        """Report an `unmapped-write` if the window changed behind the library's back."""

    def accept(self, window: Window) -> None:
        """Take note of a rightful change."""


class Audit(Protocol):
    """Optional: a backend that looks for bugs is told what happens outside its commands."""

    def guard(self, array: Bytes) -> Guard: ...

    def poison(self, window: Window) -> None:
        """The host is about to see these bytes, which were never written."""

    def written(self, window: Window) -> None:
        """The host has written every one of these bytes."""

    def copied(self, dst: Window, src: Window) -> None:
        """The host has copied between two of its arrays; never-written bytes stay so."""

    def recycle(self, memory: Handle, nbytes: int, site: Site) -> Handle:
        """Return the handle under which a pooled allocation starts a new, never-written life."""


class Integrity(Protocol):
    """Optional, with `Audit`: the backend knows which results and host bytes cannot be trusted."""

    def check_result(self, event: Handle) -> None:
        """Raise `BackendError` if a command that was waited for was stopped halfway."""

    def check_host(self, window: Window) -> None:
        """The user is about to see these bytes. Raise `BackendError` if such a command left any."""

    def watch_kernels(self, listener: Callable[[str, bool], None]) -> None:
        """Pass each launch's kernel name to `listener`, with False and, once it has run, True."""

    def run_pending(self) -> None:
        """Run what can run, and report its findings. Unlike a wait, that orders nothing."""

    def cancel_kernels(self) -> None:
        """Have every kernel that has not started count as stopped, without running."""

    def check_kept(self, guard: Guard, window: Window, lent: Site) -> None:
        """Report an `unmapped-write` if the window changed since the block at `lent` ended."""


class Faults(Protocol):
    """Optional: commands fail on request, and the backend goes on afterwards."""

    def inject(self, what: str, nth: int, times: int) -> None: ...

    def recover(self) -> frozenset[int]:
        """Stop the failures that were raised from spreading further. Return the lost devices."""

    def failed(self, event: Handle) -> bool:
        """Say whether a failure that `recover` has dealt with kept this command from running."""


class UserEvents(Protocol):
    """Optional: events that the host completes."""

    def create(self, site: Site, serial: int) -> Handle: ...

    def complete(self, event: Handle, *, failed: bool = False) -> None: ...


class Comparison(Protocol):
    """Optional: results are compared with those of a second device."""

    @property
    def bytes_compared(self) -> int: ...

    @property
    def bytes_not_compared(self) -> int: ...

    def tolerance(self, rtol: float | None, atol: float | None) -> AbstractContextManager[None]:
        """Change how far floats may differ, for the commands this thread enqueues in the block."""


class Backend(ABC):
    """Devices, memory, commands and events. Every failure is a `simgpu.Error`."""

    name: str
    devices: Sequence[DeviceInfo]

    audit: Audit | None = None
    integrity: Integrity | None = None
    faults: Faults | None = None
    user_events: UserEvents | None = None
    comparison: Comparison | None = None
    hosting: Hosting | None = None
    inspection: Inspection | None = None
    pin: Callable[[int], Bytes] | None = None
    """Optional: allocates pinned host memory, which lives as long as the array does."""

    def fft(self) -> FFT:
        """Optional: return the FFT capability. It is asked for once."""
        raise UnsupportedError(f"the {self.name} backend has no FFT")

    @abstractmethod
    def create_queue(self, device: int, out_of_order: bool, name: str) -> Handle: ...

    @abstractmethod
    def allocate(self, device: int, nbytes: int, kind: MemoryKind, site: Site) -> Handle:
        """Return at least one byte of memory, or raise `OutOfMemoryError`."""

    @abstractmethod
    def use_host(self, device: int, array: Bytes, site: Site) -> Handle:
        """Return memory that starts with the bytes of `array`, and that maps to `array`."""

    @abstractmethod
    def free(self, memory: Handle) -> None:
        """Release memory once the commands already enqueued on it are over."""

    @abstractmethod
    def build(self, source: str, options: Sequence[str], name: str) -> Program:
        """Build for every device, or raise `BuildError`."""

    @abstractmethod
    def copy(self, order: Order, dst: Window, src: Window) -> Handle:
        """Copy between windows of one shape that share no byte, keeping host arrays alive.

        Between allocations the strides are arbitrary, and those of `src` may be zero. With a
        host array on either side, both windows are crops of C-order arrays.
        """

    @abstractmethod
    def fill(self, order: Order, dst: Window, pattern: bytes) -> Handle:
        """Repeat `pattern`, whose length divides the last axis, over a window of an allocation."""

    @abstractmethod
    def launch(
        self, order: Order, kernel: Handle, args: Sequence[Argument], sizes: NDRange
    ) -> Handle: ...

    @abstractmethod
    def map(self, order: Order, window: Window, mode: Mode) -> tuple[Bytes, Handle]:
        """Return an array that holds a flat window's data once the event is complete."""

    @abstractmethod
    def unmap(self, order: Order, memory: Handle, array: Bytes) -> Handle: ...

    @abstractmethod
    def marker(self, order: Order, kind: MarkerKind) -> Handle:
        """Enqueue a command that only waits: for `order.after`, or with none for the whole queue.

        A "barrier" also holds back the later commands of an out-of-order queue. A "listed"
        marker stands for an empty command, and need not wait for the whole queue.
        """

    @abstractmethod
    def wait(self, events: Sequence[Handle]) -> None:
        """Block until the commands are over; raise `BackendError` if one failed."""

    @abstractmethod
    def finish(self, queue: Handle) -> None:
        """Wait for all that is in the queue."""

    @abstractmethod
    def poll(self, event: Handle) -> bool:
        """Say whether `wait` would return at once. Polling again and again ends in True."""

    @abstractmethod
    def finished(self, event: Handle) -> bool:
        """Say whether the host may rely on a command being over, without waiting or advancing."""

    @abstractmethod
    def times(self, event: Handle) -> tuple[float, float]:
        """Return when a command that was waited for started and ended, in seconds."""

    @abstractmethod
    def close(self) -> None:
        """Let go of everything. All queues are finished and all memory is freed by now."""
