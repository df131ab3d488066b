"""How near a run comes to violating each part of the tasks. This steers the search, and decides nothing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stlc.ir.expr import ZERO, Expr, evaluate, kinds, substitute, var, variables, walk
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Formula,
    Not,
    comparisons,
    conjuncts,
    normal_form,
    transform,
)
from stlc.ir.problem import Problem
from stlc.ir.semantics import Planned
from stlc.monitor.evaluation import Evaluator
from stlc.studies.falsify.stimuli import reads_outputs
from stlc.traces.reading import Trace

MOST_TARGETS = 12
MOST_WEIGHED = 64  # comparisons; past this they keep their own units
RECORDED = {"state", "signal", "input"}


class Targets:
    """A target is one part of an `and`. Its score is under zero where it fails while the limits hold.

    Each comparison counts in units of its spread, so that one in rpm does not mask one in km/h.
    """

    def __init__(self, problem: Problem, slots: list[int]) -> None:
        """`slots` are those of the uncertain params. Like the weights, they become rows of a trace."""
        parts = [part for task in problem.tasks for part in _parts(normal_form(task.formula))]
        if len(parts) > MOST_TARGETS:
            parts = [And(tuple(parts[first::MOST_TARGETS])) for first in range(MOST_TARGETS)]
        limits = [limit.as_task() for limit in problem.limits if reads_outputs(limit.formula)]
        violations = [normal_form(And((Not(part), *limits))) for part in parts]
        tests = comparisons(*violations)
        self._weighed = [test for test in tests if kinds(test.value) <= {*RECORDED, "param"}]
        self._weighed = self._weighed if len(tests) <= MOST_WEIGHED else []
        added = variables("signal", len(problem.w) + len(slots) + len(self._weighed))[len(problem.w) :]
        self._params = dict(zip((var("param", slot) for slot in slots), added))
        self._weights = dict(zip(self._weighed, added[len(slots) :]))
        self._problem = problem
        self._evaluators = [
            Evaluator(problem, [-Planned().lower(transform(each, self._as_scored))]) for each in violations
        ]
        self.reads = [leaf for leaf in walk(test.value for test in tests) if leaf.kind in RECORDED]
        self._spreads = dict.fromkeys(self._weighed, 1.0)

    def __len__(self) -> int:
        return len(self._evaluators)

    def _as_scored(self, formula: Formula) -> Formula:
        if not isinstance(formula, Compare):
            return formula
        (value,) = substitute([formula.value], self._params)
        return Compare(value * self._weights.get(formula, 1), ">" if formula.strict else ">=", ZERO)

    def values(self, rows: Mapping[Expr, np.ndarray], params: np.ndarray) -> list[np.ndarray]:
        """Of the comparisons, on a batch, in units of their spreads."""
        known = self._problem.bindings | dict(zip(self._params, params.T[..., None])) | dict(rows)
        found = evaluate([test.value for test in self._weighed], known)
        return [np.asarray(value / spread) for value, spread in zip(found, self._spreads.values())]

    def weigh(self, rows: Mapping[Expr, np.ndarray], params: np.ndarray) -> None:
        """Measure the spreads on a batch."""
        for test, values in zip(self._weighed, self.values(rows, params)):
            finite = values[np.isfinite(values)]
            if finite.size and finite.std() > 1e-9 * np.abs(finite).max():
                self._spreads[test] *= finite.std()

    def scores(self, target: int, trace: Trace, params: np.ndarray) -> np.ndarray:
        """For each trace of a batch. `params` has a row for each."""
        size = trace.grid.size
        rows = {
            leaf: values[:, None].repeat(size, axis=1)
            for leaf, values in zip(self._params.values(), params.T)
        }
        rows |= {self._weights[test]: np.full(size, 1 / spread) for test, spread in self._spreads.items()}
        found = self._evaluators[target].first(replace(trace, rows={**trace.rows, **rows}))
        return np.broadcast_to(np.nan_to_num(found, nan=1e30, posinf=1e30, neginf=-1e30), len(params))


def _parts(formula: Formula) -> list[Formula]:
    if isinstance(formula, Always):
        return [replace(formula, body=part) for part in _parts(formula.body)]
    return (
        [piece for part in conjuncts(formula) for piece in _parts(part)]
        if isinstance(formula, And)
        else [formula]
    )
