"""One checked run."""
