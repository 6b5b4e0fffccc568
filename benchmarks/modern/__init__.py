"""OpenCL C 3.0, half and sub-groups, with Intel's runtime for CPUs as the judge."""
