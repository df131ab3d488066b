"""Whether a cost has no lower bound. A search shows it only by running away, with ever larger inputs.

A linear mission is left to HiGHS. Any other must have confirmed plans all along a ray, far beyond any
number that a mission would hold, with a cost that never levels off.
"""

from collections.abc import Iterator

import numpy as np

from stlc.ir.problem import labels
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.baselines.linear import scope

RUNAWAY = 30.0  # an input's sizes, past which a plan is suspected
LENGTHS = 1e3 ** np.arange(1, 11)  # of a ray, as multiples of the plan's largest input
LEVELLING = 0.9  # a fall in the cost that is a smaller share of the one before shows it levelling off
MOST_STEPS = 4  # that are each tried as a ray of their own
REASON = "the cost has no lower bound: it keeps falling as {} grows; add a limit, or a term to the cost"


def check_bounded(run: Run) -> None:
    """Set `results.unbounded`, with its reason, if the run's plan shows that."""
    instance, results, plan = run.instance, run.results, run.results.best
    if plan is None or not plan.confirmed or results.interrupted or instance.plant:
        return
    scales, inputs = instance.scales, instance.model.input_columns
    reach = np.abs(plan.inputs - scales.trim[inputs]).max(axis=0) / scales.sizes[inputs]
    reach[np.isfinite(scales.high - scales.low)] = 0
    if reach.max() > RUNAWAY and not results.unbounded:
        results.unbounded = _falls_along_a_ray(run, plan, reach > RUNAWAY) or _highs_finds_a_ray(run)
    if results.unbounded:
        results.reasons.append(REASON.format(f"`{labels(run.problem.inputs)[reach.argmax()]}`"))


def _falls_along_a_ray(run: Run, plan: Plan, runaway: np.ndarray) -> bool:
    largest = np.abs(plan.inputs).max()
    for ray in _rays(plan.inputs[:-1] * runaway, run.instance.start):
        cost, fall = plan.objective, 0.0
        for length in LENGTHS:
            further = run.confirm(np.where(ray == 0, plan.inputs[:-1], length * largest * ray))
            if not (further.confirmed and cost - further.objective > LEVELLING * fall):
                break
            cost, fall = further.objective, cost - further.objective
        else:
            return True
    return False


def _rays(inputs: np.ndarray, start: int) -> Iterator[np.ndarray]:
    """The inputs' own direction, and that of single steps. Rounding makes inputs that cancel do so exactly."""
    peaks = np.abs(inputs).max(axis=1) * (np.arange(len(inputs)) >= start)
    by_step = np.round(inputs / np.maximum(peaks, 1e-300)[:, None], 2) * (peaks > 0)[:, None]
    yield by_step * np.round(peaks / peaks.max(), 2)[:, None]
    for step in np.argsort(-peaks)[:MOST_STEPS]:
        yield by_step * (np.arange(len(inputs)) == step)[:, None]


def _highs_finds_a_ray(run: Run) -> bool:
    if run.problem.settings.method == "milp" or not scope.applies(run.instance.model):
        return False
    from stlc.solvers.baselines.linear.search import BranchAndBound, Budget

    search = BranchAndBound(run.instance, run.confirm, Budget(nodes=1))
    next(search.plans(proving=False), None)
    return search.unbounded
