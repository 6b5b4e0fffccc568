"""The explicit level: `Device`, `Queue` and `Memory`, as in OpenCL or SYCL.

Nothing here orders or moves data for the user. `ExplicitLevel` knows each allocation's lifetime and
the peer permissions, and reports the mistakes that need no simulator. It works under the stream's
lock.
"""
