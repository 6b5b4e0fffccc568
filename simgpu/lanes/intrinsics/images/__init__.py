"""Images: how texels are stored, how a sampler finds them, and the unit that loads and stores them.

An image is the address of its pixels, so its accesses are checked like any others.
"""
