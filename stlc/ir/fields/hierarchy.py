"""Builds the bounding-volume hierarchy that `nearest` searches: a complete binary tree with equal leaves."""

import math
from collections.abc import Callable

import numpy as np

LEAF_SIZE = 6  # at most
CHUNK = 1 << 13  # the leaves that are filled at once, to keep temporary arrays small

# Read as one 64-bit integer, an item sorts by its second coordinate.
ITEM = np.dtype([("index", "<i4"), ("point", "<i2", 2)])

Resolve = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def in_leaves(items: np.ndarray) -> np.ndarray:
    """The items in order, with a row for each leaf. Some are repeated, to fill the rows."""
    leaves = 1 << max(0, math.ceil(math.log2(len(items) / LEAF_SIZE)))
    size = math.ceil(len(items) / leaves)
    repeated = np.linspace(0, len(items), leaves * size - len(items), endpoint=False, dtype=int)
    return np.insert(items, repeated, items[repeated], axis=0).reshape(leaves, size, *items.shape[1:])


def split_at_medians(leaves: np.ndarray) -> None:
    """Reorder `ITEM`s in place, so that each node is halved across its longer side, as in a k-d tree."""
    keys = leaves.reshape(-1).view("<i8")
    coordinates = keys.view("<u4")[1::2]
    depth = len(leaves).bit_length() - 1
    swapped = np.zeros(1, bool)  # whether a node's items hold y first
    for level in range(depth):
        nodes = coordinates.reshape(1 << level, -1)
        sample = leaves["point"].reshape(1 << level, -1, 2)[:, :: max(1, nodes.shape[1] // 8)]
        extent = np.ptp(sample.transpose(1, 0, 2).copy(), axis=0)
        swaps = extent[:, 0] > extent[:, 1]
        _swap_halves(nodes, swaps)
        keys.reshape(1 << level, -1).partition(nodes.shape[1] // 2)
        swapped = np.repeat(swapped ^ swaps, 2)
    _swap_halves(coordinates.reshape(len(leaves), -1), swapped)


def _swap_halves(words: np.ndarray, rows: np.ndarray) -> None:
    chosen = words[rows]
    words[rows] = chosen << 16 | chosen >> 16


def build(leaves: np.ndarray, resolve: Resolve) -> np.ndarray:
    """`resolve` gives the segment that each item stands for, and the part of it that the leaf must cover."""
    count, size = leaves.shape[:2]
    rows = np.empty(((2 + size) * count, 4))
    rows[0] = count, size, 0, 0
    boxes, segments = rows[count : 2 * count], rows[2 * count :].reshape(count, size, 4)
    for start in range(0, count, CHUNK):
        chunk = slice(start, start + CHUNK)
        whole, covered = resolve(leaves[chunk].reshape(-1, *leaves.shape[2:]))
        segments[chunk] = whole.reshape(-1, size, 4)
        ends = covered.reshape(-1, 2 * size, 2).transpose(1, 0, 2).copy()
        boxes[chunk] = np.hstack([ends.min(axis=0), ends.max(axis=0)])
    while count := count // 2:
        parents, children = rows[count : 2 * count], rows[2 * count : 4 * count]
        np.minimum(children[::2, :2], children[1::2, :2], out=parents[:, :2])
        np.maximum(children[::2, 2:], children[1::2, 2:], out=parents[:, 2:])
    return rows.ravel()
