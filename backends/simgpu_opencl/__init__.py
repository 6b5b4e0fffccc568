"""The OpenCL backend of simgpu."""
