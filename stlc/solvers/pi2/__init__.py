"""PI², G-PI² and AG-PI² (Varnai 2019, algorithms 1 and 3) on one loop.

predicates   which predicates guidance can push on, and when they must hold
guidance     the feedback laws
funnels      their bounds over time, and adaptation
objective    a rollout's score and weight
learner      the policy and its kernels
tuning       the settings and scales that a mission leaves out
schedules    the funnels that it leaves out
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlc.ir.problem import Settings
from stlc.planning.model import Model
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.pi2.funnels import Funnels
from stlc.solvers.pi2.learner import Exploration, Kernels, Learner
from stlc.solvers.pi2.objective import COST, Clauses, Objective, penalty_at, weights
from stlc.solvers.pi2.tuning import prepare, with_defaults

CLOSE = 0.02  # of the cost: what the published methods give up for an iterate that meets the margins


@dataclass(frozen=True)
class Iterate:
    value: float
    worth: float
    inputs: np.ndarray
    snapshot: np.ndarray
    funnels: Funnels


class Iterates:
    """Keeps two of the means: the lowest by the final penalty, and the cheapest that meets every margin.

    Under the mission's own `penalty` the method runs as published, and may end a little short of a margin.
    Otherwise each cheaper mean that looks like a solution is offered at once.
    """

    def __init__(self, learner: Learner, objective: Objective, penalty: float) -> None:
        self.learner, self.run, self.objective, self.penalty = learner, learner.run, objective, penalty
        self.published = bool(self.run.problem.settings.penalty) and not self.run.options.first
        self.lowest: Iterate | None = None
        self.safe: Iterate | None = None

    def see(self, scores: np.ndarray) -> None:
        """Take note of the mean's last rollout."""
        learner, objective, clauses = self.learner, self.objective, self.objective.clauses
        self.run.record(None if clauses.maximises else scores[COST, 0], clauses.robustness(scores)[0])
        value, worth = objective(scores, self.penalty)[0], objective.worth(scores)[0]
        lower = self.lowest is None or value < self.lowest.value
        safer = (self.safe is None or worth < self.safe.worth) and clauses.met(scores)
        if not (lower or safer):
            return
        iterate = Iterate(value, worth, learner.mean_inputs, learner.snapshot(), learner.funnels)
        if lower:
            self.lowest = iterate
        if safer and (self.published or self._offer(iterate).confirmed):
            self.safe = iterate
        elif safer:  # the lanes see only the samples, so keep further from the edges
            self.objective = objective.warier()

    def hand_in(self, finished: bool) -> None:
        lowest, safe, run = self.lowest, self.safe, self.run
        plan = lowest and self._offer(lowest)
        if lowest and plan and safe and self.published and not plan.confirmed:
            if finished and plan.holds and safe.worth > lowest.worth + CLOSE * abs(lowest.worth):
                run.results.notes.append(
                    "a costlier iterate reached the margins: a higher `penalty` would favour it"
                )
            else:
                self._offer(safe)

    def _offer(self, iterate: Iterate) -> Plan:
        run, funnels = self.run, iterate.funnels
        plan = run.offer(iterate.inputs.T, self.learner.law(iterate.snapshot))
        if plan is run.results.best:
            bounds = zip(self.learner.kernels.predicates, np.stack([funnels.lower, funnels.upper], axis=1))
            run.results.funnels = {predicate.name: rows for predicate, rows in bounds if predicate.name}
        return plan


def compiled(run: Run) -> tuple[Clauses, Kernels]:
    problem = run.problem
    margins = problem.margin, *(task.margin for task in problem.tasks)
    return run.instance.model.derived(_compiled, problem.settings, run.options.guide, margins)


def _compiled(
    model: Model, settings: Settings, guide: Any, margins: tuple[float, ...]
) -> tuple[Clauses, Kernels]:
    tasks = tuple(replace(task, margin=margin) for task, margin in zip(model.problem.tasks, margins[1:]))
    problem = replace(model.problem, settings=settings, margin=margins[0], tasks=tasks)
    clauses = Clauses(problem)
    return clauses, Kernels(replace(model.system, problem=problem), guide, lambda _: clauses.outputs)


def solve(run: Run) -> None:
    problem = run.problem
    settings: Any = with_defaults(problem.settings, problem.steps)
    clauses, kernels = compiled(run)
    adapting = settings.method == "agpi2" and settings.adaptation > 0 and kernels.predicates
    exploration = Exploration(settings.samples, settings.covariance, settings.min_covariance)
    with Learner(run, kernels, exploration) as learner:
        objective = prepare(learner, clauses, settings)
        iterates, finished = Iterates(learner, objective, settings.penalty[1]), False
        run.report("learning")
        try:
            for iteration in range(settings.iterations):
                if run.over:
                    break
                if adapting:
                    learner.adapt(settings.adaptation)
                scores, mean = learner.roll()
                iterates.see(mean)
                progress = iteration / max(settings.iterations - 1, 1)
                penalty = penalty_at(progress, settings.penalty, geometric=problem.settings.penalty is None)
                values = iterates.objective(scores, penalty)
                if (found := weights(values, settings.discrimination, settings.elite)) is not None:
                    learner.update(found, settings.nesterov)
            iterates.see(learner.roll_mean())
            finished = not run.over
        finally:
            iterates.hand_in(finished)
