"""A graph of `all` and `any` whose leaves are comparisons at instants."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stlc.solvers.baselines.instants import Atom, Stretch

ALL, ANY, LEAF = "all", "any", "leaf"
FALSE, TRUE = 0, 1
Node = tuple[str, tuple[int, ...]]  # a leaf holds the numbers of an atom and an instant


class Bridge(NamedTuple):
    """An atom is taken to hold over a stretch if it does at some leaves."""

    atom: int
    stretch: Stretch
    leaves: list[int]


class GraphBuilder:
    """Numbers nodes as they are made. Equal nodes are one, and what is plainly true or false is folded."""

    def __init__(self) -> None:
        self.nodes: dict[Node, int] = {(ANY, ()): FALSE, (ALL, ()): TRUE}
        self.atoms: dict[Atom, int] = {}
        self.bridges: dict[tuple[int, Stretch], list[int]] = {}

    def number(self, atom: Atom) -> int:
        return self.atoms.setdefault(atom, len(self.atoms))

    def leaf(self, atom: int, instant: int) -> int:
        return self.nodes.setdefault((LEAF, (atom, instant)), len(self.nodes))

    def bridge(self, atom: int, stretch: Stretch, instants: list[int]) -> int:
        leaves = self.bridges[atom, stretch] = [self.leaf(atom, instant) for instant in instants]
        return self.join(ALL, *leaves)

    def join(self, op: str, *parts: int) -> int:
        neutral, decisive = (TRUE, FALSE) if op == ALL else (FALSE, TRUE)
        parts = tuple(dict.fromkeys(part for part in parts if part != neutral))
        if decisive in parts:
            return decisive
        return parts[0] if len(parts) == 1 else self.nodes.setdefault((op, parts), len(self.nodes))


class LogicGraph:
    """The nodes that some roots need, with chains made flat: leaves first, and children before parents.

    `atom` and `instant` have an entry for each leaf.
    """

    def __init__(self, builder: GraphBuilder, roots: Sequence[int]) -> None:
        nodes = list(builder.nodes)
        leaves, gates = _flattened(nodes, roots)
        place = {index: new for new, index in enumerate([*leaves, *gates])}
        self.atoms = list(builder.atoms)
        self.atom, self.instant = np.array([nodes[index][1] for index in leaves], int).reshape(-1, 2).T
        self.gates = [(nodes[index][0], [place[part] for part in parts]) for index, parts in gates.items()]
        self.roots = [place[root] for root in roots]
        self.bridges = [
            Bridge(atom, stretch, [place[leaf] for leaf in own])
            for (atom, stretch), own in builder.bridges.items()
            if all(leaf in place for leaf in own)
        ]

    @property
    def leaf_count(self) -> int:
        return len(self.atom)

    def evaluate(self, leaves: Iterable[Any], joins: Mapping[str, Callable[[list[Any]], Any]]) -> list[Any]:
        values = list(leaves)
        for op, parts in self.gates:
            values.append(joins[op]([values[part] for part in parts]))
        return values

    def values(self, leaves: np.ndarray) -> list[float]:
        """Each node's robustness."""
        joins = {ALL: partial(min, default=math.inf), ANY: partial(max, default=-math.inf)}
        return self.evaluate(leaves.tolist(), joins)

    def needed(self, roots: Iterable[int], values: Sequence[float] | None = None) -> np.ndarray:
        """The nodes that carry the roots: through each `any`'s best part, or without `values` none."""
        count = self.leaf_count
        marked, stack = [False] * (count + len(self.gates)), list(roots)
        while stack:
            index = stack.pop()
            if not marked[index] and index >= count:
                op, parts = self.gates[index - count]
                if op == ALL:
                    stack += parts
                elif values and parts:
                    stack.append(max(parts[::-1], key=values.__getitem__))  # on a tie, the latest
            marked[index] = True
        return np.array(marked)


def _flattened(nodes: list[Node], roots: Sequence[int]) -> tuple[list[int], dict[int, list[int]]]:
    """The leaves and gates under the roots. A gate absorbs any part of its own kind that only it uses."""
    users = Counter([*roots, *roots])
    for index in reversed(range(len(nodes))):
        if users[index] and nodes[index][0] != LEAF:
            users.update(nodes[index][1])
    gates: dict[int, list[int]] = {}
    leaves, pending = set(), list(roots)
    while pending:
        index = pending.pop()
        op, parts = nodes[index]
        if op == LEAF:
            leaves.add(index)
        elif index not in gates:
            flat, stack = [], list(parts[::-1])
            while stack:
                part = stack.pop()
                if nodes[part][0] == op and users[part] == 1:
                    stack += nodes[part][1][::-1]
                else:
                    flat.append(part)
            gates[index] = list(dict.fromkeys(flat))
            pending += gates[index]
    return sorted(leaves), dict(sorted(gates.items()))
