"""Cuts a call with NumPy's arguments into the transforms that a backend has. Pure arithmetic."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from simgpu.backend.fft import MAX_AXES, Form, Geometry
from simgpu.core.layout import Layout
from simgpu.core.validate import dtype_text
from simgpu.errors import ArgumentError
from simgpu.region import Shape

Lengths = tuple[int | None, ...]


class Stage(NamedTuple):
    """One transform. Its input is first cropped, padded with zeros and converted to `source`."""

    source: Form
    result: Form
    geometry: Geometry | None
    """None if only axes of length 1 are transformed, which changes no value."""
    order: Shape | None = None
    """The transposition of both sides that puts the halved axis last, if it is not."""


class _Pass(NamedTuple):
    """A transform along one axis, of which NumPy makes its transforms along several."""

    axis: int
    length: int | None
    real: bool


@functools.lru_cache(maxsize=256)
def stages_of(
    form: Form, lengths: Lengths | None, axes: Shape | None, real: bool, inverse: bool
) -> tuple[Stage, ...]:
    """Return the stages, each of which takes the result of the one before."""
    shape, dtype = form
    double = _is_double(dtype, real and not inverse)
    passes = _passes(shape, lengths, axes, real, inverse)
    if not passes:
        return (Stage(form, form, None),)
    groups: list[list[_Pass]] = []
    for one in passes:
        if groups and _joins(groups[-1], one):
            groups[-1].append(one)
        else:
            groups.append([one])
    stages = []
    for group in groups:
        stages.append(_stage(shape, group, double, inverse))
        shape = stages[-1].result[0]
    return tuple(stages)


def _is_double(dtype: np.dtype[Any], must_be_real: bool) -> bool:
    if not dtype.isnative or not (dtype.kind in "biu" or dtype.char in "efdFD"):
        raise ArgumentError(
            f"an FFT takes integers, or real or complex floats up to double precision, not"
            f" {dtype_text(dtype)}"
        )
    if must_be_real and dtype.kind == "c":
        raise ArgumentError(
            f"a real FFT takes real input, not {dtype}; pass buf.real, or use the complex transform"
        )
    return dtype.char not in "efF"


def _passes(
    shape: Shape, lengths: Lengths | None, axes: Shape | None, real: bool, inverse: bool
) -> list[_Pass]:
    if axes is None:
        axes = tuple(range(-len(shape if lengths is None else lengths), 0))
    axes = tuple(map(Layout.dense(shape, 1).axis, axes))
    if real and not axes:
        raise ArgumentError("a real FFT needs at least one axis")
    if lengths is None:
        lengths = tuple(shape[axis] for axis in axes)
        if real and inverse:
            lengths = (*lengths[:-1], 2 * (shape[axes[-1]] - 1))
    elif len(lengths) == len(axes):
        lengths = tuple(shape[a] if n == -1 else n for a, n in zip(axes, lengths, strict=True))
    else:
        raise ArgumentError(f"s={lengths} needs one length for each of the axes {axes}")
    passes = [
        _Pass(axis, length, real and index == len(axes) - 1)
        for index, (axis, length) in enumerate(zip(axes, lengths, strict=True))
    ]
    return passes if real and inverse else passes[::-1]


def _joins(group: list[_Pass], one: _Pass) -> bool:
    """Passes along different axes commute, except with the one that makes the signal real."""
    return not one.real and len(group) < MAX_AXES and all(one.axis != old.axis for old in group)


def _stage(shape: Shape, group: list[_Pass], double: bool, inverse: bool) -> Stage:
    signal = list(shape)
    for axis, length, real in group:
        default = 2 * (shape[axis] - 1) if real and inverse else shape[axis]
        signal[axis] = default if length is None else length
        if signal[axis] < 1:
            raise ArgumentError(
                f"an FFT needs at least one point along axis {axis}, not {signal[axis]};"
                " give the length with n= or s="
            )
    if math.prod(signal) * 16 > sys.maxsize:
        raise ArgumentError(f"an FFT of shape {tuple(signal)} is impossibly large")
    axes = {one.axis for one in group}
    halved = group[0].axis if group[0].real else None
    spectrum = [n // 2 + 1 if axis == halved else n for axis, n in enumerate(signal)]
    # A real signal of one point is its own spectrum, so the rest is a complex transform.
    real = halved is not None and signal[halved] > 1
    keeps_real = real or (halved is not None and inverse)
    forms = (
        (tuple(signal), np.dtype(("Ff", "Dd")[double][keeps_real])),
        (tuple(spectrum), np.dtype("FD"[double])),
    )
    order = sorted(range(len(shape)), key=lambda axis: real and axis == halved)
    geometry = _geometry([(signal[axis], axis in axes) for axis in order], double, real)
    moved = tuple(order) if order != sorted(order) else None
    return Stage(forms[inverse], forms[not inverse], geometry, moved)


def _geometry(axes: list[tuple[int, bool]], double: bool, real: bool) -> Geometry | None:
    """Drop the axes of length 1 and merge the batches, so that equal work shares a plan."""
    shape: list[int] = []
    transformed: list[int] = []
    longer = (axis for axis in axes if axis[0] != 1)
    for chosen, run in itertools.groupby(longer, key=lambda axis: axis[1]):
        extents = [extent for extent, _ in run]
        if chosen:
            transformed += range(len(shape), len(shape) + len(extents))
        shape += extents if chosen else [math.prod(extents)]
    return Geometry(tuple(shape), tuple(transformed), double, real) if transformed else None
