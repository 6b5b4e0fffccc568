"""Analyses of steps. What a check relies on is worked out before the optimiser runs."""
