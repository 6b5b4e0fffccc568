"""The checks on request, the step limit, assertions, and a group size left to the driver."""

import numpy as np
import pytest

import simgpu


def kinds_of_a_careless_kernel(backend="sim", **options):
    with simgpu.Context(backend, on_finding="collect", **options) as ctx:
        careless = ctx.elementwise("float *x, int *n", "x[i] /= x[i]; n[i] *= n[i]")
        careless(ctx.zeros(2), ctx.full(2, 50_000, np.int32))
    return {finding.kind for finding in ctx.findings}


@pytest.mark.parametrize(
    ("variable", "given", "kinds"),
    [
        ("", None, set()),
        ("", "nan", {"nan"}),
        ("", ["overflow"], {"overflow"}),
        ("", "all", {"nan", "overflow"}),
        ("overflow, nan", None, {"nan", "overflow"}),
        ("all", (), set()),
    ],
)
def test_checks_come_from_the_argument_or_else_the_environment(monkeypatch, variable, given, kinds):
    monkeypatch.setenv("SIMGPU_CHECKS", variable)
    assert kinds_of_a_careless_kernel(checks=given) == kinds


def test_checks_work_under_check_and_do_nothing_on_a_real_device():
    assert kinds_of_a_careless_kernel("check", checks="all") == {"nan", "overflow"}
    assert not kinds_of_a_careless_kernel("opencl", checks="all")


@pytest.mark.parametrize("given", ["nans", ["nan", 3], True, [["nan"]], np.array(["nan", "all"])])
def test_an_unknown_check_is_refused_with_the_known_ones(given):
    with pytest.raises(simgpu.ArgumentError, match="checks takes 'nan', 'overflow'"):
        simgpu.Context(checks=given)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("SIMGPU_CHECKS", "nan;overflow"), ("SIMGPU_STEP_LIMIT", "1e6"), ("SIMGPU_STEP_LIMIT", "0")],
)
def test_a_bad_variable_is_refused_by_its_name(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(simgpu.ArgumentError, match=variable):
        simgpu.Context()


@pytest.mark.parametrize(("given", "kinds"), [(None, ["no-progress"]), (200, [])])
def test_the_step_limit_comes_from_the_argument_or_else_the_environment(monkeypatch, given, kinds):
    monkeypatch.setenv("SIMGPU_STEP_LIMIT", "50")
    with simgpu.Context("sim", on_finding="collect", step_limit=given) as ctx:
        ctx.elementwise("int *x", "for (int k = 0; k < 100; k++) x[i]++")(ctx.zeros(1, np.int32))
    assert [finding.kind for finding in ctx.findings] == kinds


@pytest.mark.parametrize("included", [False, True])
def test_an_assertion_is_checked_on_the_simulator_and_gone_on_a_device(ctx, tmp_path, included):
    source = "kernel void k(global int *x) {\n SIMGPU_ASSERT(min(x[0], 9) > 0); x[0] = __LINE__; }"
    if included:
        (tmp_path / "k.h").write_text(source)
        source = '#include "k.h"'
    kernel = ctx.program(source, options=[f"-I{tmp_path}"]).k
    x = ctx.full(1, 5, np.int32)
    kernel(x, global_size=1)
    assert x.numpy().tolist() == [2]
    x.fill(0)
    if ctx.backend == "opencl":
        kernel(x, global_size=1).wait()
    else:
        with pytest.raises(simgpu.HazardError, match=r"assertion `min\(x\[0\], 9\) > 0`"):
            kernel(x, global_size=1).wait()


@pytest.mark.parametrize("backend", ["sim", "check"])
@pytest.mark.parametrize(
    ("size", "local_size", "found"),
    [("256", None, True), ("256", 256, False), ("get_local_size(0)", None, False)],
)
def test_a_kernel_that_assumes_the_drivers_group_size_is_found(backend, size, local_size, found):
    source = f"""kernel void k(global int *x) {{
        x[get_global_id(0)] = get_group_id(0) * {size} + get_local_id(0);
    }}"""
    with simgpu.Context(backend, on_finding="collect") as ctx:
        x = ctx.empty(4096, np.int32)
        ctx.program(source).k(x, global_size=4096, local_size=local_size)
        assert x.numpy().tolist() == list(range(4096))
    assert [finding.kind for finding in ctx.findings] == ["undefined-result"] * found


def test_the_seed_varies_the_group_size_that_is_left_to_the_driver():
    sizes = []
    for seed in range(4):
        with simgpu.Context("sim", seed=seed) as ctx:
            x = ctx.empty(4096, np.int32)
            source = "kernel void k(global int *x) { x[get_global_id(0)] = get_local_size(0); }"
            ctx.program(source).k(x, global_size=4096)
            sizes.append(int(x[0].numpy()))
    assert sizes[0] == 256 and len(set(sizes)) == 4


def test_a_local_array_that_the_drivers_group_overruns_is_blamed_on_the_missing_size(sim):
    source = """kernel void k(global int *x) {
        local int tile[64];
        tile[get_local_id(0)] = get_local_size(0);
        x[get_global_id(0)] = tile[get_local_id(0)];
    }"""
    with pytest.raises(simgpu.HazardError, match=r"(?s)the driver chose 256.*pass a local size"):
        sim.program(source).k(sim.empty(512, np.int32), global_size=512).wait()
