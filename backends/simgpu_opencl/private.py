"""Every use that this backend makes of pyopencl's private parts.

They are the same from release 2024.3 to 2026.1, which are the bounds in pyproject.toml.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from simgpu.errors import BackendError, BuildError

OLDEST = (2024, 3)

if tuple(cl.VERSION[:2]) < OLDEST:
    raise BackendError(
        f"the opencl backend needs pyopencl {OLDEST[0]}.{OLDEST[1]} or later, not"
        f" {cl.VERSION_TEXT}; pip install --upgrade pyopencl"
    )


class DriverBuildError(BuildError):
    """The driver refused source. `log` is what it said."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log


def compile_quietly(context: cl.Context, source: str, options: Sequence[str]) -> Any:
    """Build past pyopencl's `Program`: its cache loses argument info, and it warns of any log."""
    program = cl._cl._Program(context, source)
    try:
        program._build(options=" ".join(options).encode(), devices=context.devices)
    except cl.Error as error:
        logs = {
            program.get_build_info(d, cl.program_build_info.LOG).strip() for d in context.devices
        }
        raise DriverBuildError("\n".join(sorted(logs)) or str(error)) from None
    return program


def bytes_setter(kernel: cl.Kernel) -> Callable[[int, bytes], None]:
    """Return what sets a value argument. `set_arg` first tries, and fails, each other type."""
    setter: Callable[[int, bytes], None] = kernel._set_arg_buf
    return setter


def set_object(kernel: cl.Kernel, index: int, value: object) -> None:
    """Do as `set_arg`, which in older releases does not take None for a null pointer."""
    if value is None:
        kernel._set_arg_null(index)
    else:
        kernel.set_arg(index, value)


def create_image(
    context: cl.Context, flags: int, pixel: cl.ImageFormat, description: cl.ImageDescriptor
) -> cl.Image:
    """The public functions take no description in every release, and so make no arrays."""
    image = cl.Image.__new__(cl.Image)
    cl.Image._custom_init(image, context, flags, pixel, description, None)
    return image
