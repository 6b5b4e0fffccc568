"""The variables of a program that outlast a launch. Each device has its own copy."""

from __future__ import annotations

import struct

import numpy as np

from simgpu.backend.operands import Range, Window
from simgpu.clc import ir
from simgpu.errors import Site
from simgpu.lanes.memory.addresses import address_of, serial_tag
from simgpu.sim.memory import SimMemory


class Variables:
    """Each is an allocation that kernels get as a further argument, so every check covers it."""

    def __init__(self, program: ir.Program) -> None:
        self._program = program
        self._copies: dict[int, dict[ir.Variable, Range]] = {}

    def arguments(self, kernel: ir.Function, device: int, site: Site) -> list[Range]:
        """Return what follows a kernel's own arguments. The first launch makes the memory."""
        if device not in self._copies:
            self._copies.setdefault(device, self._initialised(device, site))
        return [self._copies[device][variable] for variable in kernel.globals]

    def _initialised(self, device: int, site: Site) -> dict[ir.Variable, Range]:
        memories = {
            x: SimMemory(device, x.type.size, "device", site) for x in self._program.globals
        }
        for variable, memory in memories.items():
            data = bytearray(variable.data or b"")
            for offset, target, addend in variable.relocations:
                address = address_of(serial_tag(memories[target].allocation.serial), addend)
                struct.pack_into("<Q", data, offset, address)
            memory.write(Window.flat(memory, 0, len(data)), np.frombuffer(data, np.uint8), 0)
        return {variable: Range(memory, 0, memory.nbytes) for variable, memory in memories.items()}
