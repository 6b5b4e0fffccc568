"""Caches of device and host memory.

`device` is a caching allocator like PyTorch's: a freed allocation is reused at once by the queue
that used it last, and by another queue after that queue's commands. It also keeps each device's
budget. `host` pools pinned and large pageable arrays, and has a lock of its own.
"""
