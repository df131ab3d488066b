"""Formulas unrolled over the samples, into one graph of `all` and `any` over comparisons.

The graph is read three ways: as smooth robustness, as binary variables, and for its witnesses.
Each temporal operator adds a few nodes a sample, whatever its window.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from stlc.ir.corners import smooth_parts
from stlc.ir.expr import Expr, kinds
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Or,
    Previous,
    Release,
    Until,
    Window,
)
from stlc.runtime.grid import Grid

Role = Literal["task", "guard", "limit", "number"]  # a guard is a part of a task that has no margin
ALL, ANY, LEAF = "all", "any", "leaf"
FALSE, TRUE = 0, 1
Node = tuple[str, tuple[int, ...]]  # a leaf holds an atom's number and a sample


@dataclass(frozen=True)
class Atom:
    """`large - small` must reach `margin`."""

    large: Expr
    small: Expr
    margin: float
    role: Role
    strict: bool = False
    equality: bool = False  # it is one half of one


class Unroller:
    """`settled(atom)` gives an atom's truth at each sample where no plan changes it, or else None.

    If `rough`, windows move to the nearest samples.
    """

    def __init__(self, grid: Grid, settled: Callable[[Atom], Sequence[bool] | None], rough: bool) -> None:
        self.grid, self.settled, self.rough = grid, settled, rough
        self.nodes: dict[Node, int] = {(ANY, ()): FALSE, (ALL, ()): TRUE}
        self.atoms: dict[Atom, int] = {}

    def unroll(self, formula: Formula, margin: float, role: Role, bridged: bool = False) -> list[int]:
        """The formula's node at each sample.

        If `bridged`, what must hold over a stretch holds all through each step for one reason, so
        that a plan cuts no corner between samples.
        """
        self.bridged = bridged
        self.at, self.across = cache(self._at), cache(self._across)
        return self.at(smooth_parts(formula), margin, role)

    def join(self, op: str, *parts: int) -> int:
        neutral, decisive = (TRUE, FALSE) if op == ALL else (FALSE, TRUE)
        parts = tuple(dict.fromkeys(part for part in parts if part != neutral))
        if decisive in parts:
            return decisive
        return parts[0] if len(parts) == 1 else self.nodes.setdefault((op, parts), len(self.nodes))

    def _each(self, op: str, *rows: Iterable[int]) -> list[int]:
        return [self.join(op, *parts) for parts in zip(*rows)]

    def _at(self, formula: Formula, margin: float, role: Role) -> list[int]:
        size = self.grid.size
        match formula:
            case Compare(a, "==", b):
                sides = (a, b), (b, a)
                return self._each(ALL, *(self._leaves(Atom(*s, margin, role, equality=True)) for s in sides))
            case Compare(a, relation, b):
                large, small = (a, b) if relation[0] == ">" else (b, a)
                return self._leaves(Atom(large, small, margin, role, formula.strict))
            case And(parts) | Or(parts):
                op = ALL if isinstance(formula, And) else ANY
                return self._each(op, [self.join(op)] * size, *(self.at(p, margin, role) for p in parts))
            case Exact(body):
                return self.at(body, 0.0, "guard" if role == "task" else role)
            case Previous(body, initially):
                return [TRUE if initially else FALSE, *self.at(body, margin, role)[:-1]]
        assert isinstance(formula, Always | Eventually | Until | Release)
        window = self._window(formula.window, round, round) if self.rough else formula.window
        way, (near, far) = -1 if window.past else 1, self.grid.offsets(window)
        unknown = self.grid.unknown(window)[::way] & (role != "number")
        if isinstance(formula, Always | Eventually):
            op = ALL if isinstance(formula, Always) else ANY
            found = self._slide(op, self.at(formula.body, margin, role)[::way], near, far)
            if op == ALL and self.bridged:
                near, far = self.grid.offsets(self._window(window, math.floor, math.ceil))
                steps = self.across(formula.body, margin, role)[::way]
                found = self._each(ALL, found, self._slide(ALL, steps, near, far - 1))
            return [FALSE if op == ALL and cut else node for node, cut in zip(found, unknown)][::way]

        # Donzé, Ferrère and Maler (2013): a bounded `until` is an unbounded one and an `eventually`.
        keep, reach = (ALL, ANY) if isinstance(formula, Until) else (ANY, ALL)
        left, right = (self.at(side, margin, role)[::way] for side in (formula.left, formula.right))
        if keep == ALL and self.bridged:
            left = self._each(ALL, left, [*self.across(formula.left, margin, role)[::way], TRUE])
        unbounded = [self.join(reach)] * (size + near + 1)
        for k in reversed(range(size)):
            unbounded[k] = self.join(reach, right[k], self.join(keep, left[k], unbounded[k + 1]))
        found = self._each(keep, self._slide(keep, left, 0, near), unbounded[near:])
        if far < size:
            found = self._each(keep, found, self._slide(reach, right, near, far))
        if keep == ANY:
            freed = self._slide(ANY, left, 0, far)
            found = self._each(ALL, found, (node if cut else TRUE for node, cut in zip(freed, unknown)))
        return found[::way]

    def _across(self, formula: Formula, margin: float, role: Role) -> list[int]:
        """A node for each step: that the formula holds all through it."""
        match formula:
            case And(parts) | Or(parts) if parts:
                op = ALL if isinstance(formula, And) else ANY
                return self._each(op, *(self.across(part, margin, role) for part in parts))
            case Exact(body):
                return self.across(body, 0.0, "guard" if role == "task" else role)
            case Eventually(window, body) if not window.past and window.end - window.start >= self.grid.step:
                near, far = self.grid.offsets(window)
                return self._slide(ANY, self.at(body, margin, role), near + 1, far)[:-1]
        nodes = self.at(formula, margin, role)
        if isinstance(formula, Compare) and self._is_held(formula):
            return nodes[:-1]
        return self._each(ALL, nodes, nodes[1:])

    @staticmethod
    def _is_held(formula: Compare) -> bool:
        """Inputs and signals jump at the end of a step, so their next values say nothing of it."""
        found = kinds(formula.value)
        return bool(found & {"input", "signal"}) or not found & {"state", "time"}

    def _leaves(self, atom: Atom) -> list[int]:
        if (truth := self.settled(atom)) is not None:
            return [TRUE if holds else FALSE for holds in truth]
        number = self.atoms.setdefault(atom, len(self.atoms))
        return [self.nodes.setdefault((LEAF, (number, k)), len(self.nodes)) for k in range(self.grid.size)]

    def _slide(self, op: str, items: list[int], near: int, far: int) -> list[int]:
        """Join items[k + near : k + far] for each k: the end of one block, and the start of the next."""
        items, width, found = items[near:], far - near, []
        for first in range(0, len(items) if width > 0 else 0, max(width, 1)):
            block, following = items[first : first + width], items[first + width : first + 2 * width]
            ends = list(accumulate(block[::-1], lambda rest, item: self.join(op, item, rest)))[::-1]
            starts = list(accumulate(following, lambda a, b: self.join(op, a, b), initial=self.join(op)))
            found += [self.join(op, end, starts[min(i, len(following))]) for i, end in enumerate(ends)]
        return found + [self.join(op)] * (self.grid.size - len(found))

    def _window(self, window: Window, down: Callable[[float], int], up: Callable[[float], int]) -> Window:
        step = self.grid.step
        end = up(window.end / step - 1e-6) * step if window.end < math.inf else math.inf
        start = down(window.start / step + 1e-6) * step
        return replace(window, start=min(start, end), end=end)


class Graph:
    """The nodes that some roots need, with chains made flat: leaves first, and children before parents."""

    def __init__(self, unroller: Unroller, roots: Sequence[int]) -> None:
        nodes, users = list(unroller.nodes), Counter([*roots, *roots])
        for index in reversed(range(len(nodes))):
            if users[index] and nodes[index][0] != LEAF:
                users.update(nodes[index][1])
        flat: dict[int, list[int]] = {}
        leaves, pending = set(), list(roots)
        while pending:
            index = pending.pop()
            op, parts = nodes[index]
            if op == LEAF:
                leaves.add(index)
            elif index not in flat:
                flat[index], stack = [], list(parts[::-1])
                while stack:
                    part = stack.pop()
                    if nodes[part][0] == op and users[part] == 1:
                        stack += nodes[part][1][::-1]
                    else:
                        flat[index].append(part)
                pending += flat[index]
        place = {index: new for new, index in enumerate([*sorted(leaves), *sorted(flat)])}
        self.atoms = list(unroller.atoms)
        self.atom, self.sample = np.array([nodes[i][1] for i in sorted(leaves)], int).reshape(-1, 2).T
        self.gates = [(nodes[i][0], [place[part] for part in dict.fromkeys(flat[i])]) for i in sorted(flat)]
        self.roots = [place[root] for root in roots]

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
        count = len(self.atom)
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
