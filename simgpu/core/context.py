"""The way in: a backend, its devices, and the buffers and programs made on them."""

from __future__ import annotations

import numbers
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from simgpu.backend.contract import Settings
from simgpu.backend.loader import open_backend, suggestion
from simgpu.backend.memcpy import copy_array
from simgpu.core.alloc.device import Pool
from simgpu.core.buffer import Buffer, new_buffer
from simgpu.core.explicit.device import Device
from simgpu.core.explicit.memory import Explicit, host_bytes, plain_dtype
from simgpu.core.kernels.elementwise import Elementwise
from simgpu.core.kernels.program import Options, Program, build_program
from simgpu.core.layout import Layout, dense_order, integer
from simgpu.core.managed import assign
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import HOST, PATTERN
from simgpu.core.stream.findings import Findings
from simgpu.core.stream.stats import Stats
from simgpu.core.tracing.recorder import Trace
from simgpu.errors import ArgumentError, BackendError, Finding, Site

ShapeLike = int | tuple[int, ...] | list[int]
_FAULTS = ("alloc", "copy", "launch", "device")


@dataclass(frozen=True)
class LiveAllocation:
    """Device memory in use, and the line that made its `Buffer` or `Memory`."""

    nbytes: int
    device: Device
    site: Site


class Supervisor(Protocol):
    """Oversees every context of a script that `simgpu run` runs. They collect their findings."""

    trace: bool

    def adopt(self, context: Context) -> None: ...


supervisor: Supervisor | None = None


def _positive(value: Any, what: str) -> int:
    number = integer(value, what)
    if number < 1:
        raise ArgumentError(f"{what} must be at least 1, not {number}")
    return number


def _seed(given: Any) -> int:
    if given is not None:
        return integer(given, "seed")
    text = os.environ.get("SIMGPU_SEED", "").strip() or "0"
    try:
        return int(text)
    except ValueError:
        raise ArgumentError(f"SIMGPU_SEED must be an integer, not {text!r}") from None


