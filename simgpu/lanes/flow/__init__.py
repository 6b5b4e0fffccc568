"""Control flow over many lanes: where they part and meet, and whether they get anywhere.

The method is SIMT reconvergence at the end of each structured construct, with compaction in place
of masks: the lanes that take a branch carry their values along, and are merged where they meet.
`uses` reports a tainted value when it is about to have an effect, and `watchdog` watches loops.

Each object here belongs to one launch, which one thread runs, so nothing is locked.
"""
