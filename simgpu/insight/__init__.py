"""What a launch shows of its inside: counters, coverage, and the steps of one work-item.

These are plain records, and their printing. The engine's probes fill them in, the core hands them
to the user, and a checked run adds them up. They are not changed once they are handed out, so they
need no lock. Child processes import this package as they start, so it does not load NumPy.
"""