class Context:
    """A backend with its devices. Every method is thread-safe.

    `backend`, `profile` and `seed` default to `SIMGPU_BACKEND`, `SIMGPU_PROFILE` and
    `SIMGPU_SEED`, and then to "sim", "discrete" and 0.
    """

    def __init__(
        self,
        backend: str | None = None,
        *,
        profile: str | os.PathLike[str] | None = None,
        seed: int | None = None,
        memory_limit: int | None = None,
        on_finding: Literal["raise", "collect"] = "raise",
        step_limit: int | None = None,
        trace: bool = False,
    ) -> None:
        if backend is None:
            backend = os.environ.get("SIMGPU_BACKEND") or "sim"
        if profile is None:
            profile = os.environ.get("SIMGPU_PROFILE") or "discrete"
        if not isinstance(backend, str) or not isinstance(profile, str | os.PathLike):
            raise ArgumentError('backend is a name such as "sim"; profile is a name or a path')
        if on_finding not in ("raise", "collect"):
            raise ArgumentError(f'on_finding must be "raise" or "collect", not {on_finding!r}')
        if memory_limit is not None:
            memory_limit = _positive(memory_limit, "memory_limit")
        if step_limit is not None:
            step_limit = _positive(step_limit, "step_limit")
        if supervisor is not None:
            on_finding, trace = "collect", trace or supervisor.trace
        seed = _seed(seed)
        findings = Findings(collect=on_finding == "collect", replay=f"SIMGPU_SEED={seed}")
        settings = Settings("", os.fspath(profile), seed, step_limit, findings.report)
        self._attach(MemoryManager(open_backend(backend, settings), findings, memory_limit, trace))

    def _attach(self, runtime: MemoryManager) -> None:
        self._runtime = runtime
        self._commands = self._runtime.commands
        self._explicit = Explicit(self._runtime)
        self._devices = [Device(self._explicit, n) for n in range(len(self._runtime.limits))]
        self._pool = Pool(self._commands, self._runtime.allocator)
        if supervisor is not None:
            supervisor.adopt(self)

    @property
    def backend(self) -> str:
        return self._runtime.backend.name

    @property
    def devices(self) -> list[Device]:
        return list(self._devices)

    @property
    def device(self) -> Device:
        return self._devices[0]

    @property
    def pool(self) -> Pool:
        return self._pool

    def __repr__(self) -> str:
        names = ", ".join(device.name for device in self._devices)
        return f"<simgpu.Context {self.backend}{', closed' * self._commands.closed}: {names}>"

    # Buffers

    def empty(self, shape: ShapeLike, dtype: DTypeLike = np.float32) -> Buffer:
        """Return a buffer that was never written."""
        return new_buffer(self._runtime, shape, dtype, 0)

    def zeros(self, shape: ShapeLike, dtype: DTypeLike = np.float32) -> Buffer:
        """Return a buffer of zeros, which is filled where it is first used."""
        buffer = new_buffer(self._runtime, shape, dtype, PATTERN)
        buffer._storage.pattern = bytes(buffer.dtype.itemsize)
        return buffer

    def full(self, shape: ShapeLike, value: Any, dtype: DTypeLike = np.float32) -> Buffer:
        """Return a buffer of one value, which is filled where it is first used."""
        buffer = new_buffer(self._runtime, shape, dtype, PATTERN)
        buffer._storage.pattern = assign.pattern_of(value, buffer.dtype)
        return buffer

    def array(self, data: ArrayLike | Buffer, dtype: DTypeLike | None = None) -> Buffer:
        """Return a buffer with a copy of `data`, which moves to a device when it is used there."""
        try:
            values = np.asarray(data, None if dtype is None else plain_dtype(dtype).base)
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"cannot make an array of this data: {error}") from None
        element = plain_dtype(values.dtype)
        buffer = new_buffer(
            self._runtime,
            values.shape,
            element if element.isnative else element.newbyteorder("="),
            HOST,
        )
        copy_array(buffer._storage.host_view(buffer._layout, buffer.dtype), values)
        return buffer

    def wrap(self, array: NDArray[Any]) -> Buffer:
        """Adopt `array` as a buffer's host side, with no copy. Touch it only in `host()` now."""
        if not isinstance(array, np.ndarray):
            raise ArgumentError(
                f"wrap() takes a NumPy array; copy {type(array).__name__} with array()"
            )
        axes = dense_order(Layout(0, array.shape, array.strides, array.itemsize))
        if axes is None:
            raise ArgumentError(
                "wrap() needs an array without gaps; wrap the whole array and slice the Buffer,"
                " or copy it with array()"
            )
        dense = array.transpose(axes)
        data = host_bytes(dense, "the wrapped array", writable=True)
        buffer = new_buffer(self._runtime, dense.shape, dense.dtype, HOST)
        buffer._storage.host = data
        audit = self._runtime.backend.audit
        if audit is not None and data.size:
            buffer._storage.guard = audit.guard(data)
        return buffer.transpose(np.argsort(axes).tolist())

    # Kernels

    def program(
        self, source: str | os.PathLike[str], *, options: Options = "", name: str | None = None
    ) -> Program:
        """Build OpenCL C from a `str` of code or from a path. Its kernels are its attributes."""
        return build_program(self._explicit, source, options, name)

    def elementwise(self, arguments: str, operation: str, *, preamble: str = "") -> Elementwise:
        """Build a kernel that runs `operation` for each index `i` of its first buffer."""
        return Elementwise(self._explicit, arguments, operation, preamble)

    # What happened

    @property
    def stats(self) -> Stats:
        with self._commands.lock:
            self._commands.drain()
            counters, comparison = self._commands.counters, self._runtime.backend.comparison
            counters.cached_bytes = sum(each.cached for each in self._runtime.allocator.accounts)
            if comparison is not None:
                counters.bytes_compared = comparison.bytes_compared
                counters.bytes_not_compared = comparison.bytes_not_compared
            return counters.snapshot()

    def live(self) -> list[LiveAllocation]:
        """Return the device allocations in use."""
        with self._commands.lock:
            self._commands.drain()
            return [
                LiveAllocation(block.nbytes, self._devices[block.device], block.site)
                for block in self._runtime.allocator.live
            ]

    @property
    def findings(self) -> list[Finding]:
        """What was found so far. Commands that no wait has covered may hold more."""
        with self._commands.lock:
            self._commands.drain()
        return self._commands.findings.all()

    @property
    def trace(self) -> Trace:
        if self._commands.recorder is None:
            raise ArgumentError("nothing was recorded; make the context with Context(trace=True)")
        return Trace(self._commands.recorder)

    def allow(self, kind: str, kernel: str | None = None, line: int | None = None) -> None:
        """Silence an intended finding. `line` is the kernel's, or else the Python line."""
        self._commands.findings.allow(kind, kernel, line)

    def tolerance(
        self, rtol: float | None = None, atol: float | None = None
    ) -> AbstractContextManager[None]:
        """Change, for a `with` block, how far floats may differ under `check`; else do nothing."""
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not (isinstance(value, numbers.Real) and value >= 0):
                raise ArgumentError(f"{name} must be a number from 0 up, not {value!r}")
        comparison = self._runtime.backend.comparison
        return nullcontext() if comparison is None else comparison.tolerance(rtol, atol)

    def inject(self, what: str, nth: int = 1, times: int = 1) -> None:
        """Fail the `nth` next "alloc", "copy" or "launch", or lose the "device" of that command."""
        if what not in _FAULTS:
            raise ArgumentError(f"cannot inject {what!r}; {suggestion(str(what), _FAULTS)}")
        nth, times = _positive(nth, "nth"), _positive(times, "times")
        self._commands.locked(self._runtime.inject, what, nth, times)

    # Ending

    def finish(self) -> None:
        """Wait for every command of every queue."""
        self._commands.finish()

    def release_all(self) -> None:
        """Write device-only data back, then free the buffers' device memory and the cache."""
        self._runtime.release_all()

    def close(self) -> None:
        """Finish, free everything, and raise what is left to raise."""
        commands = self._commands
        if commands.closed:
            return
        try:
            self._drain()
        finally:
            with commands.lock:
                if not commands.closed:
                    self._release()
        commands.findings.deliver()

    def _drain(self) -> None:
        """Wait for every queue, even past one that fails."""
        failures = []
        for queue in self._commands.busy_queues():
            try:
                self._commands.await_queue(queue)
            except BackendError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _release(self) -> None:
        runtime = self._runtime
        try:
            self._commands.drain()
            for allocation in list(self._explicit.allocations):
                self._explicit.abandon(allocation)
            for storage in runtime.residency.storages():
                storage.replicas, storage.hot = (), None
            runtime.residency.discard(list(runtime.residency.replicas))
            runtime.residency.empty_caches()
            runtime.trim_host()
        finally:
            self._commands.closed = True
            runtime.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._commands.findings.muted_by(error):
            self.close()
