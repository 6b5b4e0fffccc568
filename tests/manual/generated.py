"""A kernel whose source is generated, for the manual's page on checked runs."""

import simgpu


def scaling(name, factor):
    element = f"{name}[i]"
    head = f"__kernel void axpy(__global float *{name})"
    index = ("int", "const", "i", "=", "get_global_id(0);")
    body = map(" ".join, [index, (element, "=", f"{factor}f", "*", f"{element};")])
    return "\n".join([head, "{", *(f"  {line}" for line in body), "}"])


with simgpu.Context() as ctx:
    axpy = ctx.program(scaling("a", 2.0)).axpy
    axpy(ctx.zeros(20), global_size=21)
