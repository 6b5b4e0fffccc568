"""The managed level, which keeps a buffer's data current wherever it is used.

A `Storage` is the state that all views of one array share. It has a host array and a *replica* on
each device that uses it. Coherence follows MSI: a map from boxes to the places that are current,
where a read adds its place and a write removes all others.

`coherence` is the only writer of that map, and `residency` of the replicas. `device_access` and
`host_access` take a command or the host through both, and `plans` lets a repeated command skip
the deciding. All of it runs under the stream's lock.
"""
