"""The contract between the core and a backend; docs/backends.md explains it."""
