"""What is measured of each rollout: its cost, and the robustness of each part of the requirements."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stlc.ir.clauses import Clause, number_of, reference
from stlc.ir.expr import ZERO, Expr, kinds, node, substitute, total, variables
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Or,
    Window,
    comparisons,
    transform,
)
from stlc.ir.metrics import steering
from stlc.ir.requirements import AT_FIRST_SAMPLE, Kind, task_margin
from stlc.ir.semantics import FIRST, MARGIN, Planned, expand, final, integral
from stlc.ir.shapes import is_propositional
from stlc.planning.model import Model

COST, SIZE, PARTS = range(3)  # rows of the scores
MOST_APART = 16  # parts of one `always` that are scored one by one. More are scored together, in a loop.


@dataclass(frozen=True)
class _ScoredPart:
    tree: Formula
    kind: Kind
    index: int


class Scores:
    """The rows are the cost, the size of the states, and then each part's robustness, with tasks first.

    Under the mission's own `metric`, a last row has the tasks together in that.
    """

    def __init__(self, model: Model) -> None:
        self._model, problem = model, model.problem
        order = ["task", "arrival", "limit", "whole plan"]
        parts = sorted(self._parts(), key=lambda part: order.index(part.kind))
        self.tasks = sum(part.kind == "task" for part in parts)
        self.limits = slice(sum(part.kind in order[:2] for part in parts), len(parts))
        self.margins = [_margin(part) for part in parts]  # as variables
        self.clauses = [[number_of(leaf) for leaf in comparisons(part.tree)] for part in parts]
        self.maximises = problem.cost is None
        self.steered = problem.settings.metric != "traditional" and bool(self.tasks)

        size = total(final(state).apply("abs") for state in problem.x)
        if problem.integrator == "discrete":  # only here can a state forget a NaN
            size += integral(total(state.apply("abs") for state in problem.x))
        planned = Planned(rolled=True)
        self.outputs = [*expand([problem.cost or ZERO]), size]
        for part in parts:
            value = planned.lower(self._formula(part))
            self.outputs.append(final(value) if part.kind == "whole plan" else value)
        if self.steered:
            self.outputs.append(
                steering(problem, [task_margin(index) for index in range(len(problem.tasks))])
            )

    def robustness(self, scores: np.ndarray) -> np.ndarray:
        return scores[PARTS : PARTS + self.tasks].min(axis=0, initial=np.inf)

    def _parts(self) -> Iterator[_ScoredPart]:
        """Each may count in units of its own. Levels are left out, since the cost is computed outright."""
        requirements = self._model.requirements
        sustained: dict[tuple[Window, Kind, int], list[Formula]] = {}
        for invariant in requirements.invariants:
            numbers = invariant.clauses
            if invariant.kind == "limit":
                numbers = tuple(n for n in numbers if not self._is_saturated(requirements.clauses[n]))
            key = invariant.window, invariant.kind, invariant.index
            sustained.setdefault(key, []).extend(map(reference, numbers))
        for each in requirements.trees:
            tree = each.tree
            if each.kind == "arrival":
                yield _ScoredPart(Eventually(Window(), tree), each.kind, each.index)
            elif isinstance(tree, Always) and is_propositional(tree.body):
                sustained.setdefault((tree.window, each.kind, each.index), []).append(tree.body)
            elif each.kind != "level":
                yield _ScoredPart(tree, each.kind, each.index)
        for (window, kind, index), bodies in sustained.items():
            if kind != "level":
                for body in bodies if len(bodies) <= MOST_APART else [And(tuple(bodies))]:
                    yield _ScoredPart(Always(window, body), kind, index)

    def _is_saturated(self, clause: Clause) -> bool:
        """Whether the rollout itself keeps the inputs within a limit."""
        face, *others = clause.faces
        if others or clause.template.is_opaque:
            return False
        return "input" in kinds(face.gap) and not self._model.system.reads_state(face.gap)

    def _formula(self, part: _ScoredPart) -> Formula:
        """With its clauses written out. A guard, which has no margin to reach, is plainly true or false."""
        requirements = self._model.requirements
        standing = {state: node("integral", (each,)) for state, each in requirements.totals.items()}
        standing |= requirements.sums
        standing |= zip(variables("arrival", len(requirements.arrivals)), requirements.arrivals)

        def written_out(leaf: Formula) -> Formula:
            if not isinstance(leaf, Compare):
                return leaf
            options: list[Formula] = []
            for face in requirements.clauses[number_of(leaf)].faces:
                (gap,) = substitute(substitute([face.gap], standing), {AT_FIRST_SAMPLE: FIRST})
                test = Compare(gap, "==" if face.equality else ">" if face.strict else ">=", ZERO)
                lacks_margin = face.margin is ZERO and _margin(part) is not ZERO and not face.equality
                options.append(Exact(test) if face.is_decided or lacks_margin else test)
            return Or(tuple(options)) if len(options) > 1 else options[0]

        return transform(part.tree, written_out)


def _margin(part: _ScoredPart) -> Expr:
    return {"task": task_margin(part.index), "arrival": MARGIN}.get(part.kind, ZERO)
