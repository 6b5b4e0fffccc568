"""The kernels that pyopencl generates, recorded while its algorithms run on the driver."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl import algorithm, bitonic_sort, clrandom, scan

from benchmarks.corpus.sources import Unit, folder_of


def _work(queue: cl.CommandQueue) -> dict[str, Callable[[], Any]]:
    context = queue.context
    ints = cla.to_device(queue, np.arange(1024, dtype=np.int32))
    floats = cla.to_device(queue, np.arange(1024, dtype=np.float32))
    pairs = cla.to_device(queue, np.arange(1024, dtype=np.complex64))
    philox, threefry = clrandom.PhiloxGenerator(context), clrandom.ThreefryGenerator(context)
    return {
        "sum": lambda: cla.sum(floats),
        "max": lambda: cla.max(ints),
        "dot": lambda: cla.dot(floats, floats),
        "complex_dot": lambda: cla.vdot(pairs, pairs),
        "cumsum": lambda: cla.cumsum(ints),
        "exclusive_scan": lambda: scan.ExclusiveScanKernel(context, np.float32, "a+b", "0"),
        "segmented_scan": lambda: scan.GenericScanKernel(
            context,
            np.int32,
            arguments="__global int *a, __global char *starts, __global int *out",
            input_expr="a[i]",
            scan_expr="across_seg_boundary ? b : (a+b)",
            neutral="0",
            is_segment_start_expr="starts[i]",
            output_statement="out[i] = item;",
        ),
        "copy_if": lambda: algorithm.copy_if(ints, "ary[i] > 300"),
        "unique": lambda: algorithm.unique(ints),
        "radix_sort": lambda: algorithm.RadixSort(context, "int *a", "a[i]", ["a"])(ints),
        "bitonic_sort": lambda: bitonic_sort.BitonicSort(context)(floats),
        "philox_uniform": lambda: philox.uniform(queue, 64, np.float32),
        "philox_normal": lambda: philox.normal(queue, 64, np.float64),
        "threefry_uniform": lambda: threefry.uniform(queue, 64, np.int32, a=0, b=100),
        "threefry_normal": lambda: threefry.normal(queue, 64, np.float32),
    }


def pyopencl(context: cl.Context) -> Iterator[Unit]:
    include = ("-I", str(folder_of("pyopencl") / "cl"))
    seen: set[str] = set()
    for name, run in _work(cl.CommandQueue(context)).items():
        with mock.patch.object(
            cl.Program, "__init__", autospec=True, side_effect=cl.Program.__init__
        ) as created:
            run()
        sources = [call.args[2] for call in created.call_args_list if len(call.args) == 3]
        fresh = [source for source in dict.fromkeys(sources) if source not in seen]
        seen.update(fresh)
        for number, source in enumerate(fresh, 1):
            yield Unit("pyopencl", f"{name}_{number}", source, include)
