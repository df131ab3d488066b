"""Whether a cost has no lower bound. A search can only hint at it, by running away with ever larger inputs.

A linear mission is left to HiGHS. Any other must have confirmed plans all along a ray, far beyond any
number that a mission would hold, with a cost that never levels off.
"""

from collections.abc import Iterator

import numpy as np

from stlc.ir.enclosure import ANYTHING, Enclosure
from stlc.ir.expr import ONE, const, walk
from stlc.ir.problem import labels
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.baselines.linear import scope

RUNAWAY = 30.0  # an input's sizes, past which a plan is suspected
LENGTHS = 1e3 ** np.arange(1, 11)  # of a ray, as multiples of the plan's largest input
LEVELLING = 0.9  # a fall in the cost that is a smaller share of the one before shows it levelling off
LARGEST = 10_000  # samples times variables and comparisons, for HiGHS to be asked
MOST_STEPS = 4  # that are each tried as a ray of their own
REASON = "the cost has no lower bound: it keeps falling as {} grows; add a limit, or a term to the cost"


def check_bounded(run: Run) -> None:
    """Set `results.unbounded`, with its reason, if the run's plan shows that."""
    instance, results, plan = run.instance, run.results, run.results.best
    if not (plan and plan.confirmed and run.problem.cost) or results.interrupted or instance.plant:
        return
    scales, inputs = instance.scales, instance.model.input_columns
    is_free = ~np.isfinite(scales.high - scales.low) | instance.model.derived(_coupled_inputs)
    if not is_free.any() or _has_floor(instance):
        return
    reach = is_free * np.abs(plan.inputs - scales.trim[inputs]).max(axis=0) / scales.sizes[inputs]
    has_run_away = reach.max() > RUNAWAY
    if has_run_away and not results.unbounded:
        results.unbounded = _falls_along_a_ray(run, plan, reach > RUNAWAY)
    if not results.unbounded and (has_run_away or not run.over):
        results.unbounded = _highs_finds_a_ray(run)
    if results.unbounded:
        name = f"`{labels(run.problem.inputs)[reach.argmax()]}`" if has_run_away else "an input"
        results.reasons.append(REASON.format(name))


def _coupled_inputs(model: Model) -> np.ndarray:
    """Those that share a linear comparison with another, so that their own bounds say little."""
    shared = np.zeros(model.clauses.count, bool)
    for group in model.clauses.groups:
        shared[group.numbers] = [slot.kind for slot in group.template.moving].count("input") > 1
        shared[group.numbers] &= not group.is_cost
    return model.clauses.columns_of(shared & model.clauses.is_affine)[model.input_columns]


def _has_floor(instance: Instance) -> bool:
    """Whether the cost is plainly bounded below, as a sum of squares and times is."""
    requirements = instance.model.requirements
    terms = [requirements.clauses[n].faces[0].gap for n in (*requirements.running, *requirements.terminal)]
    given = instance.problem.bindings
    boxes = {leaf: (const(given[leaf]), const(given[leaf])) for leaf in walk(terms) if leaf in given}
    boxes |= {leaf: (ONE, ONE) for leaf in walk(terms) if leaf.kind in ("arrival", "step")}  # both finite
    enclosure = Enclosure(boxes, otherwise=ANYTHING)
    floors = [enclosure.of(term)[0] for term in terms]
    return all(floor.op == "const" and floor.data > -np.inf for floor in floors)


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
    """The inputs' own direction, and that of single steps. Rounding makes inputs cancel exactly."""
    peaks = np.abs(inputs).max(axis=1) * (np.arange(len(inputs)) >= start)
    by_step = np.round(inputs / np.maximum(peaks, 1e-300)[:, None], 2) * (peaks > 0)[:, None]
    yield by_step * np.round(peaks / peaks.max(), 2)[:, None]
    for step in np.argsort(-peaks)[:MOST_STEPS]:
        yield by_step * (np.arange(len(inputs)) == step)[:, None]


def _highs_finds_a_ray(run: Run) -> bool:
    model = run.instance.model
    was_asked = run.problem.settings.method == "milp" or scope.input_settings(model)
    if was_asked or scope.size_of(model) > LARGEST or not scope.applies(model):
        return False
    from stlc.solvers.baselines.linear.search import BranchAndBound, Budget

    search = BranchAndBound(run.instance, run.confirm, Budget(nodes=1))
    next(search.plans(proving=False), None)
    return search.unbounded
