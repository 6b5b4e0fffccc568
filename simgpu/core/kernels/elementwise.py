"""Kernels that run one statement for each element."""

from __future__ import annotations

from typing import Any

from simgpu.core.explicit.level import ExplicitLevel
from simgpu.core.explicit.queue import Queue
from simgpu.core.kernels.indexed import IndexedKernel
from simgpu.core.kernels.program import Built, Options, build
from simgpu.core.stream.events import After, Event
from simgpu.errors import ArgumentError

_GROUP = 256

# The operation has its own lines, numbered from 1, so that messages show the user's text alone.
_TEMPLATE = """\
{preamble}
#line 1 "arguments"
__kernel void elementwise({parameters}, const ulong simgpu_count) {{
if (get_global_id(0) < simgpu_count) {{ const {index} i = get_global_id(0);
#line 1 "operation"
{operation}
;}}}}
"""


class Elementwise:
    """A kernel that is sized by its first buffer, with `i` as the index."""

    def __init__(
        self,
        level: ExplicitLevel,
        arguments: str,
        operation: str,
        preamble: str,
        options: Options = "",
    ) -> None:
        if not all(isinstance(text, str) for text in (arguments, operation, preamble)):
            raise ArgumentError('elementwise takes text, as in ("float *a", "a[i] *= 2")')

        def built(parameters: str, index: str) -> Built:
            source = _TEMPLATE.format(
                preamble=preamble, parameters=parameters, index=index, operation=operation
            )
            return build(level, source, options, "<elementwise>")

        self._kernel = IndexedKernel("elementwise", arguments, built)

    def __repr__(self) -> str:
        return f"<simgpu elementwise kernel {self._kernel}>"

    def __call__(self, *args: Any, queue: Queue | None = None, after: After = ()) -> Event:
        count = self._kernel.count(args)
        # A round size lets the driver choose large groups.
        size = -(-count // _GROUP) * _GROUP
        kernel = self._kernel.reaching(count)
        return kernel(*args, count, global_size=size, queue=queue, after=after)
