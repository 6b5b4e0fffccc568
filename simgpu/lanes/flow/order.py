"""The seeded order in which work-items take turns where the specification gives none."""

from __future__ import annotations

import numpy as np

from simgpu.lanes.values.geometry import Chunk, Indices, Lanes


class SeededOrder:
    """Ranks the lanes of each chunk. A launch with no atomic and no printf never asks."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._chunk: Chunk | None = None

    def _ranks(self, chunk: Chunk) -> Indices:
        if chunk is not self._chunk:
            # A chunk's order must not depend on whether other chunks have asked for theirs.
            random = np.random.default_rng([self._seed % 2**64, *chunk.corner])
            self._chunk, self._permutation = chunk, random.permutation(chunk.shape.count)
        return self._permutation

    def of_lanes(self, lanes: Lanes) -> Indices:
        """Return the place of each lane in the order."""
        return self._ranks(lanes.chunk)[lanes.ids]

    def of_groups(self, lanes: Lanes) -> Indices:
        """Return for each lane the place of its group in the order."""
        return self._ranks(lanes.chunk)[lanes.groups]
