"""`convert_*`, `as_*`, and conversion to and from half."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simgpu.clc.types import SIGNED, UNSIGNED
from simgpu.lanes.intrinsics.math.entry import (
    Builtin,
    CallTypes,
    Domain,
    Flow,
    Numbers,
    NumberType,
    as_value,
    components_of,
)
from simgpu.lanes.sites import DType

_TO_WHOLE = {"rte": np.rint, "rtz": np.trunc, "rtp": np.ceil, "rtn": np.floor}


def conversion(name: str, overload: CallTypes) -> Builtin:
    """Return `convert_<type>[_sat][_<rounding>]`."""
    source, target = overload.args[0].dtype, overload.result.dtype
    modifiers = name.split("_")[2:]
    saturates = "sat" in modifiers
    default = "rte" if target.kind == "f" else "rtz"
    rounding = next((each for each in modifiers if each in _TO_WHOLE), default)
    if target.kind == "f":
        return Builtin(lambda x: _to_float(x, target, rounding))
    if source.kind != "f":
        return Builtin(lambda x: _saturate(x, target) if saturates else x.astype(target))

    to_whole = _TO_WHOLE[rounding]
    domain = truncation_domain(target, to_whole)
    return Builtin(
        lambda x: _whole_to_integer(to_whole(x), target), domain=None if saturates else domain
    )


def truncation_domain(target: DType, to_whole: Any = np.trunc) -> Domain:
    """Return the floats that a conversion with no `_sat` cannot turn into a `target`."""
    name = (SIGNED if target.kind == "i" else UNSIGNED)[target.itemsize].name
    return Domain(
        lambda x: ~in_range(to_whole(x), target),
        f"converts {{value}} to {name}, which cannot hold it",
        f"use convert_{name}_sat, or bring the value into range first; devices wrap, saturate "
        "or give the lowest integer",
    )


def reinterpretation(overload: CallTypes) -> Builtin:
    """Return `as_<type>` between different widths, for a little-endian device."""
    return Builtin(
        functools.partial(_repack, overload.result), componentwise=False, flow=Flow.REPACK
    )


def float_to_integer(x: Numbers, target: DType) -> Numbers:
    """Convert as a C cast does. A value out of range saturates, and NaN gives 0."""
    return _whole_to_integer(np.trunc(x), target)


def half_to_float(bits: Numbers) -> Numbers:
    """Return the float that each uint16 holds as a half."""
    return bits.view(np.float16).astype(np.float32)


def float_to_half(x: Numbers, rounding: str = "rte") -> Numbers:
    """Round floats or doubles to half, and return the bits as uint16."""
    return _to_float(x, np.dtype(np.float16), rounding).view(np.uint16)


def in_range(whole: Numbers, target: DType) -> Numbers:
    # The maximum itself may not be a float, but the power of two above it is.
    limits = np.iinfo(target)
    if whole.dtype == np.float16:  # in which most limits would be infinite
        whole = whole.astype(np.float32)
    return (whole >= float(limits.min)) & (whole < float(limits.max + 1))


def _whole_to_integer(whole: Numbers, target: DType) -> Numbers:
    """Saturate, even unasked: what NumPy's cast does out of range depends on the array's length."""
    fits, result = in_range(whole, target), whole.astype(target)
    if fits.all():
        return result
    limits, number = np.iinfo(target), target.type
    not_above = np.where(whole < 0, number(limits.min), number(0))
    return np.where(fits, result, np.where(whole > 0, number(limits.max), not_above))


def _saturate(x: Numbers, target: DType) -> Numbers:
    have, want = np.iinfo(x.dtype), np.iinfo(target)
    if want.min > have.min:
        x = np.maximum(x, want.min)
    if want.max < have.max:
        x = np.minimum(x, want.max)
    return x.astype(target, copy=False)


def _to_float(x: Numbers, target: DType, rounding: str) -> Numbers:
    nearest = x.astype(target, copy=False)
    if rounding == "rte":
        return nearest
    if target == np.float16:  # a double holds every integer that is near a finite half
        x = x.astype(np.float64)
    if x.dtype.kind == "f":
        above, below = nearest > x, nearest < x
    else:
        # NumPy would compare a long with a float as two doubles, which is not exact.
        fits, back = in_range(nearest, x.dtype), nearest.astype(x.dtype)
        above, below = ~fits | (back > x), fits & (back < x)
    wrong, direction = {
        "rtp": (below, np.inf),
        "rtn": (above, -np.inf),
        "rtz": (np.where(x < 0, below, above), 0),
    }[rounding]
    return np.where(wrong, np.nextafter(nearest, target.type(direction)), nearest)


def _repack(target: NumberType, value: Any) -> Any:
    packed = np.stack(np.broadcast_arrays(*components_of(value)), axis=-1)
    elements = np.ascontiguousarray(packed).view(target.dtype)
    return as_value(tuple(elements[..., index][()] for index in range(target.width)))
