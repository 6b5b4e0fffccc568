"""Runs typed IR on NumPy arrays, with the kernel sanitizer."""
