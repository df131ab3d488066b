"""The published loop: algorithms 1 and 3 of Varnai (2019)."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stlc.solvers.pi2.learner import Learner
from stlc.solvers.pi2.objective import PenalisedCost, penalty_at, weights
from stlc.solvers.pi2.splines import SplineExplorer

SELDOM = 8  # on knots, funnels adapt once in so many iterations, since that costs as much as one


def iterations(
    learner: Learner,
    objective: Callable[[], PenalisedCost],
    settings: Any,
    splines: SplineExplorer | None = None,
    cosine: bool = False,
) -> Iterator[np.ndarray]:
    """Improve the learner's policy. Yields the scores of each mean, while the learner still holds it."""
    is_adapting = settings.method == "agpi2" and settings.adaptation > 0 and learner.rollouts.predicates
    period = SELDOM if splines else 1
    for iteration in range(settings.iterations):
        if learner.run.over:
            break
        if iteration % period == 0:
            learner.watch_nearest()
            if is_adapting:
                learner.adapt(1 - (1 - settings.adaptation) ** period)
        scores, mean = (splines or learner).roll()
        yield mean
        penalty = penalty_at(iteration / max(settings.iterations - 1, 1), settings.penalty, not cosine)
        found = weights(objective()(scores, penalty), settings.discrimination, settings.elite)
        if found is None:
            continue
        if splines:
            splines.update(found)
        else:
            learner.update(found, settings.nesterov)
    yield learner.roll_mean()
