"""Bounding clauses along curves, with a bounding-volume hierarchy over each crowd of obstacles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlc.planning.clause_table import ClauseTable, View
from stlc.runtime import bisection
from stlc.runtime.bisection import CONTROLS, Scratch, Search, Tree

CROWD = 8  # clauses of one template on the same variables, from which on they get a hierarchy


@dataclass(frozen=True)
class Cells:
    """Where clauses may fail. Times count in pieces."""

    clauses: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray  # in the middle of the cell, or the least of those where cells were joined
    marks: np.ndarray  # by piece: whether it has a cell
    unbounded: np.ndarray  # by root: whether its budget ran out, so that some cells were only sampled
    bounds: int  # how many were computed


class Hierarchy:
    """Node i is clause i. `roots[j]` are the nodes that together cover the j-th of the given `sets`."""

    def __init__(self, table: ClauseTable, view: View, sets: Sequence[Sequence[int]]) -> None:
        """The curves that it is used with have the view's columns."""
        self._table, scalars = table, view.scalars
        nodes, slots = table.bounding_leaves
        self._nodes, self._slots = [nodes], [slots]
        self._scalars = [np.repeat(scalars[:, None], 2, axis=1)]
        self._counts = [len(nodes), len(slots), len(scalars)]
        self.roots = [self._cover(np.asarray(clauses, np.int64)) for clauses in sets]
        slots = view.renumbered(np.concatenate(self._slots))
        self.tree = Tree(np.concatenate(self._nodes), slots, np.concatenate(self._scalars))
        results, longest = np.zeros(3), int(nodes[:, bisection.SLOT_COUNT].max(initial=0))
        outputs, stack = results.ctypes.data + np.array([0, 8, 16]), np.zeros((256, 3), np.int64)
        self._scratch = Scratch(np.zeros(2 + 5 * longest), results, outputs, stack, np.zeros(CONTROLS))
        self._found = np.empty((256, 4))

    def _cover(self, clauses: np.ndarray) -> np.ndarray:
        if len(clauses) < CROWD:
            return clauses
        table, roots = self._table, []
        chosen = np.zeros(table.count, bool)
        chosen[clauses] = True
        for group in table.groups:
            own = chosen[group.numbers]
            numbers, slots = group.numbers[own], np.hstack([group.slots[own], group.weights[own]])
            if len(numbers) < CROWD:
                roots += numbers.tolist()
                continue
            static = slots[0] >= table.width
            _, crowds, sizes = np.unique(slots[:, ~static], axis=0, return_inverse=True, return_counts=True)
            roots += numbers[sizes[crowds] < CROWD].tolist()
            for crowd in np.flatnonzero(sizes >= CROWD):
                members = crowds == crowd
                roots.append(self._build(numbers[members], slots[members], static, group.weights.shape[1]))
        return np.array(roots, np.int64)

    def _build(self, numbers: np.ndarray, slots: np.ndarray, static: np.ndarray, faces: int) -> int:
        """Pair up neighbours, level by level. A node's scalars are the hull of its members'."""
        values = self._scalars[0][slots[:, static] - self._table.width, 0]
        order = _kd_order(values[:, : max(values.shape[1] - faces, 1)])
        level, low, high, members = (
            numbers[order],
            values[order],
            values[order],
            np.ones(len(order), np.int64),
        )
        kernel = self._nodes[0][numbers[0], bisection.KERNEL]
        while len(level) > 1:
            firsts, pairs = np.arange(0, len(level), 2), len(level) // 2
            low, high = np.minimum.reduceat(low, firsts), np.maximum.reduceat(high, firsts)
            members = np.add.reduceat(members, firsts)
            node_count, slot_count, scalar_count = self._counts
            own = np.repeat(slots[:1], pairs, axis=0)
            own[:, static] = self._table.width + scalar_count + np.arange(low[:pairs].size).reshape(pairs, -1)
            nodes = np.empty((pairs, 6), np.int64)
            nodes[:, bisection.KERNEL], nodes[:, bisection.SLOT_COUNT] = kernel, own.shape[1]
            nodes[:, bisection.SLOTS] = slot_count + own.shape[1] * np.arange(pairs)
            nodes[:, bisection.MEMBERS] = members[:pairs]
            nodes[:, bisection.LEFT :] = level[: 2 * pairs].reshape(pairs, 2)
            self._nodes.append(nodes)
            self._slots.append(own.ravel())
            self._scalars.append(np.column_stack([low[:pairs].ravel(), high[:pairs].ravel()]))
            self._counts = [node_count + pairs, slot_count + own.size, scalar_count + low[:pairs].size]
            level = np.concatenate([node_count + np.arange(pairs), level[2 * pairs :]])
        return int(level[0])

    def first_clauses(self, nodes: np.ndarray) -> np.ndarray:
        """One clause under each node. A clause's own node has itself on its left."""
        while (self.tree.nodes[nodes, bisection.MEMBERS] > 1).any():
            nodes = self.tree.nodes[nodes, bisection.LEFT]
        return nodes

    def search(self, roots: np.ndarray, controls: np.ndarray, boxes: np.ndarray, options: Search) -> Cells:
        """A root is a node, its first piece and the piece after its last. `boxes` enclose `controls`."""
        jobs = np.zeros((len(roots), 5), np.int64)
        jobs[:, :3] = roots
        while True:
            marks = np.zeros(len(controls), bool)
            count = bisection.search(
                self.tree, jobs, controls, boxes, options, self._scratch, self._found, marks
            )
            if count <= len(self._found):
                clauses, starts, ends, values = self._found[:count].T.copy()
                return Cells(
                    clauses.astype(np.int64),
                    starts,
                    ends,
                    values,
                    marks,
                    jobs[:, 3] > 0,
                    int(jobs[:, 4].sum()),
                )
            self._found = np.empty((2 * count, 4))


def boxes_of(controls: np.ndarray) -> np.ndarray:
    boxes = np.empty((2 << (len(controls) - 1).bit_length(), controls.shape[1], 2))
    bisection.enclose(controls, boxes)
    return boxes


def _kd_order(points: np.ndarray) -> np.ndarray:
    """An order in which each aligned run of 2, 4, 8, … points lies close together: that of a k-d tree."""
    count = len(points)
    order = np.minimum(np.arange(1 << (count - 1).bit_length()), count)  # the padding sorts last
    padded = np.vstack([np.nan_to_num(points), np.full(points.shape[1], np.nan)])
    runs = 1
    while runs < len(order) // 2:
        by_run = order.reshape(runs, -1)
        values = padded[by_run]
        widest = np.nan_to_num(np.fmax.reduce(values, 1) - np.fmin.reduce(values, 1)).argmax(axis=1)
        keys = np.take_along_axis(values, widest[:, None, None], 2)[..., 0]
        order = np.take_along_axis(by_run, keys.argsort(axis=1), 1).ravel()
        runs *= 2
    return order[:count]
