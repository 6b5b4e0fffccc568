"""What a backend offers if it can see inside its kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from simgpu.backend.operands import Bytes, Handle, Window
from simgpu.errors import Site
from simgpu.insight.counters import Counters
from simgpu.insight.overview import Overview
from simgpu.insight.run import Insights, Wishes
from simgpu.insight.steps import Origin, Steps, Writer


class Inspection(Protocol):
    """Optional, with `Audit`: counters, coverage and replay."""

    @property
    def on(self) -> bool:
        """Whether it keeps anything of a launch."""

    def report_to(self, wishes: Wishes, listener: Callable[[Insights], None]) -> None:
        """Pass what later builds and their launches show to the listener of a checked run."""

    # Questions. The command has been waited for. What was not kept is an `ArgumentError`.

    def counters(self, event: Handle) -> Counters: ...

    def steps(self, event: Handle, work_item: tuple[int, ...]) -> Steps: ...

    def origin(self, window: Window, value: Any, site: Site) -> Origin:
        """Return what last wrote one element, which is current in a host array made at `site`."""

    def overview(self, event: Handle, run: Steps | None = None) -> Overview | None:
        """Return what is kept of a launch that has run, and None for any other command.

        It has the steps of `run`, or else of a few work-items. This needs no wait.
        """

    # What happens outside the commands. These are called only if the backend `records`.

    @property
    def records(self) -> bool: ...

    def host_wrote(
        self, window: Window, writer: Writer, site: Site, before: Bytes | None = None
    ) -> None:
        """A host array has been written: all of the window, or what differs from `before`."""

    def host_copied(self, dst: Window, src: Window, site: Site) -> None:
        """The host has copied between two of its arrays."""

    def attribute(self, event: Handle, site: Site) -> None:
        """A fill was enqueued on behalf of an earlier line, which counts as the writer."""

    def name(self, event: Handle, public: object) -> None:
        """This is the user's own object for a command, which an `Origin` hands back."""
