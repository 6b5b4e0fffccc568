"""A kernel between lowering and printing: what analyses, passes and probes work on."""

from __future__ import annotations

from dataclasses import dataclass, field

from simgpu.clc import ir, limits, types
from simgpu.lanes.codegen.steps import Body, Expr, Reg
from simgpu.lanes.exec.code import MakeUnit, ValueParam
from simgpu.lanes.sites import Cause, CheckSite, Location, MemoryObject

OUTSIDE = 0
"""This is the number of an object that stands for all which a caller may pass."""


@dataclass(eq=False)
class Tables:
    """What a kernel shares with the functions that it calls and that are compiled on their own."""

    objects: int
    """The objects up to this number are taken."""
    constants: dict[ir.Variable, int] = field(default_factory=dict)
    """A constant has one number, and so one address, in every function."""
    sites: list[CheckSite] = field(default_factory=list)
    units: dict[str, MakeUnit] = field(default_factory=dict)


@dataclass(eq=False)
class LoweredKernel:
    """The steps of a kernel, or of a function that stays a call, and what they refer to."""

    name: str
    at: Location
    tables: Tables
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
    outside: dict[str, MemoryObject] = field(default_factory=dict)
    """In a function that stays a call, one object stands for the caller's memory in each space."""

    @property
    def units(self) -> dict[str, MakeUnit]:
        """Probes add their own units here, by the name that their steps call them."""
        return self.tables.units

    def site(
        self, at: Location, role: str, name: str = "", cause: Cause | None = None
    ) -> CheckSite:
        """Return the check site with these fields, which is made when it is first asked for."""
        key = (at, role, name, cause)
        if key not in self.sites:
            every = self.tables.sites
            if len(every) >= limits.CHECK_SITES:
                raise at.pos.unsupported(
                    f"with its calls inlined, kernel `{self.name}` has more than the simulator's "
                    f"limit of {limits.CHECK_SITES:,} checked places"
                )
            self.sites[key] = CheckSite(len(every), *key)
            every.append(self.sites[key])
        return self.sites[key]
