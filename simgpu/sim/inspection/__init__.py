"""The simulator's side of counters, coverage and replay.

The `inspector` asks the engine for them, and keeps the results with each command. The engine is
deterministic, so a replay needs only what a launch started from: `recordings` keeps that, within a
bound. `writes` is a log for each allocation and host array, which leads back from a byte to its
writer, as in reverse debugging.

State changes under the scheduler's lock. A replay runs on copies, under no lock.
"""
