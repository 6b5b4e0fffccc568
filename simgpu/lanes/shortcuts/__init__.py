"""Faster ways through the loops of a few lanes, where the cost is Python's and not NumPy's.

`turns` runs many turns of a counted loop as the lanes of one array. `lone` runs a true chain on
Python's own integers, one lane at a time. `unit` decides when either is worth a try.

Both are speculative, like the LRPD test for loops that may be parallel. They run in a *transaction*
and never report: at anything that could be a finding, and at turns that depend on each other, they
*decline*, memory is rolled back, and the general code runs those turns. They run only whole turns
that stay in the loop, so the same lanes go on, and the general code always takes the exit.

Everything belongs to one launch, and is not locked.
"""
