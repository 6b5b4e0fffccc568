"""The simulator's counters beside Nsight Compute's, on an NVIDIA GPU with nvcc and ncu."""

import argparse
import csv
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import simgpu
from benchmarks.nsight_kernels import CASES, ELEMENTS, N, scattered, source
from benchmarks.timing import table

RECORDED = Path(__file__).with_name("nsight_h100.json")
METRICS = {
    "global_load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "global_store_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    "global_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "local_load_passes": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "local_store_passes": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
}
_LARGEST_TYPE = 32
_MAIN = """
int main() {{
    void *o, *a; int *at; static int indices[] = {{{indices}}};
    cudaMalloc(&o, {nbytes}); cudaMalloc(&a, {nbytes}); cudaMalloc(&at, sizeof indices);
    cudaMemset(a, 0, {nbytes}); cudaMemcpy(at, indices, sizeof indices, cudaMemcpyHostToDevice);
    {launches}
    return cudaDeviceSynchronize();
}}
"""
_INDICES = scattered(np.arange(8192)).astype(np.int32)


def cuda_program():
    launches = []
    for name, case in CASES.items():
        groups = [g // size for g, size in zip(case.global_size, case.local_size, strict=True)]
        grid, block = (f"dim3({', '.join(map(str, each))})" for each in (groups, case.local_size))
        args = f"({case.type} *)o, ({case.type} *)a, at, {N}"
        launches.append(f"k_{name}<<<{grid}, {block}>>>({args});")
    return source(CASES, cuda=True) + _MAIN.format(
        indices=", ".join(map(str, _INDICES)),
        nbytes=ELEMENTS * _LARGEST_TYPE,
        launches="\n    ".join(launches),
    )


def measured():
    """Return Nsight Compute's figures for each kernel, in the order of `METRICS`."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "kernels")
        program.with_suffix(".cu").write_text(cuda_program())
        subprocess.run(["nvcc", "-w", "-arch=native", "-o", program, f"{program}.cu"], check=True)
        flags = ["--clock-control", "none", "--csv", "--print-units", "base"]
        command = ["ncu", *flags, "--metrics", ",".join(METRICS.values()), program]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    values = {(row["Kernel Name"], row["Metric Name"]): row["Metric Value"] for row in rows}
    return {
        name: [round(float(values[f"k_{name}", x].replace(",", ""))) for x in METRICS.values()]
        for name in CASES
    }


def simulated(name):
    case = CASES[name]
    with simgpu.Context("sim", profile="discrete", counters=True) as ctx:
        program = ctx.program(source([name]))
        dtype = simgpu.dtype_of(program, case.type)
        o, a = ctx.zeros(ELEMENTS, dtype), ctx.zeros(ELEMENTS, dtype)
        sizes = {"global_size": case.global_size, "local_size": case.local_size}
        counters = program[f"k_{name}"](o, a, ctx.array(_INDICES), N, **sizes).counters
    return [getattr(counters, field) for field in METRICS]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.nsight", description=__doc__)
    parser.add_argument("--save", type=Path, metavar="FILE", help="only measure, into a JSON file")
    args = parser.parse_args()
    if args.save:
        rows = (f' "{name}": {figures}' for name, figures in measured().items())
        args.save.write_text("{\n" + ",\n".join(rows) + "\n}\n")
        return
    if shutil.which("nvcc") and shutil.which("ncu"):
        theirs = measured()
    else:
        print(f"There is no nvcc with ncu, so the GPU's figures are those in {RECORDED.name}.\n")
        theirs = json.loads(RECORDED.read_text())
    rows, equal = [], 0
    for name, figures in theirs.items():
        pairs = list(zip(simulated(name), figures, strict=True))
        equal += all(ours == gpu for ours, gpu in pairs)
        rows.append([name, *(f"{a:,}" if a == b else f"{a:,} (GPU: {b:,})" for a, b in pairs)])
    table(["kernel", *(field.replace("_", " ") for field in METRICS)], rows)
    print(f"All figures are equal for {equal} of {len(theirs)} kernels.")


if __name__ == "__main__":
    main()
