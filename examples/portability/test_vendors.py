"""Three kernels that work on the card they were written for. Each fails on one other vendor's.

    pytest examples/portability                          # passes
    pytest examples/portability --simgpu-profile amd     # or apple, or mali

With FIXED=1 in the environment, the corrected kernels pass on every profile.
"""

import os

import numpy as np

import simgpu

N, GROUP = 1024, 128
VALUES = np.random.default_rng(0).integers(-100, 100, N, np.int32)


def build(gpu, source):
    """Use the newest language that the device has, and tell the kernel the size of a warp."""
    limits = gpu.device.limits
    options = f"-cl-std=CL{limits.opencl} -DWARP={limits.warp_size} -DGROUP={GROUP}"
    return gpu.program(source, options=f"{options} -DFIXED={os.environ.get('FIXED', 0)}")


def test_each_warp_counts_its_positive_values(gpu):
    """AMD's warps have 64 lanes, and a mask of 32 bits folds one half onto the other."""
    source = """
    #define WORDS (FIXED ? (WARP + 31) / 32 : 1)
    kernel void count(global int *counts, global const int *x) {
        local uint masks[GROUP / WARP][WORDS];
        int warp = get_local_id(0) / WARP, lane = get_local_id(0) % WARP, total = 0;
        if (lane < WORDS) masks[warp][lane] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (x[get_global_id(0)] > 0) atomic_or(&masks[warp][lane / 32 % WORDS], 1u << lane);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int word = 0; word < WORDS; word++) total += popcount(masks[warp][word]);
        if (lane == 0) counts[get_global_id(0) / WARP] = total;
    }"""
    warp = gpu.device.limits.warp_size
    counts = gpu.empty(N // warp, np.int32)
    build(gpu, source)["count"](counts, gpu.array(VALUES), global_size=N, local_size=GROUP)
    np.testing.assert_array_equal(counts.numpy(), (VALUES > 0).reshape(-1, warp).sum(axis=1))


def test_a_checksum_has_64_bits(gpu):
    """Apple's GPUs have no atomics on 64 bits, so the build fails."""
    source = """
    kernel void checksum(global ulong *sum, global const int *x) {
        ulong part = (ulong)x[get_global_id(0)] * 0x9E3779B97F4A7C15;
    #if FIXED
        atomic_xor((global uint *)sum, (uint)part);
        atomic_xor((global uint *)sum + 1, (uint)(part >> 32));
    #else
        atom_xor(sum, part);
    #endif
    }"""
    total = gpu.zeros(1, np.uint64)
    build(gpu, source)["checksum"](total, gpu.array(VALUES), global_size=N, local_size=GROUP)
    parts = VALUES.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    assert total.item() == np.bitwise_xor.reduce(parts)


def test_each_group_adds_up_its_values(gpu):
    """Mali's sub-groups have 16 lanes, so there are more partial sums than the array holds."""
    source = """
    kernel void sums(global int *out, global const int *x) {
    #ifdef cl_khr_subgroups
        local int parts[FIXED ? GROUP : GROUP / 32];
        int count = get_num_sub_groups(), part = sub_group_reduce_add(x[get_global_id(0)]);
        if (get_sub_group_local_id() == 0) parts[get_sub_group_id()] = part;
    #else
        local int parts[GROUP];
        int count = GROUP;
        parts[get_local_id(0)] = x[get_global_id(0)];
    #endif
        barrier(CLK_LOCAL_MEM_FENCE);
        int total = 0;
        for (int n = 0; n < count; n++) total += parts[n];
        if (get_local_id(0) == 0) out[get_group_id(0)] = total;
    }"""
    out = gpu.empty(N // GROUP, np.int32)
    build(gpu, source)["sums"](simgpu.out(out), gpu.array(VALUES), global_size=N, local_size=GROUP)
    np.testing.assert_array_equal(out.numpy(), VALUES.reshape(-1, GROUP).sum(axis=1))
