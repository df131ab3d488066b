"""Constraint tightening: under noise, each comparison keeps some of its own standard deviations clear."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product, takewhile

import numpy as np

from stlc.control.monte_carlo import Simulation
from stlc.control.reliability import success
from stlc.ir.formula import Or, subformulas
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.runtime import clause_values
from stlc.runtime.clause_values import AHEAD
from stlc.solvers.auto.ilqr.refine import Optimum, Refiner, Start
from stlc.solvers.auto.incumbents import Incumbents
from stlc.solvers.auto.local_search import improve
from stlc.solvers.auto.pool import Worker

WANTED = 0.995  # the share of noisy runs that should succeed
DEVIATIONS = (2.0, 3.0, 3.7, 4.4, 5.2, 6.5)
SEARCHES = 3  # with wider margins
HEADROOM = 0.04  # of an input's range for each deviation, left to the feedback


def make_room(
    run: Run, worker: Worker, incumbents: Incumbents, solve: Callable[[Run, Instance], Plan | None]
) -> None:
    """Replace the best plan with the cheapest that succeeds often enough, or else the most often."""
    results, cheapest = run.results, run.results.best
    if not cheapest or not (cheapest.holds if run.instance.start else cheapest.confirmed) or run.over:
        return
    run.report("allowing for noise")
    best, trial = cheapest, success(run, cheapest, trial=1)

    def wanted() -> bool:
        return trial.success_rate < WANTED and not run.over

    def taken(inputs: np.ndarray) -> bool:
        nonlocal best, trial
        plan = run.confirm(inputs)
        if plan.status != cheapest.status:
            return False
        if better := (attempt := success(run, plan, trial=1)).success_rate > trial.success_rate:
            best = results.best = plan
            trial = attempt
        return better

    if incumbents.optima:
        optimum, refiner = incumbents.optima[0].optimum, worker.refiner
        for headroom, deviations in takewhile(lambda _: wanted(), product((HEADROOM, 0.0), DEVIATIONS)):
            refiner.lister.floors = _floors(refiner, optimum, trial, deviations, headroom)
            found = _with_room(refiner.restarted(), optimum)
            if found and taken(found.path[run.instance.mesh.first, run.instance.model.input_columns]):
                optimum = found
    # Refinement cannot switch an input that is on or off at other times, but a new search can.
    limits = subformulas(*(limit.formula for limit in run.problem.limits))
    for _ in range(SEARCHES if not worker.can_refine or any(isinstance(part, Or) for part in limits) else 0):
        plan = solve(run, _widened(run.instance, best, trial)) if wanted() else None
        if not (plan and taken(plan.inputs)):
            break
    if best.objective > cheapest.objective and best.cost is not None:
        run.record(best.cost, best.robustness)
        results.notes.append(f"room for the noise raised the cost from {cheapest.cost:.6g}")


def _widened(instance: Instance, plan: Plan, trial: Simulation) -> Instance:
    """With no noise, and with margins that cover what it took from each task."""
    lost = {name: plan.tasks[name] - np.quantile(runs, 1 - WANTED) for name, runs in trial.tasks.items()}
    lost = {name: amount if np.isfinite(amount) else 0.0 for name, amount in lost.items()}
    tasks = (replace(task, margin=max(task.margin, lost[task.name])) for task in instance.problem.tasks)
    problem = replace(instance.problem, tasks=tuple(tasks), noise=())
    return Instance(instance.model, problem, instance.forecast, instance.history)


def _with_room(refiner: Refiner, optimum: Optimum) -> Optimum | None:
    """With more room to keep, a `time_to` may have to come later."""
    steps = refiner.instance.problem.steps
    for delay in (0, 0.02, 0.08, 0.25) if optimum.arrivals else (0,):
        arrivals = tuple(min(each + round(delay * steps), steps) for each in optimum.arrivals)
        start = Start(optimum.path, refiner.choose(optimum.path, arrivals), optimum.rigour)
        found = refiner.refine(start, refiner.tuning.fresh)
        if found and found.feasible:
            return improve(refiner, found, np.random.default_rng(0), 0.15, thorough=False)[0]
    return None


def _floors(
    refiner: Refiner, optimum: Optimum, trial: Simulation, deviations: float, headroom: float
) -> np.ndarray:
    """The room that each clause needs at each sample, beyond what its margin gives."""
    instance, model = refiner.instance, refiner.instance.model
    table, samples = model.clauses, instance.problem.steps + 1
    items = table.items(np.arange(table.count).repeat(samples), np.tile(instance.mesh.first, table.count))
    items.rows[:, AHEAD] = np.tile(instance.ahead, table.count)
    clause_values.evaluate(refiner.table, items, optimum.path)
    with_margins = items.values.copy()
    items.rows[:, AHEAD] = 0
    clause_values.evaluate(refiner.table, items, optimum.path)
    margins = items.values - with_margins

    spread = np.zeros((samples, len(model.columns)))
    spread[:, : trial.state_spread.shape[1]] = trial.state_spread
    inputs = model.input_columns
    spread[:, inputs] = np.minimum(trial.input_spread, headroom * instance.scales.sizes[inputs])
    item, column, place = table.gradient_entries(items)
    variances = np.bincount(item, (items.records[place] * spread[item % samples, column]) ** 2, len(margins))
    floors = np.nan_to_num(deviations * np.sqrt(variances) - margins, posinf=0).clip(0)
    return floors.reshape(table.count, samples) * ~table.is_equality[:, None]
