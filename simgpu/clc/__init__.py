"""OpenCL C text to typed IR."""
