"""The way in: a backend, its devices, and the buffers and programs made on them."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from simgpu import config, oversight
from simgpu.backend.contract import Backend, Settings
from simgpu.backend.loader import open_backend
from simgpu.backend.memcpy import copy_array
from simgpu.core import notebook
from simgpu.core.alloc.device import Allocator, Pool
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.device import Device
from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.handle import PublicHandle
from simgpu.core.kernels.elementwise import Elementwise
from simgpu.core.kernels.program import Options, Program, build
from simgpu.core.kernels.reduction import Reduction
from simgpu.core.layout import Layout, dense_order
from simgpu.core.managed import host_access
from simgpu.core.managed.manager import MemoryManager
from simgpu.core.managed.storage import HOST, PATTERN
from simgpu.core.managed.view import new_view
from simgpu.core.stream.findings import Findings
from simgpu.core.stream.stats import Stats
from simgpu.core.stream.stream import Stream
from simgpu.core.tracing.recorder import Recorder
from simgpu.core.tracing.trace import Trace
from simgpu.core.validate import (
    as_array,
    flag,
    host_bytes,
    imported,
    integer,
    pattern_of,
    plain_dtype,
    positive,
)
from simgpu.errors import ArgumentError, Error, Finding, Site, shown, suggestion

ShapeLike = int | tuple[int, ...] | list[int]
_FAULTS = ("alloc", "copy", "launch", "device")


class Exporter(Protocol):
    """An array of any library that offers DLPack."""

    def __dlpack__(self) -> Any: ...


@dataclass(frozen=True)
class LiveAllocation:
    """Device memory in use, and the line that made its `Buffer` or `Memory`."""

    nbytes: int
    device: Device
    site: Site


class Runtime:
    """The record behind a `Context`. It builds the parts, wires them, and takes them down."""

    def __init__(
        self,
        backend: Backend,
        findings: Findings,
        *,
        memory_limit: int | None = None,
        trace: bool = False,
        timing: bool = True,
        profile: str = "",
    ) -> None:
        self.stream = stream = Stream(backend, findings, timing=timing)
        self.allocator = Allocator(stream, memory_limit)
        self.manager = MemoryManager(stream, self.allocator)
        self.explicit = self.manager.extension(ExplicitLevel)
        self.recorder = Recorder(self.manager, profile) if trace else None
        stream.observer = self.manager.coherence.observer = self.recorder
        stream.on_failure = self.manager.repair
        stream.on_interrupt = self.explicit.recover
        notebook.watch(stream)

    def stats(self) -> Stats:
        """Return a snapshot of the counters. This needs the lock."""
        counters, comparison = self.stream.counters, self.stream.backend.comparison
        counters.cached_bytes = sum(account.cached for account in self.allocator.accounts)
        if comparison is not None:
            counters.bytes_compared = comparison.bytes_compared
            counters.bytes_not_compared = comparison.bytes_not_compared
        return counters.snapshot()

    def close(self) -> None:
        """Finish and write results back, even past an error, and then free everything.

        An interruption leaves the context open, so that closing it again loses nothing.
        """
        stream = self.stream
        errors: list[Error] = []

        def attempt(step: Callable[..., Any], *args: Any) -> Any:
            try:
                return step(*args)
            except Error as error:
                errors.append(error)
                return None

        def drain() -> None:
            for queue in stream.busy_queues():
                attempt(stream.await_queue, queue)

        if stream.closed:
            return
        drain()
        check = attempt(stream.locked_at_once, self.manager.wrapped.write_back)
        drain()
        if check is not None:
            attempt(check)
        stream.locked_at_once(self._release)
        if errors:
            raise errors[0]
        stream.findings.deliver()

    def _release(self) -> None:
        if not self.stream.closed:
            try:
                self.explicit.close()
                self.manager.close()
            finally:
                self.stream.closed = True
                self.stream.backend.close()


class Context(PublicHandle[Runtime]):
    """A backend with its devices. Every method is thread-safe.

    `backend`, `profile` and `seed` default to `SIMGPU_BACKEND`, `SIMGPU_PROFILE` and
    `SIMGPU_SEED`, and then to "sim", "discrete" and 0. `checks` and `step_limit` default to
    `SIMGPU_CHECKS` and `SIMGPU_STEP_LIMIT`. `counters` is for `Event.counters`, and `record` for
    `Event.steps` and `Buffer.origin`.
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
        timing: bool = True,
        checks: str | Collection[str] | None = None,
        counters: bool = False,
        record: bool = False,
    ) -> None:
        if isinstance(profile, os.PathLike):
            profile = os.fspath(profile)
        if not isinstance(backend, str | None) or not isinstance(profile, str | None):
            raise ArgumentError('backend is a name such as "sim"; profile is a name or a path')
        if not isinstance(on_finding, str) or on_finding not in ("raise", "collect"):
            raise ArgumentError(f'on_finding must be "raise" or "collect", not {shown(on_finding)}')
        if memory_limit is not None:
            memory_limit = positive(memory_limit, "memory_limit")
        if step_limit is not None:
            step_limit = positive(step_limit, "step_limit")
        trace, timing = flag(trace, "trace"), flag(timing, "timing")
        if overseer := oversight.current():
            on_finding = "collect" if overseer.collects else on_finding
            trace = trace or overseer.traces
        seed = config.seed(None if seed is None else integer(seed, "seed"))
        findings = Findings(collect=on_finding == "collect", replay=f"SIMGPU_SEED={seed}")
        settings = Settings(
            profile=config.profile(profile),
            seed=seed,
            step_limit=config.step_limit(step_limit),
            report=findings.report,
            timing=timing,
            checks=config.checks(checks),
            counters=flag(counters, "counters"),
            record=flag(record, "record"),
        )
        opened = open_backend(config.backend(backend), settings)
        self._start(
            Runtime(
                opened,
                findings,
                memory_limit=memory_limit,
                trace=trace,
                timing=timing,
                profile=settings.profile,
            )
        )

    def _start(self, runtime: Runtime) -> None:
        self._record = runtime
        self._stream, self._manager = runtime.stream, runtime.manager
        self._devices = [Device(runtime.explicit, n) for n in range(len(runtime.manager.limits))]
        self._pool = Pool(runtime.stream, runtime.allocator)
        if overseer := oversight.current():
            overseer.adopt(self)

    @property
    def backend(self) -> str:
        return self._stream.backend.name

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
        return f"<simgpu.Context {self.backend}{', closed' * self._stream.closed}: {names}>"

    # Buffers

    def empty(
        self, shape: ShapeLike, dtype: DTypeLike = np.float32, *, name: str | None = None
    ) -> Buffer:
        """Return a buffer that was never written. `name` is what a trace calls it."""
        return Buffer(new_view(self._manager, shape, dtype, 0, name))

    def zeros(
        self, shape: ShapeLike, dtype: DTypeLike = np.float32, *, name: str | None = None
    ) -> Buffer:
        """Return a buffer of zeros, which is filled where it is first used."""
        return Buffer(new_view(self._manager, shape, dtype, PATTERN, name))

    def full(
        self,
        shape: ShapeLike,
        value: Any,
        dtype: DTypeLike = np.float32,
        *,
        name: str | None = None,
    ) -> Buffer:
        """Return a buffer of one value, which is filled where it is first used."""
        view = new_view(self._manager, shape, dtype, PATTERN, name)
        view.storage.pattern = pattern_of(value, view.dtype)
        return Buffer(view)

    def array(
        self, data: ArrayLike | Exporter, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> Buffer:
        """Return a buffer with a copy of `data`, which moves to a device when it is used there."""
        data = data if isinstance(data, Buffer) else imported(data)
        values = as_array(data, None if dtype is None else plain_dtype(dtype).base)
        element = plain_dtype(values.dtype)
        native = element if element.isnative else element.newbyteorder("=")
        view = new_view(self._manager, values.shape, native, HOST, name)
        copy_array(view.on(self._manager.host_sides.array(view.storage)), values)
        host_access.log_write(view, view.storage.site)
        return Buffer(view)

    def wrap(self, array: NDArray[Any], *, name: str | None = None) -> Buffer:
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
        view = new_view(self._manager, dense.shape, dense.dtype, HOST, name)
        view.lease = self._stream.locked_at_once(self._manager.wrapped.adopt, view.storage, data)
        host_access.log_write(view, view.storage.site)
        return Buffer(view).transpose(np.argsort(axes).tolist())

    # Kernels

    def program(
        self, source: str | os.PathLike[str], *, options: Options = "", name: str | None = None
    ) -> Program:
        """Build OpenCL C from a `str` of code or from a path. Its kernels are its attributes."""
        return Program(build(self._record.explicit, source, options, name))

    def elementwise(
        self, arguments: str, operation: str, *, preamble: str = "", options: Options = ""
    ) -> Elementwise:
        """Build a kernel that runs `operation` for each index `i` of its first buffer."""
        return Elementwise(self._record.explicit, arguments, operation, preamble, options)

    def reduction(
        self,
        arguments: str,
        map: str,
        reduce: str,
        neutral: str,
        dtype: DTypeLike,
        *,
        preamble: str = "",
        options: Options = "",
    ) -> Reduction:
        """Build a kernel that works out `map` for each `i`, and combines the values by `reduce`.

        `reduce` is an associative and commutative expression of `a` and `b`, such as "a + b".
        """
        level = self._record.explicit
        return Reduction(level, arguments, map, reduce, neutral, dtype, preamble, options)

    # What happened

    @property
    def stats(self) -> Stats:
        return self._stream.locked_at_once(self._record.stats)

    def live(self) -> list[LiveAllocation]:
        """Return the device allocations in use."""
        return [
            LiveAllocation(each.nbytes, self._devices[each.device], each.site)
            for each in self._stream.locked_at_once(self._record.allocator.live)
        ]

    @property
    def findings(self) -> list[Finding]:
        """What was found so far. Commands that no wait has covered may hold more."""
        return self._stream.locked_at_once(self._stream.findings.all)

    @property
    def trace(self) -> Trace:
        if self._record.recorder is None:
            raise ArgumentError("nothing was recorded; make the context with Context(trace=True)")
        return Trace(self._record.recorder)

    def allow(self, kind: str, kernel: str | None = None, line: int | None = None) -> None:
        """Silence an intended finding. `line` is the kernel's, or else the Python line."""
        self._stream.findings.allow(kind, kernel, line)

    def tolerance(
        self, rtol: float | None = None, atol: float | None = None
    ) -> AbstractContextManager[None]:
        """Change, for a `with` block, how far floats may differ under `check`; else do nothing."""
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not (
                isinstance(value, numbers.Real) and (0 <= value < 1e308 or value == np.inf)
            ):
                raise ArgumentError(f"{name} must be a number from 0 up, not {shown(value)}")
        comparison = self._stream.backend.comparison
        return nullcontext() if comparison is None else comparison.tolerance(rtol, atol)

    def inject(self, what: str, nth: int = 1, times: int = 1) -> None:
        """Fail the `nth` next "alloc", "copy" or "launch", or lose the "device" of that command."""
        if not isinstance(what, str) or what not in _FAULTS:
            hint = suggestion(what if isinstance(what, str) else "", _FAULTS)
            raise ArgumentError(f"cannot inject {shown(what)}; {hint}")
        nth, times = positive(nth, "nth"), positive(times, "times")
        self._stream.locked(self._manager.inject, what, nth, times)

    # Ending

    def finish(self) -> None:
        """Wait for every command of every queue."""
        self._stream.finish()

    def release_all(self) -> None:
        """Write device-only data back, then free the buffers' device memory and the cache."""
        self._manager.release_all()

    def close(self) -> None:
        """Finish, write results back to wrapped arrays, free everything, and raise what is left."""
        self._record.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._stream.findings.muted_by(error):
            self.close()


def context_on(backend: Backend) -> Context:
    """Return a context on a backend that is already open."""
    context = Context.__new__(Context)
    context._start(Runtime(backend, Findings(collect=False, replay="")))  # noqa: SLF001
    return context
