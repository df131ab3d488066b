"""The confirmation between samples: tasks and limits must hold at every instant of a plan's curve."""

import math
from dataclasses import dataclass

import numpy as np

from stlc.ir.clauses import number_of
from stlc.ir.dense_time import DenseTime, Times
from stlc.ir.formula import Always, Compare, Formula, Release, Until, comparisons, subformulas
from stlc.ir.requirements import Invariant, Kind, Requirement
from stlc.planning.bounding import Hierarchy, boxes_of
from stlc.planning.curves import Curve
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.plan import Slip
from stlc.runtime.bisection import Search

DEPTH = 26  # halvings of a piece, after which a cell is judged by its middle
BUDGET, BUDGET_A_PIECE = 200_000, 100  # bounds for one clause, or one crowd of them
EDGE = 1e-9  # of a step: a piece must reach this far into a window to count


@dataclass(frozen=True)
class Obligations:
    """What the samples do not settle. A formula with no `always` or `until` holds if it does at them."""

    invariants: tuple[Invariant, ...]
    trees: tuple[Requirement, ...]
    leaves: tuple[int, ...]  # the trees' clauses
    opaque: tuple[int, ...]  # clauses that can be judged only at the samples

    def __bool__(self) -> bool:
        return bool(self.invariants or self.trees or self.opaque)


def obligations(model: Model) -> Obligations:
    table, requirements = model.clauses, model.requirements
    signals = np.array([column.kind == "signal" for column in model.columns])
    changing = table.varies | table.reading(signals) | table.is_opaque
    # A total has a value only at the samples.
    is_sampled = table.reading(np.array([column.kind == "total" for column in model.columns]))
    sampled: list[int] = []
    invariants = []
    for each in requirements.invariants:
        # A window that starts between samples also holds the input of the step that it starts in.
        whole_steps = (
            abs(each.window.start / model.problem.dt - round(each.window.start / model.problem.dt)) < EDGE
        )
        clauses = tuple(number for number in each.clauses if changing[number] or not whole_steps)
        if each.kind in ("task", "limit"):
            sampled += [number for number in clauses if is_sampled[number]]
            if clauses := tuple(number for number in clauses if not is_sampled[number]):
                invariants.append(Invariant(clauses, each.window, each.kind, each.index))
    trees = [
        each for each in requirements.trees if each.kind in ("task", "limit") and _is_sustained(each.tree)
    ]
    for tree in list(trees) if is_sampled.any() else ():
        if is_sampled[numbers := list(map(number_of, comparisons(tree.tree)))].any():
            trees.remove(tree)
            sampled += numbers
    leaves = tuple(map(number_of, comparisons(*(each.tree for each in trees))))
    used = [*leaves, *(number for each in invariants for number in each.clauses)]
    sampled += [number for number in used if table.is_opaque[number]]
    return Obligations(tuple(invariants), tuple(trees), leaves, tuple(sampled))


def _is_sustained(tree: Formula) -> bool:
    return any(isinstance(part, Always | Until | Release) for part in subformulas(tree))


@dataclass(frozen=True)
class Findings:
    slips: tuple[Slip, ...] = ()
    unbounded: tuple[int, ...] = ()  # clauses that were only sampled


