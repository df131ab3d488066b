"""What a mission's `solver` block leaves out, derived from the mission in its own units."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from stlc.ir.expr import evaluate, variables
from stlc.ir.problem import Settings
from stlc.planning.instance import Instance
from stlc.solvers.pi2.funnels import Funnels, GivenFunnels
from stlc.solvers.pi2.guidance import DAMPING
from stlc.solvers.pi2.learner import Learner
from stlc.solvers.pi2.objective import PenalisedCost
from stlc.solvers.pi2.predicates import LOOK, Predicate
from stlc.solvers.pi2.scores import PARTS, Scores

SPREAD = 0.01  # the variance, in units of an input's size, that a sample's feedforward ends with
PILOT = 0.5  # the same for the pilot rollouts, which measure scales
LEAST_DAMPING = 1e-5  # float32 needs a little regularization
BACK_OFF = 1e-3  # a cubic penalty leaves a shortfall, so it aims this many units past each margin
SIZED_BACK_OFF = 3e-4  # the same in sizes


def with_defaults(settings: Settings, steps: int) -> Settings:
    covariance = settings.covariance or SPREAD / steps
    defaults = Settings(
        iterations=150,
        samples=111,  # with the mean, seven full blocks of lanes
        discrimination=3,
        elite=0.5,
        covariance=covariance,
        min_covariance=covariance * 0.003,
        penalty=(3e3, 1e8),
        nesterov=True,
        regularization=0.2,
        adaptation=0.2,
    )
    return replace(defaults, **{name: value for name, value in asdict(settings).items() if value is not None})


def prepare(learner: Learner, settings: Settings) -> PenalisedCost:
    """Give the learner its scales, and any funnels that the mission gives. Returns J as published."""
    run = learner.run
    given = GivenFunnels(run.instance, learner.rollouts.predicates, learner.margins)
    learner.set({DAMPING: max(settings.regularization or 0, LEAST_DAMPING)})
    if run.problem.settings.covariance is None:
        scale_inputs(learner)
    if given.complete:
        learner.guide_by(Funnels.between(given.lower, given.upper, learner.margins))
    scores = run.instance.model.derived(Scores)
    margins = np.array([max(learner.constants.get(each, 0.0), 0.0) for each in scores.margins]).reshape(-1, 1)
    return PenalisedCost(scores, margins, aims=margins, units=np.ones(margins.shape))


def typical_rates(
    learner: Learner, predicates: Sequence[Predicate], pilot: np.ndarray, look: float
) -> np.ndarray:
    """How fast the inputs can change each predicate, along the `pilot` rollouts: [state, sample, rollout]."""
    samples = np.linspace(learner.run.instance.start, learner.run.problem.steps, 12).astype(int)
    leaves = learner.leaves_at(pilot[:, samples], samples[:, None]) | {LOOK: look}
    rates = []
    for predicate in predicates:
        gains = evaluate(predicate.input_gains, leaves)
        speeds = np.sqrt(sum((gain * size) ** 2 for gain, size in zip(gains, learner.sizes[:, 0])))
        useful = np.extract(np.isfinite(speeds) & (speeds > 0), speeds)
        rates.append(np.quantile(useful, 0.75) if len(useful) else 1.0)
    return np.array(rates)


def scale_inputs(learner: Learner) -> None:
    """The feedforward starts in the middle of each input's range, unless a network gives the inputs."""
    scales, inputs = learner.run.instance.scales, learner.run.instance.model.input_columns
    learner.feedforward[:] = 0 if learner.rollouts.network else scales.middle[inputs, None]
    learner.set(dict(zip(variables("size", len(learner.feedforward)), scales.sizes[inputs])))


def pilot(learner: Learner) -> tuple[np.ndarray, np.ndarray]:
    """The scores and some states of widely drawn rollouts, before any funnel is set."""
    learner.restart(PILOT / learner.run.problem.steps)
    found = learner.roll()[0], learner.sample_states()
    learner.restart(learner.exploration.covariance)
    return found


def in_measured_units(objective: PenalisedCost, scores: np.ndarray) -> PenalisedCost:
    """Count the cost and each part in units of their spread over some rollouts."""
    units = np.array([spread(row) for row in scores[PARTS:][: len(objective.aims)]]).reshape(-1, 1)
    aims = objective.margins + BACK_OFF * units
    return replace(objective, aims=aims, units=units, cost_unit=spread(objective.worth(scores)), summed=True)


def in_clause_sizes(objective: PenalisedCost, instance: Instance) -> PenalisedCost:
    """Count each part in units of its smallest comparison's size."""
    table = instance.model.clauses
    owners = np.repeat(np.arange(table.count), table.face_counts)
    faces = (instance.scales.weights[np.isin(owners, numbers)] for numbers in objective.scores.clauses)
    units = np.array([1 / weights.max() if len(weights) else 1.0 for weights in faces]).reshape(-1, 1)
    return replace(objective, aims=objective.margins + SIZED_BACK_OFF * units, units=units)


def spread(values: np.ndarray) -> float:
    """The interquartile range, or failing that the range, or the size."""
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return 1.0
    options = values[len(values) * 3 // 4] - values[len(values) // 4], values[-1] - values[0], abs(values[0])
    return next((option for option in options if option > 1e-5 * abs(values[0])), 1.0)
