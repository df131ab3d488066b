"""PI², G-PI² and AG-PI² (Varnai, 2019, algorithms 1 and 3): policy improvement with path integrals.

The policy is a guidance law plus a feedforward, which is the running sum of its parameters θ. Each iteration:

1. AG-PI² only: move the funnels towards the mean rollout's robustness.
2. Draw samples of θ from a normal distribution, and roll each one out.
3. Score each by J = cost + λ × shortfall³, and weigh it by exp(-J / η).
4. Take the samples' weighted mean and covariance for the next distribution.

predicates   which predicates guidance can push on
crowds       many obstacles, as the nearest few
guidance     the feedback laws
funnels      their bounds over time, and adaptation
scores       what is measured of a rollout
objective    J and the weights
rollouts     the policy as kernels
population   steps 2 and 4 in machine code, on several threads
learner      the policy's state, and the steps that change it
tuning       the settings and scales that a mission leaves out
schedules    the funnels that it leaves out, from `timetables`
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.pi2.funnels import Funnels
from stlc.solvers.pi2.learner import Exploration, Learner
from stlc.solvers.pi2.objective import PenalisedCost, penalty_at, weights
from stlc.solvers.pi2.rollouts import rollouts_for
from stlc.solvers.pi2.scores import COST
from stlc.solvers.pi2.tuning import prepare, with_defaults

CLOSE = 0.02  # of the cost: what the published methods give up for an iterate that meets the margins


def solve(run: Run) -> None:
    problem = run.problem
    settings: Any = with_defaults(problem.settings, problem.steps)
    rollouts = rollouts_for(run.instance, run.options.guide)
    adapting = settings.method == "agpi2" and settings.adaptation > 0 and rollouts.predicates
    exploration = Exploration(settings.samples, settings.covariance, settings.min_covariance)
    with Learner(run, rollouts, exploration) as learner:
        means = _BestMeans(learner, prepare(learner, settings), final_penalty=settings.penalty[1])
        finished = False
        run.report("learning")
        try:
            for iteration in range(settings.iterations):
                if run.over:
                    break
                learner.watch_nearest()
                if adapting:
                    learner.adapt(settings.adaptation)
                scores, mean = learner.roll()
                means.see(mean)
                progress = iteration / max(settings.iterations - 1, 1)
                penalty = penalty_at(progress, settings.penalty, geometric=problem.settings.penalty is None)
                found = weights(means.objective(scores, penalty), settings.discrimination, settings.elite)
                if found is not None:
                    learner.update(found, settings.nesterov)
            means.see(learner.roll_mean())
            finished = not run.over
        finally:
            means.hand_in(finished)


@dataclass(frozen=True)
class _Mean:
    """The mean policy of one iteration."""

    value: float  # J, at the final penalty
    worth: float  # J with no penalty
    inputs: np.ndarray
    snapshot: np.ndarray
    funnels: Funnels


class _BestMeans:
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
        mean = _Mean(value, worth, learner.mean_inputs, learner.snapshot(), learner.funnels)
        if is_lowest:
            self._lowest = mean
        if is_safer and (self._published or self._offer(mean).confirmed):
            self._safe = mean
        elif is_safer:  # the rollouts see only the samples, so keep further from the edges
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
        plan = self._run.offer(mean.inputs.T, learner.law(mean.snapshot))
        if plan is results.best:
            bounds = zip(
                learner.rollouts.predicates, np.stack([mean.funnels.lower, mean.funnels.upper], axis=1)
            )
            results.funnels = {predicate.name: rows for predicate, rows in bounds if predicate.name}
        return plan
