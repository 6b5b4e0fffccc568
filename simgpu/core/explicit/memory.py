"""The public `Memory`: untyped bytes that the user allocates, orders and frees."""

from __future__ import annotations

from types import TracebackType
from typing import NamedTuple, NoReturn, Self

import numpy as np

from simgpu.backend.operands import Window
from simgpu.core.explicit.level import ExplicitLevel, UserAllocation
from simgpu.core.handle import PublicHandle
from simgpu.errors import ArgumentError, shown


class ByteRange(NamedTuple):
    level: ExplicitLevel
    allocation: UserAllocation
    offset: int
    nbytes: int

    @property
    def window(self) -> Window:
        return Window.flat(self.allocation.handle, self.offset, self.nbytes)


class Memory(PublicHandle[ByteRange]):
    """A range of bytes of one allocation. Get one from `Device.alloc` or `Device.use_host`."""

    __slots__ = ("__weakref__", "_parent")

    def __init__(self, record: ByteRange, parent: Memory | None = None) -> None:
        self._record = record
        self._parent = parent

    def __del__(self) -> None:
        # An interruption may have kept `__init__` from running.
        if getattr(self, "_parent", self) is None and self._record.allocation.freed_at is None:
            self._record.level.stream.deferred.append(self._record.allocation)

    @property
    def nbytes(self) -> int:
        return self._record.nbytes

    def __getitem__(self, key: slice) -> Memory:
        """Return a range of bytes, which shares the allocation."""
        plain = isinstance(key, slice) and all(
            isinstance(n, int | np.integer | None) for n in (key.start, key.stop, key.step)
        )
        if not plain or key.step not in (None, 1):
            raise ArgumentError(
                f"a Memory takes a range of bytes, as in mem[16:64], not {shown(key)}"
            )
        start, stop, _ = key.indices(self.nbytes)
        bounds = (key.start, key.stop)
        if start > stop or any(n is not None and abs(int(n)) > self.nbytes for n in bounds):
            raise ArgumentError(
                f"bytes {shown(key.start)}:{shown(key.stop)} are no range within these"
                f" {self.nbytes} bytes"
            )
        part = self._record._replace(offset=self._record.offset + start, nbytes=stop - start)
        return Memory(part, self._parent or self)

    def __copy__(self) -> Memory:
        return self[:]

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Memory cannot be pickled or deep-copied; use queue.copy(dst, src)")

    def free(self) -> None:
        """Release the allocation. Commands that are already enqueued on it still run."""
        level, allocation, _, nbytes = self._record
        if nbytes != allocation.nbytes:
            raise ArgumentError("this is a part of an allocation; free the Memory it was cut from")
        level.stream.locked_at_once(level.free, allocation)
        level.stream.findings.deliver()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._record.level.stream.findings.muted_by(error):
            self.free()

    def __repr__(self) -> str:
        allocation = self._record.allocation
        state = "" if allocation.freed_at is None else ", freed"
        return (
            f"<simgpu.Memory {self.nbytes} bytes, {allocation.kind},"
            f" device {allocation.device}{state}>"
        )
