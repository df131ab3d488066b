"""A solution read back for pictures: the value of anything along it."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from stlc.ir import formula as f
from stlc.ir.expr import TIME, Expr, evaluate, walk
from stlc.ir.operators import OPERATORS
from stlc.ir.problem import Problem
from stlc.ir.semantics import Number, expand
from stlc.ir.system import constants
from stlc.report.charts import colour
from stlc.report.demands import TimedDemand
from stlc.report.subject import Subject
from stlc.traces.columns import fields

WORK = 3e7  # nodes times samples, past which samples are skipped
JUST_UNDER = 1e-300


def is_pointwise(expr: Expr) -> bool:
    return expr.op in OPERATORS or expr.op in ("var", "const", "data")


class _Signed(Number):
    """At least zero only where the formula is true: a tie in a strict comparison is just under."""

    def compare(self, formula: f.Compare) -> Expr:
        value = super().compare(formula)
        return value - JUST_UNDER if formula.strict else value


class Playback:
    """`name` is the method's, where several are compared, and `number` its place among them."""

    def __init__(
        self, solution: Subject, problem: Problem, demands: list[TimedDemand], name: str, number: int
    ) -> None:
        self.solution = solution
        self.problem = problem
        self.demands = demands
        self.name = name
        self.number = number
        self.t = problem.times
        signals = [problem.numbers(solution.trajectory[each.name]) for each in problem.signals]
        columns = np.hstack([solution.states, solution.inputs, *signals]).T.copy()
        self.fields = fields(problem)
        self.rows: dict[Expr, Any] = dict(zip(self.fields, columns)) | {TIME: self.t}
        self.scalars = constants(problem)
        self._semantics = _Signed()

    @cached_property
    def predicates(self) -> dict[TimedDemand, np.ndarray]:
        """The robustness of each demand that a task makes."""
        asked = [demand for demand in self.demands if demand.task]
        return dict(zip(asked, self.robustness(demand.formula for demand in asked)))

    def colour(self, line: int = 0) -> str:
        """Of one of its lines. Among several plans, all of its lines have the same."""
        return colour(self.number if self.name else line)

    def at(self, samples: Any) -> dict[Expr, Any]:
        return self.scalars | {leaf: row[samples] for leaf, row in self.rows.items()}

    def values(self, exprs: Iterable[Expr]) -> np.ndarray:
        """One row an expression. An `integral` runs up over the plan."""
        exprs = expand(exprs)
        nodes = walk(exprs, lambda expr: not is_pointwise(expr))
        for expr in nodes:
            if not is_pointwise(expr) and expr not in self.rows:
                self.rows[expr] = self._across_samples(expr)
        stride = math.ceil((1 + len(nodes)) * len(self.t) / WORK)
        found = np.empty((len(exprs), len(self.t[::stride])))
        for row, values in zip(found, evaluate(exprs, self.at(slice(None, None, stride)))):
            row[:] = values
        return found.repeat(stride, axis=1)[:, : len(self.t)]

    def robustness(self, formulas: Iterable[f.Formula]) -> np.ndarray:
        return self.values(map(self._semantics.lower, formulas))

    def during(self, demand: TimedDemand) -> np.ndarray:
        """The samples at which a demand applies."""
        slack = 1e-6 * self.problem.dt
        inside = (demand.start - slack <= self.t) & (self.t <= demand.end + slack)
        if demand.ended_by:
            right, opening = demand.ended_by
            reached = (self.robustness([right])[0] >= 0) & (self.t >= opening - slack)
            inside &= ~np.logical_or.accumulate(reached)
        if demand.unless:
            inside &= ~(self.robustness(demand.unless) >= 0).any(axis=0)
        return inside

    def _across_samples(self, expr: Expr) -> np.ndarray:
        """An operator that reads other samples. Only windows need the monitor, and its machine code."""
        match expr.op:
            case "first":
                return np.where(self.t == 0, 1.0, 0.0)
            case "final":
                return self.values(expr.args)[0]
            case "prev":
                (row,) = self.values(expr.args)
                return np.r_[row[0], row[:-1]]
            case "integral":
                (row,) = self.values(expr.args)
                return np.r_[0, row[:-1]].cumsum()
        from stlc.monitor.evaluation import Evaluator
        from stlc.runtime.grid import Grid
        from stlc.traces.reading import Trace
        from stlc.traces.stamps import Clock

        trace = Trace("plan", Clock(self.t), Grid(len(self.t), self.problem.dt), self.rows)
        return Evaluator(self.problem, [expr]).run(trace, len(self.t)).outputs[0][: len(self.t)].copy()
