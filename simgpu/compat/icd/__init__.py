"""The second face of the simulated driver: an installable client driver, with OpenCL's C API.

An OpenCL loader calls through a table whose address is the first word of each object. `dispatch`
fills that table with ctypes callbacks, one for each function in `api`. The only C is `shim.c`,
which gives the loader something to load, and finds or starts Python.

No exception leaves a callback, and no memory that C may still use is ever freed. `shim` is the only
module that the process which starts a program imports.
"""
