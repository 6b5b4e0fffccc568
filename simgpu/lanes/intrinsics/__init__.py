"""The operators and built-in functions of OpenCL C, on many lanes at once.

`math` has the pure functions on plain NumPy values, and `calls` and `operators` carry taint through
them. Those hold no state. Each of the other modules has a *unit*, which belongs to one launch and
whose methods generated code calls: atomics, barriers, asynchronous copies, images and output.
"""
