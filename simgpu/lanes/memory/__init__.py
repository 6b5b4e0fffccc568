"""Memory as one launch sees it: addresses, the regions that they name, and shadow state.

A *segment* is some bytes with their shadow: a window on an allocation, or all of a chunk's copies
of a variable. A *region* is the part of a segment that one argument or one variable may reach.
The shadow follows Memcheck: it says for each byte whether it was written, and so a taint survives
a store and a load. Memory whose bytes are all alike has no shadow array.

Nothing here checks or reports; `access` does. Everything belongs to one launch, and is not locked.
"""