class ContinuousCheck:
    """One thread's memory for it."""

    def __init__(self, instance: Instance) -> None:
        model = instance.model
        self._problem, self._obligations = instance.problem, model.derived(obligations)
        sets = [each.clauses for each in self._obligations.invariants]
        self._hierarchy = Hierarchy(model.clauses, instance.trace_view, sets)
        self._no_padding = np.zeros(len(model.system.leaves))

    def check(self, curve: Curve, skipped: set[tuple[Kind, int]]) -> Findings:
        """`skipped` are the tasks and limits that fail at the samples already."""
        boxes, budget = boxes_of(curve.controls), BUDGET + BUDGET_A_PIECE * len(curve.controls)
        slips: list[Slip] = []
        unbounded = list(self._obligations.opaque)
        for each, nodes in zip(self._obligations.invariants, self._hierarchy.roots):
            if (each.kind, each.index) not in skipped:
                slips += self._invariant(each, nodes, curve, boxes, budget, unbounded)
        trees = [each for each in self._obligations.trees if (each.kind, each.index) not in skipped]
        if trees:
            slips += self._trees(trees, curve, boxes, budget, unbounded)
        return Findings(tuple(slips), tuple(unbounded))

    def _invariant(
        self,
        invariant: Invariant,
        nodes: np.ndarray,
        curve: Curve,
        boxes: np.ndarray,
        budget: int,
        unbounded: list[int],
    ) -> list[Slip]:
        start, end = invariant.window.start / self._problem.dt, invariant.window.end / self._problem.dt
        first, last = np.searchsorted(curve.times, (start + EDGE, end - EDGE)) - (1, 0)
        last = min(last, len(curve.controls))
        roots = np.empty((len(nodes), 3), np.int64)
        roots[:, 0], roots[:, 1:] = nodes, (first, last)
        cells = self._hierarchy.search(
            roots, curve.controls, boxes, Search(DEPTH, budget, False, self._no_padding)
        )
        if cells.unbounded.any():
            unbounded += self._hierarchy.first_clauses(nodes[cells.unbounded]).tolist()
        if not len(cells.clauses):
            return []
        starts, ends = (
            np.interp(at, np.arange(len(curve.times)), curve.times) for at in (cells.starts, cells.ends)
        )
        inside = (ends > start + EDGE) & (starts < end - EDGE)  # the window may cut a piece
        times = np.clip((starts + ends) / 2, start, end) * self._problem.dt
        found = zip(*(column[inside].tolist() for column in (cells.clauses, times, cells.values)))
        return [Slip(invariant.kind, invariant.index, *each) for each in found]

    def _trees(
        self, trees: list[Requirement], curve: Curve, boxes: np.ndarray, budget: int, unbounded: list[int]
    ) -> list[Slip]:
        leaves = np.array(self._obligations.leaves)
        roots = np.zeros((len(leaves), 3), np.int64)
        roots[:, 0], roots[:, 2] = leaves, len(curve.controls)
        cells = self._hierarchy.search(
            roots, curve.controls, boxes, Search(DEPTH, budget, False, self._no_padding)
        )
        unbounded += leaves[cells.unbounded].tolist()
        pieces = np.arange(len(curve.times))
        starts, ends = (np.interp(at, pieces, curve.times).tolist() for at in (cells.starts, cells.ends))
        failing: dict[int, Times] = {}
        for clause, start, end in zip(cells.clauses.tolist(), starts, ends):
            failing.setdefault(clause, []).append((start, end))

        def leaf(comparison: Compare) -> Times:
            edges = [
                0.0,
                *(edge for each in failing.get(number_of(comparison), ()) for edge in each),
                curve.times[-1],
            ]
            return dense.union(each for each in zip(edges[::2], edges[1::2]) if each[0] < each[1])

        dense = DenseTime(self._problem.steps, self._problem.dt, leaf)
        slips = []
        for each in trees:
            if not dense.holds(each.tree):
                clause, time = _blamed(dense, each.tree, self._problem.dt)
                slips.append(Slip(each.kind, each.index, clause, time, math.nan))
        return slips


def _blamed(dense: DenseTime, tree: Formula, dt: float) -> tuple[int, float]:
    """The clause that fails for the shortest time, and when. A slip between two samples is that short."""
    gaps = [
        (end - start, number_of(leaf), (start + end) / 2 * dt)
        for leaf in comparisons(tree)
        for start, end in dense.complement(dense.times(leaf))
    ]
    return min(gaps, default=(0, number_of(comparisons(tree)[0]), 0.0))[1:]
