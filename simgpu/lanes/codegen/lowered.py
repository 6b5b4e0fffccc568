"""A kernel between lowering and printing: what analyses, passes and probes work on."""

from __future__ import annotations

from dataclasses import dataclass, field

from simgpu.clc import types
from simgpu.lanes.codegen.steps import Body, Expr, Reg
from simgpu.lanes.exec.code import ProbeUnit, ValueParam
from simgpu.lanes.sites import Cause, CheckSite, Location, MemoryObject
from simgpu.lanes.values.taint import MAX_SITES


@dataclass(eq=False)
class LoweredKernel:
    """The steps of a kernel, and the tables that they refer to."""

    name: str
    at: Location
    marked: bool = False
    """The steps have the markers of a debug build."""
    body: Body = field(default_factory=list)
    params: list[MemoryObject | ValueParam] = field(default_factory=list)
    inputs: list[Reg] = field(default_factory=list)
    """The values of a launch arrive in these registers."""
    pointers: dict[Reg, MemoryObject] = field(default_factory=dict)
    """These inputs point into these objects."""
    objects: dict[int, MemoryObject] = field(default_factory=dict)
    """The key is the object's number."""
    dereferenced: list[tuple[Expr, types.Type]] = field(default_factory=list)
    """This has each pointer that the source follows, and the type of its target."""
    sites: dict[tuple[Location, str, str, Cause | None], CheckSite] = field(default_factory=dict)
    units: dict[str, type[ProbeUnit]] = field(default_factory=dict)
    """Probes add their own units here, by the name that their steps call them."""

    def site(
        self, at: Location, role: str, name: str = "", cause: Cause | None = None
    ) -> CheckSite:
        """Return the check site with these fields, which is made when it is first asked for."""
        key = (at, role, name, cause)
        if key not in self.sites:
            if len(self.sites) >= MAX_SITES:
                raise at.pos.unsupported(
                    f"with its calls inlined, kernel `{self.name}` has more than the simulator's "
                    f"limit of {MAX_SITES:,} checked places"
                )
            self.sites[key] = CheckSite(len(self.sites), *key)
        return self.sites[key]
