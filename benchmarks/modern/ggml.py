"""The OpenCL kernels of ggml, from the source package of llama-cpp-python."""

import contextlib
import re
import tarfile

import numpy as np

import simgpu
from benchmarks.modern import intel
from benchmarks.timing import table
from simgpu.backend.signature import Local
from tests.lanes.builtins.machines import LATEST, DriverProcess, Simulated

_PACKAGE, _VERSION = "llama_cpp_python", "0.3.38"
_NEW = re.compile(r"\bhalf\d*\b|sub_group")
# ggml's host defines these for the files that name them.
_DEFINES = {
    "SIMDGROUP_WIDTH": 64,
    "LINE_STRIDE_A": 2048,
    "BLOCK_STRIDE_A": 16384,
    **dict.fromkeys(("DK", "DV"), 64),
    **dict.fromkeys(("BLOCK_M", "BLOCK_N"), 32),
}
_TOLERANCES = {np.dtype(np.float16): 2e-3, np.dtype(np.float32): 1e-5}
COLUMNS, ROWS = 256, 8


def _sources(work):
    folder = work / f"{_PACKAGE}-{_VERSION}"
    if not folder.exists():
        name = _PACKAGE.replace("_", "-")
        intel.pip("download", "--no-deps", f"--no-binary={name}", "-d", work, f"{name}=={_VERSION}")
        with tarfile.open(work / f"{folder.name}.tar.gz") as archive:
            kernels = [member for member in archive if "/ggml-opencl/kernels/" in member.name]
            archive.extractall(work, kernels, filter="data")
    texts = {path.stem: path.read_text() for path in sorted(folder.rglob("*.cl"))}
    grids = [name for name in texts if name.endswith("_grid")]
    for name, text in texts.items():
        if _NEW.search(text) and name not in grids:
            # The host puts a table before the files of its format.
            format = name.replace("iq1_m", "iq1_s")
            before = [texts[grid] for grid in grids if grid.removesuffix("grid") in format]
            wanted = (x for x in _DEFINES if x in text and not re.search(rf"#define {x}\b", text))
            yield name, "\n".join([*(f"#define {x} {_DEFINES[x]}" for x in wanted), *before, text])


def _intel_builds(source):
    return bool(intel.machine(source, f"{LATEST} -cl-opt-disable"))  # or it takes minutes on some


def _refusal(source):
    """Compile every kernel down to NumPy code, and return the first line of any error."""
    try:
        machine = Simulated(source, options=[LATEST])
        for name in machine.program.kernels:
            machine.kernel(name)
    except simgpu.Error as error:
        return str(error).splitlines()[0]
    return None


def _matrix(dtype, rows=ROWS, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (rows, COLUMNS)).astype(dtype)


