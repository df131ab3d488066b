"""Room for noise that any method can make: other feedback, and solving again with wider margins."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stlc.control.reliability import Trials
from stlc.control.simulation import Simulation
from stlc.control.tracking import Firmness, tracking_law
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Run

RETRIES = 3  # a fourth seldom gains
FAILURE_SHARE = 0.1  # of the failures that `success` allows: the aim, so that other noise passes too

# Stiffer feedback rejects more noise, and softer saturates less. Those that bear a delay come first.
OTHER_FEEDBACK = (
    Firmness(80),
    Firmness(5),
    Firmness(1.25),
    Firmness(320),
    Firmness(80, doubt=0.5),
    Firmness(20, doubt=0),
    Firmness(80, doubt=0),
    Firmness(1.25, doubt=0),
)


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


def try_other_feedback(run: Run, trials: Trials) -> None:
    """For an unreliable plan whose method has no law of its own: the first that is safe, or else the best."""
    plan = run.results.best
    if not (plan and plan.confirmed) or plan.reliable or run.results.law:
        return
    best = trials.simulate(plan, None).success_rate
    for firmness in OTHER_FEEDBACK:
        law = tracking_law(run.instance, plan.trace, firmness)
        trial = trials.simulate(plan, law)
        if trial.success_rate > best:
            best, run.results.law = trial.success_rate, law
        if trials.is_safe(trial):
            run.keep(replace(plan, reliable=True), law)
            return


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
