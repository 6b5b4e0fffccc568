"""`numpy.fft` for buffers, as commands that are ordered like any other.

Each function takes NumPy's arguments and `queue=`, and returns a `Buffer`. Precision follows the
input, which is never changed unless it is `out`. `stages` cuts a call into the transforms that a
backend has, `plans` keeps the backend's plans, and `run` enqueues them through the managed level.
"""

from __future__ import annotations

import itertools
import typing
from collections.abc import Iterable
from typing import Any

import numpy as np

from simgpu.backend.fft import Norm
from simgpu.core.buffer import Buffer
from simgpu.core.explicit.queue import Queue, queue_from
from simgpu.core.handle import record_of
from simgpu.core.managed import assign
from simgpu.core.validate import MAX_AXES, entries, integer, integers
from simgpu.errors import ArgumentError, shown
from simgpu.fft.run import Run
from simgpu.fft.stages import Lengths, stages_of

__all__ = [
    "fft",
    "fft2",
    "fftn",
    "ifft",
    "ifft2",
    "ifftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftn",
]

_NORMS = typing.get_args(Norm)
# Whether the signal is real, and whether the transform is the inverse.
_COMPLEX, _INVERSE, _REAL, _TO_REAL = (False, False), (False, True), (True, False), (True, True)
_Sizes = Iterable[int] | None


def fft(
    a: Buffer,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the discrete Fourier transform, along one axis."""
    return _transform(_COMPLEX, a, _length(n), (axis,), norm, out, queue)


def fft2(
    a: Buffer,
    s: _Sizes = None,
    axes: _Sizes = (-2, -1),
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the discrete Fourier transform, along two axes."""
    return _transform(_COMPLEX, a, s, axes, norm, out, queue)


def fftn(
    a: Buffer,
    s: _Sizes = None,
    axes: _Sizes = None,
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the discrete Fourier transform, along all or the given axes."""
    return _transform(_COMPLEX, a, s, axes, norm, out, queue)


def ifft(
    a: Buffer,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the inverse transform, along one axis."""
    return _transform(_INVERSE, a, _length(n), (axis,), norm, out, queue)


def ifft2(
    a: Buffer,
    s: _Sizes = None,
    axes: _Sizes = (-2, -1),
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the inverse transform, along two axes."""
    return _transform(_INVERSE, a, s, axes, norm, out, queue)


def ifftn(
    a: Buffer,
    s: _Sizes = None,
    axes: _Sizes = None,
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the inverse transform, along all or the given axes."""
    return _transform(_INVERSE, a, s, axes, norm, out, queue)


def rfft(
    a: Buffer,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the non-negative frequencies of a real signal, along one axis."""
    return _transform(_REAL, a, _length(n), (axis,), norm, out, queue)


def rfft2(
    a: Buffer,
    s: _Sizes = None,
    axes: _Sizes = (-2, -1),
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the non-negative frequencies of a real signal, along two axes."""
    return _transform(_REAL, a, s, axes, norm, out, queue)


def rfftn(
    a: Buffer,
    s: _Sizes = None,
    axes: _Sizes = None,
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the non-negative frequencies of a real signal, along all or the given axes."""
    return _transform(_REAL, a, s, axes, norm, out, queue)


def irfft(
    a: Buffer,
    n: int | None = None,
    axis: int = -1,
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the real signal that has these frequencies, along one axis."""
    return _transform(_TO_REAL, a, _length(n), (axis,), norm, out, queue)


def irfft2(
    a: Buffer,
    s: _Sizes = None,
    axes: _Sizes = (-2, -1),
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the real signal that has these frequencies, along two axes."""
    return _transform(_TO_REAL, a, s, axes, norm, out, queue)


def irfftn(
    a: Buffer,
    s: _Sizes = None,
    axes: _Sizes = None,
    norm: Norm | None = None,
    out: Buffer | None = None,
    *,
    queue: Queue | None = None,
) -> Buffer:
    """Return the real signal that has these frequencies, along all or the given axes."""
    return _transform(_TO_REAL, a, s, axes, norm, out, queue)


def _length(n: Any) -> Lengths:
    """Unlike an entry of `s`, `n` cannot be -1."""
    if n is not None and integer(n, "n") < 1:
        raise ArgumentError(f"an FFT needs at least one point, not n={n}")
    return (n,)


def _listed(values: Any) -> Any:
    """Return any iterable as a tuple. One that is too long is cut, and refused later."""
    if isinstance(values, str | bytes | np.ndarray | Buffer) or not isinstance(values, Iterable):
        return values
    return tuple(itertools.islice(values, MAX_AXES + 1))


def _lengths(s: Any) -> Lengths:
    return tuple([None if n is None else integer(n, "each entry of s") for n in entries(s, "s")])


def _transform(
    kind: tuple[bool, bool], a: Any, s: Any, axes: Any, norm: Any, out: Any, queue: Any
) -> Buffer:
    if not isinstance(a, Buffer):
        raise ArgumentError(
            f"an FFT takes a Buffer, not {type(a).__name__}; make one with ctx.array(...)"
        )
    norm = "backward" if norm is None else norm
    if not isinstance(norm, str) or norm not in _NORMS:
        raise ArgumentError(f'norm must be "backward", "ortho" or "forward", not {shown(norm)}')
    source, target = record_of(a), None
    stream, form = source.manager.stream, (source.layout.shape, source.dtype)
    axes = None if axes is None else integers(_listed(axes), "the axes")
    stages = stages_of(form, None if s is None else _lengths(_listed(s)), axes, *kind)
    if out is not None:
        shape, dtype = stages[-1].result
        if not isinstance(out, Buffer) or (out.shape, out.dtype) != (shape, dtype):
            raise ArgumentError(
                f"out= must be a Buffer of shape {shape} and {dtype}, not {shown(out)}"
            )
        if (target := record_of(out)).manager is not source.manager:
            raise ArgumentError("out= belongs to another context")
    if queue is None and len(stream.default_queues) > 1:
        chosen = assign.best_queue(source) or stream.default_queues[0]
    else:
        chosen = queue_from(stream, queue)
    run = Run(source.manager, chosen, kind[1], typing.cast(Norm, norm))
    result = run.through(stages, source, target)
    return Buffer(result) if out is None else typing.cast(Buffer, out)
