"""Lowering: from the typed IR of a kernel, with its calls inlined, to steps."""
