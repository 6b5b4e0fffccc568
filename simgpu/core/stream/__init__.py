"""The one stream of commands under both levels and the PyOpenCL stand-in.

A `Stream` numbers each command, hands it to the backend, counts it and tells an `Observer`. It
knows nothing of buffers. It also owns the context's lock, and with it the three things that happen
only as the lock is taken: deferred frees, recovery from an interruption, and waits that are owed.
"""
