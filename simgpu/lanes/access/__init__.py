"""Loads and stores, with their checks of range, alignment and constness.

`addressing` turns a pointer and an index into elements of a segment. If the shape of the address
shows that every lane is sound, that takes no look at the lanes. Otherwise it checks lane by lane,
and a bad access is reported and skipped. `loadstore` then moves the values and their taint, and
tells the race detector and the footprints.

A fast path (`locate`, a cursor) only ever declines; the general path alone reports. Everything
belongs to one launch, and is not locked.
"""
