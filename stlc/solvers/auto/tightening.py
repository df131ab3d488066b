"""Stage 5: under noise, trade cost for room. Each comparison keeps some of its own deviations clear."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product, takewhile

import numpy as np

from stlc.control.monte_carlo import Simulation
from stlc.control.reliability import success
from stlc.ir.formula import Or, subformulas
from stlc.ir.problem import Problem
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.auto.crew import Worker
from stlc.solvers.auto.findings import Findings
from stlc.solvers.auto.moves import improve
from stlc.solvers.auto.newton import GRADIENT, HESSIAN, evaluate
from stlc.solvers.auto.refine import FRESH, Local, Refiner

WANTED = 0.995  # the share of noisy runs that should succeed
DEVIATIONS = (2.0, 3.0, 3.7, 4.4, 5.2, 6.5)
SEARCHES = 3  # with wider margins
HEADROOM = 0.04  # of an input's range for each deviation, left to the feedback


def make_room(run: Run, worker: Worker, findings: Findings, solve: Callable[[Problem], Plan | None]) -> None:
    """Replace the best plan with the cheapest that succeeds often enough, or else the most often."""
    if not run.best or not (run.best.holds if run.start else run.best.confirmed) or run.over:
        return
    run.report("allowing for noise")
    refiner, trial, cheapest = worker.refiner(findings.fine), success(run, run.best, trial=1), run.best

    def wanted() -> bool:
        return trial.success_rate < WANTED and not run.over

    def taken(found: Local | Plan | None) -> bool:
        nonlocal trial
        plan = found and run.confirm(found.inputs)
        if not plan or plan.status != cheapest.status:
            return False
        if better := (attempt := success(run, plan, trial=1)).success_rate > trial.success_rate:
            run.best, trial = plan, attempt
        return better

    if refiner and findings.optima:
        local = findings.optima[0].local
        for headroom, deviations in takewhile(lambda _: wanted(), product((HEADROOM, 0.0), DEVIATIONS)):
            refiner.work.floors[:] = _floors(refiner, local, trial, deviations, headroom)
            if (found := _with_room(refiner, local)) and taken(found):
                local = found
    # Refinement cannot switch an input that is on or off at other times, but a new search can.
    limits = subformulas(*(limit.formula for limit in run.problem.limits))
    for _ in range(SEARCHES if not refiner or any(isinstance(part, Or) for part in limits) else 0):
        if not (wanted() and taken(solve(_widened(run.problem, run.best, trial)))):
            break
    if run.best.objective > cheapest.objective and run.best.cost is not None:
        run.record(run.best.cost, run.best.robustness)
        run.notes.append(f"room for the noise raised the cost from {cheapest.cost:.6g}")


def _widened(problem: Problem, plan: Plan, trial: Simulation) -> Problem:
    """With no noise, and with margins that cover what it took from each task."""
    lost = {name: plan.tasks[name] - np.quantile(runs, 1 - WANTED) for name, runs in trial.tasks.items()}
    lost = {name: amount if np.isfinite(amount) else 0.0 for name, amount in lost.items()}
    tasks = (replace(task, margin=max(task.margin, lost[task.name])) for task in problem.tasks)
    return replace(problem, tasks=tuple(tasks), noise=())


def _with_room(refiner: Refiner, local: Local) -> Local | None:
    """With more room to keep, a `time_to` may have to come later."""
    for delay in (0, 0.02, 0.08, 0.25) if local.arrivals else (0,):
        arrivals = tuple(min(a + round(delay * refiner.samples), refiner.samples - 1) for a in local.arrivals)
        refiner.choose(local.trace, arrivals)
        found = refiner.refine(local.trace, FRESH)
        if found and found.feasible:
            return improve(refiner, found, np.random.default_rng(0), 0.15, thorough=False)[0]
    return None


def _floors(
    refiner: Refiner, local: Local, trial: Simulation, deviations: float, headroom: float
) -> np.ndarray:
    """The room that each term needs at each sample, beyond what its margin gives."""
    work, stepper, terms, samples = refiner.work, refiner.stepper, refiner.terms, refiner.samples
    refiner.trace[:], work.floors[:] = local.trace, 0
    ahead = work.points[-1].copy()
    work.points[-1] = 0
    evaluate(stepper, work)
    margins = work.values[:, :samples].copy()
    work.points[-1] = ahead
    evaluate(stepper, work)
    margins -= work.values[:, :samples]
    terms.derivatives(refiner.tables[1], stepper.scalars, 0, samples)

    spread = np.zeros((len(terms.variable_sizes), samples))
    spread[: trial.state_spread.shape[1]] = trial.state_spread.T
    inputs = stepper.input_rows
    spread[inputs] = np.minimum(trial.input_spread.T, headroom * terms.variable_sizes[inputs, None])
    floors = np.zeros_like(work.floors)
    for term in range(len(floors) - len(terms.comparisons), len(floors)):
        variable, _, row = terms.entries[terms.table[term, GRADIENT] : terms.table[term, HESSIAN]].T
        if terms.comparisons[term - len(floors)].relation != "==":
            floors[term] = np.linalg.norm(work.derivatives[row, :samples] * spread[variable], axis=0)
    return np.nan_to_num(deviations * floors - margins, posinf=0).clip(0)
