"""A rollout's objective, and the weights that follow from it (Varnai, 2019, section 5.2).

J = cost + λ max(aim - robustness, 0)³      eq. 5.3 and 5.4
w ∝ exp(-(J - least J) / η)                 with η from eq. 5.7
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from stlc.solvers.pi2.scores import COST, PARTS, SIZE, Scores

FAR = 1e9  # in units of its scale, the shortfall of a part whose robustness is -inf
WARIER, WARIEST = 1.25, 0.05  # the factor by which an aim moves past its margin, and the most, in units


@dataclass(frozen=True)
class PenalisedCost:
    """J. As published, `units` are 1 and `aims` are the `margins`. Each has a row for each part."""

    scores: Scores
    margins: np.ndarray
    aims: np.ndarray
    units: np.ndarray
    cost_unit: float = 1.0
    summed: bool = False  # penalise every part's shortfall, and not only the worst

    def warier(self) -> PenalisedCost:
        """Aiming further past the margins, up to a point."""
        beyond = np.minimum(WARIER * (self.aims - self.margins), WARIEST * self.units)
        return replace(self, aims=self.margins + beyond)

    def is_met(self, scores: np.ndarray) -> bool:
        """Whether one rollout looks like a solution."""
        reached = scores[PARTS : PARTS + len(self.margins)] >= self.margins
        return bool(reached.all()) and math.isfinite(scores[COST, 0] + scores[SIZE, 0])

    def worth(self, scores: np.ndarray) -> np.ndarray:
        """The cost, or with none, minus the robustness."""
        if not self.scores.maximises:
            return scores[COST]
        robustness = scores[-1] if self.scores.steered else self.scores.robustness(scores)
        return np.where(np.isinf(robustness), 0, -robustness)

    def __call__(self, scores: np.ndarray, penalty: float) -> np.ndarray:
        """One value a rollout. It is infinite for one that met a NaN."""
        shortfalls = (self.aims - scores[PARTS : PARTS + len(self.aims)]) / self.units
        if self.scores.steered:
            in_metric = -scores[-1] / self.units[: self.scores.tasks].min()
            shortfalls = np.vstack([in_metric, shortfalls if self.summed else shortfalls[self.scores.limits]])
        shortfalls = np.minimum(np.maximum(shortfalls, 0), FAR)
        unmet = (shortfalls**3).sum(axis=0) if self.summed else shortfalls.max(axis=0, initial=0) ** 3
        value = self.worth(scores) / self.cost_unit + penalty * unmet
        return np.where(np.isfinite(value + scores[SIZE]), value, np.inf)


def weights(values: np.ndarray, discrimination: float, elite: float) -> np.ndarray | None:
    """Equation 5.7 and line 8 of algorithm 1, over the finite values. None if there are none.

    The best rollout weighs e^discrimination times as much as the last of the `elite` share.
    """
    ranked = np.sort(values)
    finite = int(ranked.searchsorted(np.inf))
    if not finite:
        return None
    last_elite = min(max(math.ceil(elite * finite) - 1, 1), finite - 1)
    spread, gaps = ranked[last_elite] - ranked[0], ranked[0] - values
    found = np.exp(gaps * (discrimination / spread)) if spread > 1e-300 else gaps == 0
    return found / found.sum()


def penalty_at(progress: float, ends: tuple[float, float], geometric: bool) -> float:
    """λ as `progress` goes from 0 to 1: on the cosine schedule of eq. 5.5, or by equal factors."""
    first, last = ends
    if geometric:
        return first * (last / first) ** progress
    return first + (last - first) * (1 - math.cos(math.pi * progress)) / 2
