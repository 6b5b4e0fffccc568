"""One checked run, which `simgpu run` and the pytest plugin share.

A `Session` adopts every context of its process, and hears from its `children` through files. It
judges each finding by the allow `rules` and the `baseline`, and keeps the outcome in a `Ledger`,
from which the `summary` is made. Findings arrive from any thread, so a session has a lock, under
which it calls no context.

Child processes import this package as they start, so it loads neither NumPy nor the core.
"""
