"""One launch of compiled code: binding its arguments, wiring its units, and running its chunks.

Generated code does nothing with an effect by itself. It calls the *units* that it is handed, as a
processor has a load-store unit and an atomic one. `machine` builds them, and gives each just the
others that it needs. A launch runs on one thread, so nothing is locked.
"""
