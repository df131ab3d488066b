"""Which of the iterations' mean policies to hand in."""

from dataclasses import dataclass

import numpy as np

from stlc.planning.plan import Plan
from stlc.solvers.pi2.learner import Checkpoint, Learner
from stlc.solvers.pi2.objective import PenalisedCost
from stlc.solvers.pi2.scores import COST

CLOSE = 0.02  # of the cost: what the published methods give up for an iterate that meets the margins


@dataclass(frozen=True)
class _Mean:
    """The mean policy of one iteration."""

    value: float  # J, at the final penalty
    worth: float  # J with no penalty
    inputs: np.ndarray
    policy: Checkpoint


class BestMeans:
    """Keeps two of the means: the lowest by the final penalty, and the cheapest that meets every margin.

    Under the mission's own `penalty` the method runs as published, and may end a little short of a margin.
    Otherwise each cheaper mean that looks like a solution is offered at once.
    """

    def __init__(self, learner: Learner, objective: PenalisedCost, final_penalty: float) -> None:
        self._learner, self._run, self._penalty = learner, learner.run, final_penalty
        self.objective = objective
        self._published = bool(self._run.problem.settings.penalty) and not self._run.options.first
        self._lowest: _Mean | None = None
        self._safe: _Mean | None = None

    def see(self, scores: np.ndarray) -> None:
        """Take note of the mean's last rollout."""
        learner, objective = self._learner, self.objective
        cost = None if objective.scores.maximises else scores[COST, 0]
        self._run.record(cost, objective.scores.robustness(scores)[0])
        value, worth = objective(scores, self._penalty)[0], objective.worth(scores)[0]
        is_lowest = self._lowest is None or value < self._lowest.value
        is_safer = (self._safe is None or worth < self._safe.worth) and objective.is_met(scores)
        if not (is_lowest or is_safer):
            return
        mean = _Mean(value, worth, learner.mean_inputs, learner.checkpoint())
        if is_lowest:
            self._lowest = mean
        if is_safer and (self._published or _is_sound(self._offer(mean))):
            self._safe = mean
        elif is_safer:  # it fails between samples or under noise, so keep further from the edges
            self.objective = objective.warier()

    def hand_in(self, finished: bool) -> None:
        lowest, safe = self._lowest, self._safe
        if lowest is None:
            return
        plan = self._offer(lowest)
        if plan.confirmed or not (safe and self._published):
            return
        if finished and plan.holds and safe.worth > lowest.worth + CLOSE * abs(lowest.worth):
            note = "a costlier iterate reached the margins: a higher `penalty` would favour it"
            self._run.results.notes.append(note)
        else:
            self._offer(safe)

    def _offer(self, mean: _Mean) -> Plan:
        results, learner = self._run.results, self._learner
        plan = self._run.offer(mean.inputs.T, learner.law(mean.policy))
        if plan is results.best:
            funnels = mean.policy.funnels
            bounds = zip(learner.rollouts.predicates, np.stack([funnels.lower, funnels.upper], axis=1))
            results.funnels = {predicate.name: rows for predicate, rows in bounds if predicate.name}
        return plan


def _is_sound(plan: Plan) -> bool:
    return plan.confirmed and plan.reliable
