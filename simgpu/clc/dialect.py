"""Which parts of the language a build has, given the device and `-cl-std`.

A *feature* is the name of an extension, a feature macro of OpenCL C 3.0, or one of the two names
below. Types, built-ins and macros each name the feature that they need.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from simgpu.backend import features
from simgpu.backend.profile import shipped_with
from simgpu.errors import BuildError, UnsupportedError

if TYPE_CHECKING:
    from simgpu.backend.contract import Limits

C_2 = "OpenCL C 2.0"
"""All that 2.0 added and 3.0 still requires."""
SUB_GROUPS = "sub-groups"
"""The basic sub-group functions, which several features bring."""
FP16, FP64 = "cl_khr_fp16", "cl_khr_fp64"
GENERIC = "__opencl_c_generic_address_space"
GLOBALS = "__opencl_c_program_scope_global_variables"
READ_WRITE_IMAGES = "__opencl_c_read_write_images"

STANDARDS = {"-cl-std=CL1.1": 110, "-cl-std=CL1.2": 120, "-cl-std=CL2.0": 200, "-cl-std=CL3.0": 300}
DEFAULT_VERSION = 120
"""Without `-cl-std`, even a device of OpenCL 3.0 compiles OpenCL C 1.2."""

# A device may have these, and yet a build has them only from OpenCL C 2.0 on.
_FROM_2 = features.NEED_3_0 | {"cl_ext_float_atomics", "cl_khr_subgroups"}
_BROUGHT_BY = {SUB_GROUPS: ("cl_khr_subgroups", "__opencl_c_subgroups", "cl_intel_subgroups")}
EVERYTHING = features.KNOWN | {C_2, SUB_GROUPS}


class MissingFeature(BuildError, UnsupportedError):
    """The source needs what the device lacks, so a driver would fail the build too."""


@dataclass(frozen=True)
class Target:
    """What all the devices have that a program is built for."""

    opencl: str = "1.2"
    features: frozenset[str] = features.BASIC | {FP64}

    @classmethod
    def of(cls, devices: Sequence[Limits]) -> Target:
        shared = frozenset.intersection(*(device.simulated_extensions for device in devices))
        return cls(min(device.opencl for device in devices), shared)


MODERN = Target("3.0", features.KNOWN)


@functools.cache
def features_of(target: Target, version: int) -> frozenset[str]:
    """Return the features of a build in this version of OpenCL C."""
    found = target.features | {C_2} if version >= 200 else target.features - _FROM_2
    return found | {name for name, sources in _BROUGHT_BY.items() if found.intersection(sources)}


def how_to_get(feature: str, target: Target, version: int) -> str:
    """Return why a build lacks a feature, and what to change, as the words after "needs"."""
    option = "build with -cl-std=CL3.0"
    if target.opencl != "1.2" and feature in features_of(target, 300):
        return f"{feature if feature == C_2 else f'{feature}, from {C_2} on'}; {option}"
    name = _BROUGHT_BY.get(feature, (feature,))[0]
    if feature == C_2:
        key, name = "opencl", "__opencl_c_int64"
    else:
        key = "fp64" if feature == FP64 else "extensions"
    profiles = shipped_with(name)
    needed = C_2 if feature == C_2 else name
    also = f", and {option}" if feature not in features_of(MODERN, version) else ""
    return (
        f"{needed}, which the device lacks (the profile's key `{key}`); "
        f"use a profile that has it, such as {' or '.join(profiles[:3])}{also}"
    )
