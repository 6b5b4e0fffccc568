"""Programs and their launches.

`binding` checks a call's arguments against the kernel's signature, and `kernel` enqueues it through
the managed level. What those two decide is kept as a launch plan, which a call like an earlier one
replays. A kernel's plans are read and written only under the stream's lock.
"""
