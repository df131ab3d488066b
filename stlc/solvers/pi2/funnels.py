"""Funnels: those a mission gives, those derived from its formulas, and their adaptation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stlc.ir.expr import TIME, evaluate
from stlc.ir.problem import Problem
from stlc.ir.system import constants
from stlc.solvers.pi2.guidance import KNEE
from stlc.solvers.pi2.predicates import Predicate


@dataclass(frozen=True)
class Funnels:
    """A row for each predicate, and a column for each sample."""

    lower: np.ndarray  # γ
    upper: np.ndarray  # Γ
    floor: np.ndarray  # adaptation keeps γ between these two,
    ceiling: np.ndarray
    narrowest: np.ndarray  # and Γ this far above it

    @classmethod
    def between(cls, lower: np.ndarray, upper: np.ndarray, ceiling: np.ndarray) -> "Funnels":
        ceiling = np.maximum(lower, ceiling)
        narrowest = np.where(upper > ceiling, upper - ceiling, upper - lower)
        return cls(lower, upper, lower, ceiling, narrowest)

    def adapted(self, heights: np.ndarray, rate: float) -> "Funnels":
        """Equation 6.2, whose one freedom is spent on holding Γ for as long as γ leaves room."""
        target = self.upper - (self.upper - heights) / KNEE
        lower = self.lower + rate * np.where(np.isfinite(target), target - self.lower, 0)
        lower = np.minimum(np.maximum(lower, self.floor), self.ceiling)
        return replace(self, lower=lower, upper=np.maximum(self.upper, lower + self.narrowest))


class Given:
    """The bounds that a mission spells out. The others are NaN."""

    def __init__(self, problem: Problem, predicates: Sequence[Predicate], signals: np.ndarray) -> None:
        values = {**constants(problem), TIME: problem.times, **dict(zip(problem.w, signals))}
        self.margins = np.array([predicate.margin for predicate in predicates]).reshape(-1, 1)
        self.lower, self.upper = np.full((2, len(predicates), problem.steps + 1), np.nan)
        for predicate, lower, upper in zip(predicates, self.lower, self.upper):
            funnel = predicate.funnel
            wrong = np.zeros(len(lower), bool)
            for row, bound in ((lower, funnel.lower), (upper, funnel.upper)):
                if bound is not None:
                    row[:] = evaluate([bound], values)[0]
                    wrong |= ~np.isfinite(row)
            if (wrong := wrong | (upper <= lower)).any():
                what = f"the funnel of `{predicate.name}` is not open at t = {wrong.argmax() * problem.dt:g}"
                advice = "keep both bounds finite, and `upper` above `lower`"
                raise problem.error("bad-value", what, funnel.span, advice)
        self.complete = not (np.isnan(self.lower).any() or np.isnan(self.upper).any())

    def filled(self, tops: np.ndarray, depths: np.ndarray, widths: np.ndarray) -> Funnels:
        """What the mission leaves out lies `depths` under `tops`, and is `widths` wide."""
        derived = np.isnan(self.lower)
        lower = np.where(derived, np.fmin(tops - depths, self.upper - widths), self.lower)
        upper = np.where(np.isnan(self.upper), lower + widths, self.upper)
        return Funnels.between(lower, upper, np.where(derived, tops, self.margins))


def ramps(
    schedule: Sequence[tuple[int, float, float]],
    slopes: Sequence[float],
    deepest: np.ndarray,
    times: np.ndarray,
) -> np.ndarray:
    """How far under its margin each predicate may be: more, the further from a time when it must hold."""
    depths = deepest.repeat(len(times), axis=1)
    for (index, first, last), slope in zip(schedule, slopes):
        away = np.maximum(np.maximum(first - times, times - last), 0)
        depths[index] = np.minimum(depths[index], slope * away)
    return depths
