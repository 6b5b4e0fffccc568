"""Records what a context does, by observing its stream and its storages.

The recorder only listens: a traced program takes the same paths and enqueues the same commands.
`simgpu.report` turns its recording into files.
"""
