"""What the accesses and the branches of some lanes cost, warp by warp.

A warp is `warp_size` work-items that are consecutive in their group's linear local id. A global
request costs a sector for each aligned `sector_bytes` that it touches. A local one takes as many
passes as the most distinct words that it needs from one bank.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from simgpu.insight.traffic import BANK_BYTES, WarpModel
from simgpu.lanes.values.affine import Value
from simgpu.lanes.values.geometry import Indices, Lanes, Strides

_MAX_CACHED, _MAX_LANE_SETS = 256, 32


class Cost(NamedTuple):
    """The sectors or passes of all the warps together."""

    total: int
    ideal: int
    worst: int
    worst_warp: int


class Warps:
    """The warps that have a lane among some lanes."""

    def __init__(self, lanes: Lanes, model: WarpModel) -> None:
        self._model = model
        self.of_lanes = lanes.warps(model.warp_size)
        self._active = np.bincount(self.of_lanes)
        self.count = int(np.count_nonzero(self._active))
        self._known: dict[tuple[str, Strides | None, int, int], Cost] = {}

    @functools.cached_property
    def _sizes(self) -> list[tuple[int, int]]:
        """Each number of active lanes that occurs, and how many warps have it."""
        return [each for each in enumerate(np.bincount(self._active).tolist()) if all(each)]

    def divergent(self, values: Value) -> int:
        """Return how many warps have lanes with different values."""
        agreed = np.empty(len(self._active), values.dtype)
        agreed[self.of_lanes] = values
        parting = self.of_lanes[agreed.take(self.of_lanes) != values]
        return int(np.count_nonzero(np.bincount(parting)))

    def cost_of_strides(
        self, lanes: Lanes, space: str, start: int, strides: Strides | None, size: int, nbytes: int
    ) -> Cost:
        """Return the cost of `nbytes` at `start + strides * size`, which a loop asks for often."""
        # A shift by whole sectors changes nothing, and one by whole words only turns the banks.
        phase = start % (self._model.sector_bytes if space == "global" else BANK_BYTES)
        key = (space, strides and strides.scaled(size), phase, nbytes)
        cost = self._known.get(key)
        if cost is None:
            if len(self._known) >= _MAX_CACHED:
                self._known.clear()
            spread = lanes.offsets(strides) * size if strides else np.zeros(lanes.count, np.int64)
            cost = self._known[key] = self.cost(space, spread + phase, nbytes)
        return cost

    def cost(self, space: str, offsets: Indices, nbytes: int) -> Cost:
        """Return the cost of `nbytes` at an offset for each lane."""
        model = self._model
        if space == "global":
            costs = np.bincount(self._distinct(offsets, nbytes, model.sector_bytes)[0])
        else:
            warps, words = self._distinct(offsets, nbytes, BANK_BYTES)
            banks = model.local_banks
            cells = warps * banks + (words & banks - 1)
            costs = np.bincount(cells, minlength=len(self._active) * banks)
            costs = costs.reshape(-1, banks).max(axis=1)
        unit, worst = model.unit(space), int(costs.argmax())
        ideal = sum(-(-lanes * nbytes // unit) * warps for lanes, warps in self._sizes)
        return Cost(int(costs.sum()), ideal, int(costs[worst]), worst)

    def _distinct(self, offsets: Indices, nbytes: int, cell: int) -> tuple[Indices, Indices]:
        """Return each pair of a warp and an aligned `cell` of bytes that the warp touches."""
        shift = cell.bit_length() - 1
        first = offsets >> shift
        reach = int((offsets & cell - 1).max()) + nbytes - 1 >> shift
        bits = (int(first.max()) + reach).bit_length()
        keys = first | self.of_lanes << bits
        if reach:
            last = keys + ((offsets + (nbytes - 1) >> shift) - first)
            keys = np.minimum(np.add.outer(keys, np.arange(reach + 1)), last[:, None]).ravel()
        # Neighbours often share a cell and often come in order, which saves most of the sorting.
        keys = _without_repeats(keys)
        if (keys[1:] < keys[:-1]).any():
            narrow = bits + len(self._active).bit_length() < 32
            keys = _without_repeats(np.sort(keys.astype(np.int32) if narrow else keys))
        return keys >> bits, keys


def _without_repeats(keys: Indices) -> Indices:
    fresh = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=fresh[1:])
    return keys if fresh.all() else keys[fresh]


class KnownWarps:
    """The warps of the latest sets of lanes, since guards pick the same lanes again and again."""

    def __init__(self, model: WarpModel) -> None:
        self._model = model
        self._known: dict[object, tuple[Indices, Warps]] = {}

    def of(self, lanes: Lanes) -> Warps:
        ids = lanes.ids
        key = (lanes.chunk.shape, lanes.count, ids.item(0), ids.item(-1))
        known = self._known.pop(key, None)
        if known is None or (known[0] is not ids and not np.array_equal(known[0], ids)):
            known = ids, Warps(lanes, self._model)
            if len(self._known) >= _MAX_LANE_SETS:
                del self._known[next(iter(self._known))]
        self._known[key] = ids, known[1]
        return known[1]
