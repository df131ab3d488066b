"""Choosing witnesses on a path. With them fixed, a mission is a smooth optimal control problem.

In continuous time the choice is made on *cells*: instants, and the open stretches between them, in turn.
A stretch has the least of its values, so a formula that holds on the cells holds at every instant.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.codegen.native import empty
from stlc.ir.clauses import number_of
from stlc.ir.expr import Expr
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Formula,
    Or,
    Previous,
    Release,
    Temporal,
    Until,
    Window,
    children,
    comparisons,
    subformulas,
)
from stlc.ir.semantics import Planned
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.runtime import clause_values
from stlc.runtime.clause_values import AHEAD, END, START, Items, Table
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program
from stlc.solvers.auto.ilqr import witness_search

KINDS = (Compare, And, Or, Always, Eventually, Until, Release, Previous)  # in `witness_search`'s order
CHOICES = Or | Eventually | Until | Release
DIVISIONS = (1, 2, 4, 5, 10)  # of a step into stretches
FINELY = 4  # the least of those where a choice may change within a step
EDGE = 1e-7  # of a step: how far inside a stretch its ends are evaluated
EQUAL = 1e-8  # in sizes: how far from zero an equality still holds
RULED_OUT, LOST = -1e3, -1e100  # the values of a banned witness, and of one that has failed already


@dataclass(frozen=True)
class Ban:
    """A clause, or one face of it, that may not be a witness at some samples."""

    clause: int
    samples: slice
    face: int | None = None


@dataclass(frozen=True, eq=False)
class Choice:
    needed: np.ndarray  # [row of `Trees.leaves`, cell]
    arrivals: tuple[int, ...]  # the sample of each


class Trees:
    """A model's trees as tables, with a program for the robustness of every part that is chosen between."""

    def __init__(self, model: Model, between_samples: bool) -> None:
        problem, roots = model.problem, model.requirements.trees
        formulas = subformulas(*(root.tree for root in roots))
        self.leaves = np.array([number_of(each) for each in formulas if isinstance(each, Compare)], np.int64)
        arrivals = [root.tree for root in roots if root.kind == "arrival"]
        options = [child for each in formulas if isinstance(each, CHOICES) for child in children(each)]
        self.weighed = list(dict.fromkeys(arrivals + options))
        read = comparisons(*self.weighed)
        self.read = np.array([number_of(leaf) for leaf in read], np.int64)
        # A leaf's own row serves as its robustness, so only the other parts need computing.
        self.computed = [each for each in self.weighed if not isinstance(each, Compare)]
        semantics = _OnRows()
        self.program = Program(SERIES, [*map(semantics.value, self.computed)], [leaf.left for leaf in read])
        self.stride = 2 * _divisions(model, formulas) if between_samples else 1
        self.grid = Grid.of(problem, self.stride)

        place = {formula: index for index, formula in enumerate(formulas)}
        rows = {int(number): row for row, number in enumerate(self.leaves)}
        nodes, links = [], [0]
        for formula in formulas:
            first = rows[number_of(formula)] if isinstance(formula, Compare) else len(links)
            links += [place[child] for child in children(formula)]
            nodes.append(
                (KINDS.index(type(formula)), first, len(links), *self._reach(formula, problem.dt), 0)
            )
        self.nodes, self.links = np.array(nodes, np.int64).reshape(-1, 7), np.array(links, np.int64)
        self.read_nodes, self.computed_nodes = (
            [place[leaf] for leaf in read],
            [place[f] for f in self.computed],
        )
        self.arrival_nodes = [place[tree] for tree in arrivals]
        fixed = [
            (place[root.tree], -1 if root.kind == "whole plan" else 0)
            for root in roots
            if root.kind != "arrival"
        ]
        self.fixed = tuple(np.array(fixed, np.int64).reshape(-1, 2).T)

    def _reach(self, formula: Formula, dt: float) -> tuple[int, int, int]:
        """A window in cells. One that must hold throughout is rounded outwards, and any other inwards."""
        window = formula.window if isinstance(formula, Temporal) else Window()
        near, far = self.grid.offsets(window)
        if self.stride > 1:
            start, end = (
                min(edge / dt * self.stride / 2, self.grid.size) for edge in (window.start, window.end)
            )
            if isinstance(formula, Always | Release):
                near, far = 2 * math.floor(start + 1e-6), 2 * math.ceil(end - 1e-6) + 1
            else:
                near, far = 2 * math.ceil(start - 1e-6), 2 * math.floor(end + 1e-6) + 1
        return near, far, -1 if window.past else 1


class _OnRows(Planned):
    def compare(self, formula: Compare) -> Expr:
        return formula.left


def _divisions(model: Model, formulas: list[Formula]) -> int:
    """The fewest stretches to a step on whose ends all windows fall."""
    table = model.clauses
    signals = table.reading(np.array([column.kind == "signal" for column in model.columns]))
    sustained = [children(each) for each in formulas if isinstance(each, Always | Until | Release)]
    inner = subformulas(*(part for parts in sustained for part in parts[:1]))
    chosen = [number_of(leaf) for leaf in comparisons(*(each for each in inner if isinstance(each, Or)))]
    least = FINELY if (table.varies | signals)[chosen].any() else 1
    windows = [each.window for each in formulas if isinstance(each, Temporal)]
    edges = (
        np.array([edge for w in windows for edge in (w.start, w.end) if edge < math.inf]) / model.problem.dt
    )
    fitting = (count for count in DIVISIONS if np.allclose(edges * count, np.round(edges * count), 0, 1e-6))
    return next((count for count in fitting if count >= least), DIVISIONS[-1]) if sustained else 1


