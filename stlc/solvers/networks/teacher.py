"""The sample problems that a guidance network learns from, solved with G-PI² (thesis chapter 7).

A sample problem is a start and some funnels. Its objective is the mission's cost, plus a penalty for
leaving the funnels (eq. 7.1), so what is learned does not depend on the mission's own deadlines.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import TIME, ZERO, Expr, evaluate, total
from stlc.ir.saturation import saturated
from stlc.ir.semantics import expand, final, integral
from stlc.ir.system import constants
from stlc.planning.run import Run
from stlc.solvers.pi2.funnels import Funnels, Given, ramps
from stlc.solvers.pi2.guidance import DAMPING, coming
from stlc.solvers.pi2.learner import Exploration, Kernels, Learner
from stlc.solvers.pi2.objective import COST, penalty_at, weights
from stlc.solvers.pi2.predicates import memoryless
from stlc.solvers.pi2.schedules import Schedules
from stlc.solvers.pi2.tuning import pilot, scale_inputs, spread

AHEAD = (0, 0.1, 0.2)  # of the horizon
BUFFER = 1 / 300  # of what a predicate can change over the horizon: how far above its funnel a solution aims
ITERATIONS, SAMPLES, PENALTY = 80, 47, (1e2, 1e4)  # of a sample problem
SPREAD = 0.03  # the variance, in units of an input's size, that a sample's feedforward ends with
KEPT = 60  # samples of each trajectory


class Teacher:
    """Draws and solves sample problems. `starts` has the lowest and highest initial state."""

    def __init__(self, learner: Learner, starts: np.ndarray) -> None:
        self.learner, self.starts, self.problem = learner, starts, learner.run.problem
        problem, predicates = self.problem, learner.kernels.predicates
        self.horizon = problem.steps * problem.dt
        self.ahead = tuple(share * self.horizon for share in AHEAD)
        self.signals = learner.run.instance.signals[:, : problem.steps + 1]
        self.limited = memoryless(saturated(problem))
        learner.set({DAMPING: 0.2})
        scale_inputs(learner)
        self.middles = learner.feedforward.copy()
        scores, states = pilot(learner)
        self.cost_unit = spread(scores[COST])
        schedules = Schedules(learner, Given(problem, predicates, self.signals), states)
        schedules.apply({"look": 0.5})
        self.rates, self.margins = learner.rates[:, None], schedules.given.margins

    @staticmethod
    def scores(kernels: Kernels) -> list[Expr]:
        """The cost, the size of the states, and how far each predicate lies under its funnel."""
        problem, count = kernels.system.problem, len(kernels.predicates)
        bounds = zip(kernels.predicates, kernels.bounds[:count], kernels.bounds[count:])
        under = [(upper - 1 / steepness - each.value).at_least(0) ** 2 for each, upper, steepness in bounds]
        size = final(total(state.apply("abs") for state in problem.x))
        return [
            *expand([problem.cost or ZERO]),
            size,
            *(integral(gap) + final(gap) * problem.dt for gap in under),
        ]

    def _at(self, exprs: list[Expr], states: np.ndarray, samples: Any, inputs: Any = ()) -> np.ndarray:
        problem = self.problem
        rows = *states, *self.signals[:, samples], *inputs
        values = dict(zip([*problem.x, *problem.w, *problem.u], rows))
        found = evaluate(exprs, {**constants(problem), TIME: problem.times[samples], **values})
        return np.array(np.broadcast_arrays(*found, states[0])[:-1])

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A start, and lower bounds that follow one way of meeting the mission, hurried or slowed."""
        kernels, times = self.learner.kernels, self.problem.times
        choices: dict[Any, float] = {}
        schedule = kernels.demands.schedule(lambda key: choices.setdefault(key, rng.uniform(0.25, 1)))
        stretch, stays = rng.uniform(1, 2), rng.random() < 0.7
        latest = max((first for _, first, _ in schedule), default=0)
        stretch = min(stretch, self.horizon / max(latest, self.problem.dt))
        schedule = [
            (index, first * stretch, self.horizon if stays and first == latest else last * stretch)
            for index, first, last in schedule
        ]
        at_once = [index for index, first, _ in schedule if first == 0]
        for _ in range(20):  # a start inside an obstacle teaches little
            start = rng.uniform(*self.starts)
            lacking = self.margins[:, 0] - self._at([each.value for each in kernels.predicates], start, 0)
            if not (lacking[at_once] > 0).any():
                break
        hastes = rng.uniform([0.9, 0.1], [1.5, 1.2], (len(schedule), 2))
        slopes = [
            np.fmax(lacking[index] / max(first, times[1]) * needed, self.rates[index, 0] * possible)
            for (index, first, _), (needed, possible) in zip(schedule, hastes)
        ]
        return start, self.margins - ramps(schedule, slopes, 2 * self.horizon * self.rates, times)

    def solve(self, rng: np.random.Generator) -> np.ndarray:
        """One sample problem, as rows of the network's features followed by the inputs."""
        learner, problem, predicates = self.learner, self.problem, self.learner.kernels.predicates
        start, lower = self.draw(rng)
        reach = self.rates * self.horizon
        aim = lower + BUFFER * reach
        widths = np.maximum(reach / 50, 5 * problem.dt * self.rates) + 0.6 * (self.margins - lower)
        learner.guide_by(Funnels.between(aim, aim + widths, aim))
        learner.start_from(start, rng)
        learner.feedforward[:] = self.middles
        learner.restart(learner.exploration.covariance)
        for iteration in range(ITERATIONS):
            scores, _ = learner.roll()
            outside = (scores[2:] / (reach / 10) ** 2).sum(axis=0) / self.horizon
            penalty = penalty_at(iteration / ITERATIONS, PENALTY, geometric=True)
            values = scores[COST] / self.cost_unit + penalty * outside
            found = weights(np.where(np.isfinite(values + scores[1]), values, np.inf), 5, 0.5)
            if found is not None:
                learner.update(found, nesterov=True)

        # Besides the solution, what its feedback does at states nearby, so that the network can recover.
        learner.restart(SPREAD / problem.steps)
        learner.roll_mean()
        bounds, rows = coming(lower, self.ahead, problem.dt), []
        for states in (learner.mean_states, learner.sample_states()[..., 0]):
            at = rng.integers(problem.steps, size=KEPT)
            inputs = self._at(self.limited, states[:, at], at, learner.along(states)[0][:, at])
            values = self._at([each.value for each in predicates], states[:, at], at)
            rows.append(np.vstack([states[:, at], values, bounds[:, at], inputs]).T)
        found = np.vstack(rows)
        return found[np.isfinite(found).all(axis=1)]


@contextmanager
def teaching(run: Run, starts: np.ndarray) -> Iterator[Teacher]:
    kernels, covariance = Kernels(run.instance.system, None, Teacher.scores), SPREAD / run.problem.steps
    if not kernels.predicates:
        raise StlcError("there is nothing to guide: no input moves a predicate of the states in this mission")
    with Learner(run, kernels, Exploration(SAMPLES, covariance, covariance * 0.003)) as learner:
        yield Teacher(learner, starts)
