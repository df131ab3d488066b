"""The robustness metrics of the thesis's chapter 8. Each is a conjunction, which gives the other operators.

A conjunction sums two terms over its operands, which may look at the least of them. An operand that
is +inf or NaN is left out. Neither metric is associative, so brackets in a formula count.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from stlc.errors import StlcError
from stlc.ir.expr import ONE, ZERO, Expr, total
from stlc.ir.formula import Always, And, Eventually, Formula, Or, Release, Until, Window
from stlc.ir.polynomials import horner
from stlc.ir.problem import Problem
from stlc.ir.semantics import INF, Planned, Robustness, scan

METRICS = ("traditional", "ag", "smooth")
SHARPNESS = 3.0  # the thesis's ν
_SMALL = 1e-3  # below this, log(1 + x) and exp(x) - 1 come from their series
_NEGLIGIBLE = 80  # a weight of e to minus this


@dataclass(frozen=True)
class Metric:
    """`ag` is eq. 8.5, the arithmetic-geometric mean. `smooth` is eq. 8.17."""

    name: str
    sharpness: float = SHARPNESS

    def __post_init__(self) -> None:
        if self.name not in METRICS:
            raise StlcError(f"there is no metric `{self.name}`; choose from {', '.join(METRICS)}")
        if not 0 < self.sharpness < math.inf:
            raise StlcError(f"`sharpness` must be above 0 and finite, not {self.sharpness}")

    def terms(self, value: Expr, least: Expr) -> tuple[Expr, Expr]:
        """What one operand adds to a weighted sum, and to the sum of the weights."""
        if self.name == "ag":
            series = value * horner(value, [1, -1 / 2, 1 / 3, -1 / 4])
            logarithm = value.below(_SMALL, series, (1 + value).apply("log"))
            return value.below(INF, ZERO.below(least, logarithm, value.at_most(0)), 0), value.below(INF, 1, 0)
        excess = (value / least.apply("abs") - least.apply("sign")).at_least(0)  # |ρ̃|
        decay = self.sharpness * excess
        weight = (-decay).apply("exp")
        effective = least.below(0, (-excess).apply("exp"), 1 + excess)  # in units of the least
        return decay.below(_NEGLIGIBLE, weight * effective, 0), decay.below(_NEGLIGIBLE, weight, 0)

    def finish(self, weighted: Expr, weights: Expr, least: Expr) -> Expr:
        mean = weighted / weights
        if self.name == "ag":
            grown = mean.below(_SMALL, mean * horner(mean, [1, 1 / 2, 1 / 6, 1 / 24]), mean.apply("exp") - 1)
            mean = ZERO.below(least, grown, mean)
        else:
            mean *= least
        size = least.apply("abs")  # where it is zero or infinite, the least decides alone
        blended = least.at_least(mean).at_most(sys.float_info.max)
        return ZERO.below(size, size.below(INF, blended, least), least)

    def conjunction(self, values: Sequence[Expr]) -> Expr:
        least = reduce(lambda left, right: left.apply("fmin", right), values or [INF])
        if len(values) < 2:
            return least
        weighted, weights = zip(*(self.terms(value, least) for value in values))
        return self.finish(total(weighted), total(weights), least)

    def over(self, window: Window, value: Expr) -> Expr:
        """The conjunction of a window's samples."""
        if self.name != "ag":
            return self.blend(window, value)
        least = scan("lowest", window, value)  # only its sign reaches the terms, so running sums will do
        (rising, counted), (falling, _) = self.terms(value, ONE), self.terms(value, -ONE)
        weighted = ZERO.below(least, scan("total", window, rising), scan("total", window, falling))
        return self.finish(weighted, scan("total", window, counted), least)

    def blend(self, window: Window, *args: Expr) -> Expr:
        return scan("blend", Blend(window.start, window.end, window.past, metric=self), *args)


@dataclass(frozen=True)
class Blend(Window):
    """The window of a `blend` scan: the conjunction of one argument's samples, or `until` of two."""

    metric: Metric = Metric("smooth")


class Blended(Robustness):
    """A metric's robustness of a trace."""

    def __init__(self, metric: Metric) -> None:
        super().__init__()
        self.metric = metric

    def _lower(self, formula: Formula) -> Expr:
        metric = self.metric
        match formula:
            case And(parts):
                return metric.conjunction([self.value(part) for part in parts])
            case Or(parts):
                return -metric.conjunction([-self.value(part) for part in parts])
            case Always(window, body):
                return self._also(window, metric.over(window, self.value(body)), self.unknown)
            case Eventually(window, body):
                return -metric.over(window, -self.value(body))
            case Until(window, left, right):
                return metric.blend(window, self.value(left), self.value(right))
            case Release(window, left, right):
                kept = -metric.blend(window, -self.value(left), -self.value(right))
                return self._also(window, kept, self.unknown and super()._lower(formula))
        return super()._lower(formula)


class BlendedPlan(Blended, Planned):
    """The same of a plan: a NaN, and the future past the horizon, count against it."""


def of_tasks(problem: Problem, metric: Metric) -> Expr:
    """All tasks together, on a trace."""
    semantics = Blended(metric)
    return metric.conjunction([semantics.lower(task.formula) for task in problem.tasks])


def steering(problem: Problem, margins: Sequence[Expr]) -> Expr:
    """By how much a plan's tasks together, in the mission's metric, exceed their margins."""
    metric = Metric(problem.settings.metric, problem.settings.sharpness or SHARPNESS)
    semantics, least = BlendedPlan(metric), reduce(Expr.at_most, margins)
    values = [semantics.lower(task.formula) for task in problem.tasks]
    return metric.conjunction([v - (m - least) for v, m in zip(values, margins)]) - least