class Selector:
    """One thread's memory for choosing witnesses."""

    def __init__(self, instance: Instance, table: Table) -> None:
        self.trees = trees = instance.model.derived(Trees, instance.between_samples)
        self._instance, self._table, size = instance, table, trees.grid.size
        self._values = empty(SERIES, len(trees.read), size)
        self._binding = (
            trees.program.bind_blocks(trees.grid, [self._values], size) if trees.computed else None
        )
        self._nodes = trees.nodes.copy()
        rows = dict(zip(trees.read_nodes, self._values))
        rows |= zip(trees.computed_nodes, self._binding.outputs if self._binding else ())
        self._nodes[list(rows), witness_search.VALUES] = [row.ctypes.data for row in rows.values()]
        self._arrival_values = [rows[node] for node in trees.arrival_nodes]
        self._required = np.zeros((len(trees.nodes), size), bool)
        self._items = self._points()
        self._varies = instance.model.clauses.varies[trees.read, None]
        self._is_equality = instance.model.clauses.is_equality[trees.read]
        inputs = np.zeros(len(instance.model.columns), bool)
        inputs[instance.model.input_columns] = inputs[len(instance.model.system.leaves) :] = True
        self._unsteered = ~instance.model.clauses.reading(inputs)[trees.read]
        self.effort = 0.0

    @property
    def nothing(self) -> Choice:
        """No witnesses, which leaves only the invariants."""
        return Choice(np.zeros((len(self.trees.leaves), self.trees.grid.size), bool), ())

    def _points(self) -> Items:
        """Each clause that is read, at each sample. With several stretches to a step, also at their ends."""
        instance, trees = self._instance, self.trees
        mesh, steps, divisions = instance.mesh, instance.problem.steps, trees.stride // 2
        nodes, shares, ahead = mesh.first, np.zeros(steps + 1), instance.ahead
        if divisions > 1:
            starts = np.arange(steps * divisions) / divisions
            inside = mesh.locate(
                np.concatenate([starts + EDGE, starts + 1 / divisions - EDGE]) * instance.problem.dt
            )
            nodes, shares = np.concatenate([nodes, inside[0]]), np.concatenate([shares, inside[1]])
            ahead = np.concatenate([ahead, np.zeros(len(inside[0]), bool)])
        count = len(trees.read)
        items = instance.model.clauses.items(trees.read.repeat(len(nodes)), np.tile(nodes, count), keep=False)
        items.rows[:, AHEAD] = np.tile(ahead, count)
        items.shares[:, START] = items.shares[:, END] = np.tile(shares, count)
        return items

    def choose(
        self,
        path: np.ndarray,
        arrivals: tuple[int, ...] | None = None,
        ban: Ban | None = None,
        reweigh: Callable[[np.ndarray], None] | None = None,
    ) -> Choice:
        """The witnesses that hold best on any path, even one that the plant cannot follow.

        With no `arrivals`, each is the first sample at which its formula holds, or else the closest.
        `reweigh` may change the values that the choice rests on: [row of `Trees.read`, cell].
        """
        trees, stride = self.trees, self.trees.stride
        self.effort += 3e-5 + len(self._items.rows) * 2.5e-8 + self._required.size * 2e-9
        if len(trees.read):
            self._evaluate(path, ban if ban and ban.face is None else None)
            if reweigh:
                reweigh(self._values[:, : trees.grid.size])
            if self._binding:
                self._binding.run()
        if arrivals is None:
            at_samples = (row[: trees.grid.size : stride] for row in self._arrival_values)
            arrivals = tuple(int(np.minimum(row, 0).argmax()) for row in at_samples)
        self._required[trees.fixed] = True
        for node, sample in zip(trees.arrival_nodes, arrivals):
            self._required[node, sample * stride] = True
        needed = self.nothing.needed
        witness_search.select(self._nodes, trees.links, self._required, needed, stride)
        return Choice(needed, arrivals)

    def _evaluate(self, path: np.ndarray, ban: Ban | None) -> None:
        trees, stride, start = self.trees, self.trees.stride, self._instance.start
        clause_values.evaluate(self._table, self._items, path)
        found = np.fmax(self._items.values, -np.inf).reshape(len(trees.read), -1)
        found[self._is_equality] = EQUAL - np.abs(found[self._is_equality])  # its own value has a sign
        samples = self._instance.problem.steps + 1
        cells, at_samples = self._values[:, : trees.grid.size], found[:, :samples]
        if ban:
            at_samples[trees.read == ban.clause, ban.samples] = RULED_OUT
        # What has failed already cannot be mended, so any other witness is better.
        at_samples[(at_samples[:, start] < 0) & self._unsteered, start] = LOST
        if start:
            at_samples[:, :start][at_samples[:, :start] < 0] = LOST
        cells[:, ::stride] = at_samples
        if stride == 2:
            cells[:, 1::2] = np.where(
                self._varies, np.minimum(at_samples[:, :-1], at_samples[:, 1:]), at_samples[:, :-1]
            )
        elif stride > 2:
            stretches = np.minimum(*np.split(found[:, samples:], 2, axis=1))
            if ban:
                banned = np.zeros(samples, bool)
                banned[ban.samples] = True
                stretches[trees.read == ban.clause] += RULED_OUT * banned[:-1].repeat(stride // 2)
            cells[:, 1::2], cells[:, 2:-1:2] = stretches, np.minimum(stretches[:, :-1], stretches[:, 1:])
            cells[:, ::stride] = at_samples
