"""The correct kernels of the engine's own tests give no divergence."""

import numpy as np
import pytest

import simgpu
from simgpu.backend.signature import Local
from tests.lanes.builtins.machines import Picture
from tests.lanes.planted.catalogue import BUGS, CORRECT
from tests.lanes.random_programs.programs import PRELUDE, generate


def argument(ctx, value):
    if isinstance(value, Picture):
        return ctx.array(value.pixels)
    if isinstance(value, Local):
        return simgpu.local(value.nbytes)
    return ctx.array(value) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("case", [*BUGS, *CORRECT], ids=str)
def test_a_corrected_twin_or_a_correct_idiom(check, case):
    out, fresh = check.zeros(case.items, np.int32), check.empty(case.items, np.int32)
    promise = {"read_only": simgpu.read, "write_only": simgpu.out}.get(case.promise)
    args = [argument(check, x) for x in case.arguments(promise(out) if promise else out, fresh)]
    kernel = check.program(case.source(fixed=True)).k
    kernel(*args, global_size=case.items, local_size=case.group).wait()
    assert not check.findings, check.findings[0]


@pytest.mark.parametrize("seed", range(100))
def test_a_random_program(check, seed):
    program = generate(seed)
    # PoCL 3.1 builds these three times as fast with no optimisation.
    kernel = check.program(PRELUDE + program.source, options="-cl-opt-disable")[program.name]
    args = [argument(check, value) for value in program.args]
    args = [arg.to(check.device) if isinstance(arg, simgpu.Buffer) else arg for arg in args]
    before = check.stats.bytes_compared
    sizes = {"global_size": program.global_size, "local_size": program.local_size}
    kernel(*args, **sizes, offset=program.offset).wait()
    assert not check.findings, check.findings[0]
    assert check.stats.bytes_compared > before
