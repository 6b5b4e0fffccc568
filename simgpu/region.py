"""Box algebra: which part of an n-dimensional storage has which value."""

from __future__ import annotations

import functools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

Shape = tuple[int, ...]
Box = tuple[tuple[int, int], ...]
"""A half-open range for each axis. A box is never empty."""
Region = tuple[Box, ...]
"""Disjoint boxes."""


@functools.lru_cache(maxsize=1024)
def whole(shape: Shape) -> Box:
    return tuple((0, extent) for extent in shape)


def volume(box: Box) -> int:
    return math.prod(hi - lo for lo, hi in box)


def overlaps(a: Box, b: Box) -> bool:
    return a is b or all(p < s and r < q for (p, q), (r, s) in zip(a, b, strict=True))


def contains(outer: Box, inner: Box) -> bool:
    return outer is inner or all(
        p <= r and s <= q for (p, q), (r, s) in zip(outer, inner, strict=True)
    )


def intersection(a: Region, b: Region) -> Region:
    return tuple(
        tuple((max(p, r), min(q, s)) for (p, q), (r, s) in zip(one, other, strict=True))
        for one in a
        for other in b
        if overlaps(one, other)
    )


def hull(boxes: Iterable[Box]) -> Box:
    """Return the smallest box around one or more boxes."""
    boxes = tuple(boxes)
    if len(boxes) == 1:
        return boxes[0]
    return tuple(
        (min(lo for lo, _ in ranges), max(hi for _, hi in ranges))
        for ranges in zip(*boxes, strict=True)
    )


def flat_range(shape: Shape, start: int, stop: int) -> Region:
    """Return the boxes that hold the C-order positions from `start` up to `stop`."""
    if start >= stop:
        return ()
    if stop - start == math.prod(shape):
        return (whole(shape),)
    if len(shape) == 1:
        return (((start, stop),),)
    row = math.prod(shape[1:])

    def part_of_row(index: int, lo: int, hi: int) -> Region:
        inner = flat_range(shape[1:], lo - index * row, hi - index * row)
        return tuple(((index, index + 1), *box) for box in inner)

    first, last = -(-start // row), stop // row
    if first > last:
        return part_of_row(last, start, stop)
    middle = (((first, last), *whole(shape[1:])),) if first < last else ()
    return part_of_row(first - 1, start, first * row) + middle + part_of_row(last, last * row, stop)


class _Slabs(NamedTuple):
    """One axis, cut at `edges`. Neighbouring parts differ, so equal maps have equal trees."""

    edges: tuple[int, ...]
    parts: tuple[_Node, ...]
    fragments: int


_Node = int | _Slabs


def _fragments(node: _Node) -> int:
    return 1 if isinstance(node, int) else node.fragments


def _updated(node: _Node, box: Box, shape: Shape, change: Callable[[int], int]) -> _Node:
    if isinstance(node, int):
        changed = change(node)
        if changed == node or box == whole(shape):
            return changed
        node = _Slabs((0, shape[0]), (node,), 1)
    edges, parts, fragments = node
    lo, hi = box[0]
    # One untouched neighbour on each side takes part, since it may merge with a changed slab.
    first = max(bisect_right(edges, lo) - 2, 0)
    last = min(bisect_left(edges, hi) + 1, len(parts))
    new_edges: list[int] = []
    new_parts: list[_Node] = []

    def append(start: int, part: _Node) -> None:
        if not new_parts or new_parts[-1] != part:
            new_edges.append(start)
            new_parts.append(part)

    for index in range(first, last):
        start, stop, part = edges[index], edges[index + 1], parts[index]
        fragments -= _fragments(part)
        if start < lo:
            append(start, part)
        if start < hi and lo < stop:
            append(max(start, lo), _updated(part, box[1:], shape[1:], change))
        if hi < stop:
            append(max(start, hi), part)
    parts = parts[:first] + tuple(new_parts) + parts[last:]
    if len(parts) == 1 and isinstance(parts[0], int):
        return parts[0]
    edges = edges[:first] + tuple(new_edges) + edges[last:]
    return _Slabs(edges, parts, fragments + sum(map(_fragments, new_parts)))


def _pieces(node: _Node, box: Box, outer: Box) -> Iterator[tuple[Box, int]]:
    if isinstance(node, int):
        yield outer + box, node
        return
    edges, parts, _ = node
    lo, hi = box[0]
    for index in range(bisect_right(edges, lo) - 1, bisect_left(edges, hi)):
        cut = (max(edges[index], lo), min(edges[index + 1], hi))
        yield from _pieces(parts[index], box[1:], (*outer, cut))


class RegionMap:
    """An immutable map from the points of `shape` to ints.

    Boxes with equal values merge, along the fastest axis first. A map with one value everywhere
    is that int, so the whole-storage case costs O(1).

    Maps compare by identity, which makes them cheap keys. An update that changes nothing returns
    the same map, and `uniform` shares the maps that have one value.
    """

    __slots__ = ("fragments", "root", "shape")

    def __init__(self, shape: Shape, root: _Node) -> None:
        self.shape = shape
        self.root = root
        self.fragments = _fragments(root)

    def within(self, region: Region) -> list[tuple[Box, int]]:
        """Cut `region` into boxes of one value each."""
        root = self.root
        if isinstance(root, int):
            return [(box, root) for box in region]
        return [piece for box in region for piece in _pieces(root, box, ())]

    def updated(self, region: Iterable[Box], change: Callable[[int], int]) -> RegionMap:
        """Return the map with `change` applied to every value in `region`."""
        root = self.root
        for box in region:
            root = _updated(root, box, self.shape, change)
        if root == self.root:
            return self
        return uniform(self.shape, root) if isinstance(root, int) else RegionMap(self.shape, root)


@functools.lru_cache(maxsize=4096)
def uniform(shape: Shape, value: int) -> RegionMap:
    """Return the map that has one value everywhere."""
    return RegionMap(shape, value)
