"""Records what a context does, by observing its stream and its storages.

The recorder only listens: a traced program takes the same paths and enqueues the same commands.
`inventory` knows which buffer or memory a command's operands are, and `variables` what the user's
program calls it. `simgpu.report` turns its recording into files.
"""
