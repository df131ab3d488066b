"""Room for noise that any method can make: solving again with wider margins."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stlc.control.reliability import Trials
from stlc.control.simulation import Simulation
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Run

RETRIES = 3  # a fourth seldom gains
FAILURE_SHARE = 0.1  # of the failures that `success` allows: the aim, so that other noise passes too


def allowed_failures(instance: Instance) -> float:
    """The share of a trial's runs that a plan should aim to keep its failures under."""
    return FAILURE_SHARE * (1 - instance.problem.settings.success)


def widened(instance: Instance, plan: Plan, trial: Simulation, share: float = 1.0) -> Instance:
    """With nothing random, and with margins that cover a share of what the noise took from each task."""
    tasks = []
    for task in instance.problem.tasks:
        worst = np.quantile(trial.tasks[task.name], allowed_failures(instance), method="lower")
        lost = share * (plan.tasks[task.name] - worst)
        tasks.append(replace(task, margin=max(task.margin, lost)) if np.isfinite(lost) else task)
    problem = replace(instance.problem, tasks=tuple(tasks), noise=(), ranges={})
    return Instance(instance.model, problem, instance.forecast, instance.history, instance.plant)


def retry_while_unreliable(run: Run, method: Callable[[Run], None], trials: Trials) -> None:
    """For a method that makes no room by itself. It ends where the wider margins cannot be met."""
    results = run.results
    plan, law = results.best, results.law
    for _ in range(RETRIES):
        if not (plan and plan.confirmed) or plan.reliable or run.over:
            return
        other = run.aside(widened(run.instance, plan, trials.simulate(plan, law)))
        method(other)
        results.rollouts += other.results.rollouts
        results.interrupted |= other.results.interrupted
        if not (other.results.best and other.results.best.confirmed):
            return
        law = other.results.law
        plan = run.confirm(other.results.best.inputs)
        plan = replace(plan, reliable=trials.screen(plan, law))
        if plan.confirmed and plan.reliable:
            run.keep(plan, law)
            results.funnels = other.results.funnels
            results.notes.append("the margins were widened to make room for the noise")
