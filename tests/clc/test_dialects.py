"""What builds depends on the profile and on `-cl-std`, and a refusal says what to change."""

import pytest

import simgpu
from simgpu.clc import compile_source
from simgpu.clc.dialect import MODERN
from tests.clc.verdicts import source_of

LATEST = ["-cl-std=CL3.0"]
NEW = {
    "half h = 1;": "cl_khr_fp16",
    "x = 1.0h;": "cl_khr_fp16",
    "i = get_sub_group_id();": "cl_khr_subgroups",
    "i = sub_group_shuffle(i, 0);": "cl_khr_subgroup_shuffle",
    "i = intel_sub_group_shuffle(i, 0);": "cl_intel_subgroups",
    "i = ctz(i);": "OpenCL C 2.0",
    "atomic_int a;": "OpenCL C 2.0",
    "static int s;": "OpenCL C 2.0",
    "kernel void j(global int *global *p) {} @": "OpenCL C 2.0",
    "i = work_group_reduce_add(i);": "__opencl_c_work_group_collective_functions",
    "__generic int *p = g;": "__opencl_c_generic_address_space",
    "g = to_global(g);": "__opencl_c_generic_address_space",
    "int count; @": "__opencl_c_program_scope_global_variables",
    "void h(read_write image2d_t a) {} @": "__opencl_c_read_write_images",
}


def refusal(case, profile, options=()):
    with simgpu.Context("sim", profile=profile) as ctx, pytest.raises(simgpu.BuildError) as caught:
        ctx.program(source_of(case), options=options)
    return caught.value


@pytest.mark.parametrize(("case", "feature"), NEW.items())
def test_a_released_profile_refuses_what_is_new_and_names_key_and_profile(case, feature):
    error = refusal(case, "discrete")
    key = "opencl" if feature == "OpenCL C 2.0" else "extensions"
    assert f"needs {feature}, which the device lacks (the profile's key `{key}`)" in str(error)
    assert "such as modern" in str(error)
    assert isinstance(error, simgpu.UnsupportedError)
    assert compile_source(source_of(case), options=LATEST, target=MODERN).kernels


@pytest.mark.parametrize("case", [case for case, needs in NEW.items() if "cl_" not in needs[:3]])
def test_without_the_option_a_modern_device_builds_version_1_2(case):
    assert "build with -cl-std=CL3.0" in str(refusal(case, "modern"))


def test_a_later_standard_needs_a_later_device():
    assert "key `opencl`" in str(refusal("", "discrete", LATEST))


def test_an_overload_that_a_feature_would_add_names_it(tmp_path):
    path = tmp_path / "p.toml"
    path.write_text('version = 1\n[[device]]\nopencl = "3.0"\nextensions = ["cl_khr_subgroups"]')
    for case, feature in {
        "atomic_load((global atomic_int *)g);": "__opencl_c_atomic_order_seq_cst",
        "atomic_load_explicit((global atomic_int *)g, 0);": "__opencl_c_atomic_scope_device",
        "v = sub_group_broadcast(v, 0);": "cl_khr_subgroup_extended_types",
    }.items():
        assert f"needs {feature}" in str(refusal(case, path, LATEST))


@pytest.mark.parametrize(
    ("options", "holds"),
    [
        ([], "__OPENCL_C_VERSION__ == 120 && cl_khr_fp16 && !defined __opencl_c_subgroups"),
        (["-cl-std=CL2.0"], "__OPENCL_C_VERSION__ == CL_VERSION_2_0 && cl_khr_subgroups"),
        (LATEST, "__OPENCL_VERSION__ == 300 && __opencl_c_ext_fp32_local_atomic_add"),
        (LATEST, "!defined __opencl_c_pipes && !defined coarse_grain_svm && __opencl_c_fp64"),
    ],
)
def test_macros_follow_the_version(options, holds):
    source = f"#if !({holds})\n#error\n#endif\nkernel void k() {{}}"
    assert compile_source(source, options=options, target=MODERN).kernels


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("int *p = g; g = p;", "use to_global"),
        ("constant int *a = 0; int *p = a;", "never points"),
        ("atomic_int *a = 0; *a = 1;", "no operator takes 'atomic_int'"),
        ("atomic_int *a = 0; i = *a;", "use atomic_load"),
        ("atomic_fetch_add(g, 1);", "pointer to an atomic type"),
        ("int *p = g; atomic_add(p, 1);", "no built-in function"),
        ("i = sub_group_clustered_reduce_add(i, 3);", "power of two"),
        ("kernel void j(int *p) {} @", "must be to __global"),
        ("int a = 1, b = a; @", "must be a constant"),
        ("int a = 1; int a = 2; @", "already defined"),
        (
            "void h(read_write image2d_t a, sampler_t s) { read_imagef(a, s, (int2)0); } @",
            "no built",
        ),
    ],
)
def test_a_rule_of_3_0_that_is_broken_fails_the_build(case, words):
    assert words in str(refusal(case, "modern", LATEST))


@pytest.mark.parametrize("case", ["void h(pipe int p) {} @", "get_default_queue();"])
def test_pipes_and_device_side_enqueue_stay_refused_by_name(case):
    with pytest.raises(simgpu.UnsupportedError, match=r"from OpenCL 2\.0's (pipes|device-side)"):
        compile_source(source_of(case), options=LATEST, target=MODERN)
