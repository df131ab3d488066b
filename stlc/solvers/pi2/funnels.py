"""Funnels (Varnai, 2019, sections 4.1 and 6.2): the bounds γ(t) < Γ(t) between which a predicate is kept.

Guidance grows with the depth ξ = (Γ - height) / (Γ - γ). A mission gives the bounds, or they follow a route.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stlc.ir.expr import TIME, evaluate
from stlc.ir.system import constants
from stlc.planning.instance import Instance
from stlc.solvers.pi2.guidance import KNEE
from stlc.solvers.pi2.predicates import Predicate


@dataclass(frozen=True)
class Funnels:
    """A row for each predicate, and a column for each sample."""

    lower: np.ndarray  # γ
    upper: np.ndarray  # Γ
    floor: np.ndarray  # the lowest that adaptation takes γ
    ceiling: np.ndarray  # the highest
    narrowest: np.ndarray  # the least that it leaves between γ and Γ

    @classmethod
    def between(cls, lower: np.ndarray, upper: np.ndarray, ceiling: np.ndarray) -> Funnels:
        ceiling = np.maximum(lower, ceiling)
        narrowest = np.where(upper > ceiling, upper - ceiling, upper - lower)
        return cls(lower, upper, lower, ceiling, narrowest)

    def adapted(self, heights: np.ndarray, rate: float) -> Funnels:
        """Equation 6.2: move γ so that the heights lie at the gain's knee. Γ moves only to keep above it."""
        target = self.upper - (self.upper - heights) / KNEE
        lower = self.lower + rate * np.where(np.isfinite(target), target - self.lower, 0)
        lower = np.minimum(np.maximum(lower, self.floor), self.ceiling)
        return replace(self, lower=lower, upper=np.maximum(self.upper, lower + self.narrowest))


class GivenFunnels:
    """The bounds that a mission spells out. The others are NaN."""

    def __init__(self, instance: Instance, predicates: Sequence[Predicate], margins: np.ndarray) -> None:
        problem, self._margins = instance.problem, margins
        values = {**constants(problem), TIME: problem.times, **dict(zip(problem.w, instance.signals))}
        self.lower, self.upper = np.full((2, len(predicates), problem.steps + 1), np.nan)
        for predicate, lower, upper in zip(predicates, self.lower, self.upper):
            funnel = predicate.funnel
            wrong = np.zeros(len(lower), bool)
            for row, bound in ((lower, funnel.lower), (upper, funnel.upper)):
                if bound is not None:
                    row[:] = evaluate([bound], values)[0]
                    wrong |= ~np.isfinite(row)
            wrong |= upper <= lower
            if wrong.any():
                what = f"the funnel of `{predicate.name}` is not open at t = {wrong.argmax() * problem.dt:g}"
                advice = "keep both bounds finite, and `upper` above `lower`"
                raise problem.error("bad-value", what, funnel.span, advice)
        self.complete = not (np.isnan(self.lower).any() or np.isnan(self.upper).any())

    def filled(self, tops: np.ndarray, depths: np.ndarray, widths: np.ndarray, give: np.ndarray) -> Funnels:
        """A derived one lies `depths` under `tops`, is `widths` wide, and may sink by `give`."""
        derived = np.isnan(self.lower)
        lower = np.where(derived, np.fmin(tops - depths, self.upper - widths), self.lower)
        upper = np.where(np.isnan(self.upper), lower + widths, self.upper)
        funnels = Funnels.between(lower, upper, np.where(derived, tops, self._margins))
        return replace(funnels, floor=lower - give * derived)
