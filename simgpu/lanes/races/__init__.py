"""Finding data races from the history of accesses, never from the values that lockstep gives.

The method is FastTrack's, with barriers as the only synchronisation. Each access has a *stamp* for
each lane: epoch, group, local id and site, in one integer. A barrier starts a new epoch for its
group. Two accesses to a cell are unordered if they come from different work-items, and either from
different groups or from one epoch.

Three layers keep that cheap. While the shape of the indices gives each element one owner, nothing
can race and accesses are only set aside (`owners`). Otherwise they are logged, and the log is
settled in bulk (`history`). Only what a later access could still race with is entered in tables.

A kernel with sub-group barriers, releases and acquires, or narrow scopes gets another history for
the spaces that those concern (`ordered_history`), which asks `happens_before` about pairs of
accesses. No other kernel pays for that.

No verdict depends on when the log is settled. Everything belongs to one launch, and is not locked.
"""
