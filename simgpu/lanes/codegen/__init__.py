"""From typed IR to the source of one Python function, which runs a chunk of work-groups.

`lower` inlines the calls and makes *steps* on scalar registers. `analysis` works out what the
checks need to know, `passes` optimises, and `emit` prints. An optimisation changes no result and no
finding, and the tests compare runs with and without. Each operation carries an `Opcode`; the name
that it is printed with means nothing to any pass.

Compiling touches no shared state, so it needs no lock.
"""
