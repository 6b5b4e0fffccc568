"""Probes, each of which compiles an instrumented variant of a kernel.

The checks that every launch gets are part of the units. A probe adds what only some launches want,
and so costs nothing while it is off. `codegen.pipeline.Probe` is the interface, and `kernel` picks
the probes for a launch. A probe is an immutable value; its state during a launch is a `ProbeUnit`.
"""
