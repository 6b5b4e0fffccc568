"""Printing steps as Python source that a person can read beside the kernel."""
