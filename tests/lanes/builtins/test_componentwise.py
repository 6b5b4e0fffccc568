"""Each built-in that works component by component, for each type, beside a real driver."""

import numpy as np
import pytest

from simgpu.clc.types import SCALARS, shaped
from simgpu.lanes.intrinsics import math as builtins
from tests.lanes.builtins.calls import run_calls
from tests.lanes.builtins.catalogue import NUMBERS, calls_on, excused
from tests.lanes.builtins.machines import Driven, Simulated
from tests.lanes.builtins.values import COUNT, ulps_apart


def _disagreement(call, ours, theirs):
    compared = call.defined(*call.inputs) if call.defined else np.ones(COUNT, bool)
    compared &= ~excused(call, ours, theirs)
    assert compared.sum() > 20, f"{call} is hardly compared"
    # The driver may use the whole limit, and our own result is rounded too.
    limit = call.ulps + 1 if call.ulps else 0
    wrong = np.flatnonzero(compared & (ulps_apart(ours, theirs) > limit))
    if not wrong.size:
        return None
    at = wrong[0]
    return f"{call} of {[arg[at] for arg in call.inputs]}: {ours[at]!r}, not {theirs[at]!r}"


@pytest.mark.parametrize("element", NUMBERS)
@np.errstate(all="ignore")
def test_built_ins_agree_with_the_driver_on_edge_values(element):
    calls = calls_on(element)
    results = zip(calls, run_calls(Simulated, calls), run_calls(Driven, calls), strict=True)
    problems = [
        problem
        for call, ours, theirs in results
        for outputs in zip(ours, theirs, strict=True)
        if (problem := _disagreement(call, *outputs))
    ]
    assert not problems, "\n".join(problems)


def _looked_up_calls(element):
    """Return the calls that have an entry in a table; lowering makes a bitcast of the others."""
    return [call for call in calls_on(element) if not call.name.startswith("as_")]


def _look_up(call):
    arg_types = [shaped(SCALARS[element], call.width) for element in call.args]
    return builtins.lookup(call.name, arg_types, shaped(SCALARS[call.result], call.width))


@pytest.mark.parametrize("element", NUMBERS)
@np.errstate(all="ignore")
def test_a_value_shared_by_all_lanes_gives_what_an_array_of_it_gives(element):
    rng = np.random.default_rng(0)
    for call in _looked_up_calls(element):
        builtin = _look_up(call)

        def outputs(args, call=call, builtin=builtin):
            return builtin.call(*args) if call.stored else (builtin.call(*args),)

        by_lane = outputs(call.inputs)
        compared = call.defined(*call.inputs) if call.defined else np.ones(COUNT, bool)
        for lane in rng.choice(np.flatnonzero(compared), 8):
            scalars = [arg[lane] for arg in call.inputs]
            mixed = [np.full((2, 3), scalars[0]), *scalars[1:]]
            for args in (scalars, mixed):
                for got, want, name in zip(outputs(args), by_lane, call.outputs, strict=True):
                    assert got.dtype == want.dtype == SCALARS[name].dtype, call
                    assert not ulps_apart(np.ravel(got), want[lane : lane + 1]).any(), (call, args)


@pytest.mark.parametrize("element", ["int", "uint", "float", "double"])
@np.errstate(all="ignore")
def test_a_result_is_called_exact_only_where_devices_must_agree(element):
    for call in _looked_up_calls(element):
        builtin = _look_up(call)
        assert (builtin.ulps == 0) == (call.ulps == 0), call
        assert builtin.ulps >= min(call.ulps, 16), call
        tests = [builtin.unspecified, builtin.domain and builtin.domain.excludes]
        for open_ in (test(*call.inputs) for test in tests if test):
            assert open_.any(), call
            assert not (open_ & call.defined(*call.inputs)).any(), call