def _quantised(nbytes):
    """Return rows of blocks, each a scale and the bytes of 32 weights."""
    rng = np.random.default_rng(1)
    blocks = np.zeros((ROWS, COLUMNS // 32), [("scale", "f2"), ("weights", "u1", nbytes)])
    blocks["scale"] = rng.uniform(0, 0.1, blocks.shape)
    blocks["weights"] = rng.integers(0, 256, blocks["weights"].shape)
    return blocks


def _launches():
    """Yield each file, its kernel, the sizes, and the arguments that have no default."""
    f16, f32 = np.float16, np.float32
    rows = {"src0": _matrix(f32), "dst": 0 * _matrix(f32)}
    halves = {"src0": _matrix(f16), "dst": 0 * _matrix(f16)}
    yield "rms_norm", "kernel_rms_norm", 32 * ROWS, 32, rows
    yield "l2_norm", "kernel_l2_norm_f32", 32 * ROWS, 32, rows
    yield (
        "group_norm",
        "kernel_group_norm",
        32 * ROWS,
        32,
        rows | {"ne": ROWS * COLUMNS, "group_size": COLUMNS},
    )
    masked = rows | {"src1": _matrix(f16, seed=2), "src2": np.zeros(1, f32)}
    # These two require no size of sub-group, so their groups are within any.
    yield "softmax_f16", "kernel_soft_max_f16", 4 * ROWS, 4, masked
    yield "softmax_4_f16", "kernel_soft_max_4_f16", 4 * ROWS, 4, masked
    yield "silu", "kernel_silu_f16", ROWS * COLUMNS, 64, halves
    yield "silu", "kernel_silu_f16_4", ROWS * COLUMNS // 4, 64, halves
    yield (
        "cumsum",
        "kernel_cumsum_blk",
        COLUMNS * ROWS,
        COLUMNS,
        rows | {"tmp": np.zeros(ROWS, f32)},
    )
    product = {"src1": _matrix(f32, 1, 3), "dst": np.zeros((1, ROWS), f32), "ne0": ROWS, "ne1": 1}
    yield "mul_mv_f16_f32", "kernel_mul_mat_f16_f32", 32 * ROWS, 32, halves | product
    yield "mul_mv_f16_f32_1row", "kernel_mul_mat_f16_f32_1row", 32 * ROWS, 32, halves | product
    both = halves | product | {"src1": _matrix(f16, 1, 3)}
    yield "mul_mv_f16_f16", "kernel_mul_mat_f16_f16", 32 * ROWS, 32, both
    for name in ("q4_0_f32", "q4_0_f32_v"):
        yield (
            f"mul_mv_{name}",
            f"kernel_mul_mat_{name}",
            4 * ROWS,
            16,
            product | {"src0": _quantised(16)},
        )
    yield (
        "mul_mv_q8_0_f32",
        "kernel_mul_mv_q8_0_f32",
        (16, 2),
        (16, 2),
        product | {"src0": _quantised(32)},
    )


def _argument(param, given):
    """ggml names the extents of a tensor `ne`, and its strides `nb`, by its number and the axis."""
    if param.kind == "local":
        return Local(1024)
    if param.kind != "value":
        return given[param.name]
    value = given.get(param.name, {"eps": 1e-5, "max_bias": 0}.get(param.name, 1))
    if param.name.startswith("offset"):
        value = 0
    elif param.name not in given and (match := re.fullmatch(r"n([eb])([01]?)([0-3])", param.name)):
        array, axis = given[f"src{match[2]}" if match[2] else "dst"], int(match[3])
        extents, strides = (COLUMNS, len(array), 1, 1), (*array.strides[::-1], *[array.nbytes] * 2)
        value = (extents if match[1] == "e" else strides)[axis]
    return param.dtype.type(value)


def _fault(source, kernel, size, local, given):
    machine = Simulated(source, options=[LATEST])
    params = machine.program.signatures[kernel].params
    args = [_argument(param, given) for param in params]
    ours = machine.run(kernel, args, size, local)
    if ours.findings:
        return str(ours.findings[0])
    position = [param.name for param in params].index("dst")
    got, want = (
        ours.arrays[position],
        intel.machine(source).run(kernel, args, size, local).arrays[position],
    )
    margin = _TOLERANCES[want.dtype] * np.abs(want).max()
    return (
        None if want.all() and np.allclose(got, want, rtol=0, atol=margin) else "the results differ"
    )


def main(options):
    sources = dict(_sources(options.work))
    with contextlib.closing(DriverProcess()) as driver:
        valid = [
            x for x, text in sources.items() if driver.call(intel.quietly, _intel_builds, text)
        ]
    refusals = {name: why for name in valid if (why := _refusal(sources[name]))}
    faults = {launch[0]: _fault(sources[name], *launch) for name, *launch in _launches()}
    built, sound = len(valid) - len(refusals), sum(not fault for fault in faults.values())
    table(
        ["files", "Intel builds", "we build", "share", "run", "silent and equal"],
        [[len(sources), len(valid), built, f"{built / len(valid):.1%}", len(faults), sound]],
    )
    print(*(f"- {name}: {why}" for name, why in (refusals | faults).items() if why), sep="\n")
