"""The sample problems that a guidance network learns from, solved with G-PI² (thesis chapter 7).

A sample problem is a start and some funnels. Its objective is the mission's cost, plus a penalty for
leaving the funnels (eq. 7.1), so what is learned does not depend on the mission's own deadlines.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import ZERO, Expr, evaluate, total, variables
from stlc.ir.saturation import saturated
from stlc.ir.semantics import expand, final, integral
from stlc.planning.run import Run
from stlc.solvers.networks.timetables import Booking, ramps, timetable
from stlc.solvers.pi2.funnels import Funnels
from stlc.solvers.pi2.guidance import DAMPING, TURNING, coming
from stlc.solvers.pi2.learner import Exploration, Learner
from stlc.solvers.pi2.objective import penalty_at, weights
from stlc.solvers.pi2.predicates import LOOK, memoryless
from stlc.solvers.pi2.rollouts import GuidedRollouts, rollouts_for
from stlc.solvers.pi2.scores import COST, PARTS, SIZE
from stlc.solvers.pi2.tuning import pilot, scale_inputs, spread, typical_rates

AHEAD = (0, 0.1, 0.2)  # of the horizon
BUFFER = 1 / 300  # of what a predicate can change over the horizon: how far above its funnel a solution aims
ITERATIONS, SAMPLES = 80, 47  # of a sample problem
PENALTY = (1e2, 1e4)  # at its first and last iteration
SPREAD = 0.03  # the variance, in units of an input's size, that a sample's feedforward ends with
KEPT = 60  # samples of each trajectory


class Teacher:
    """Draws and solves sample problems. `starts` has the lowest and highest initial state."""

    def __init__(self, learner: Learner, starts: np.ndarray) -> None:
        self.learner, self.starts, self.problem = learner, starts, learner.run.problem
        problem, predicates = self.problem, learner.rollouts.predicates
        self.horizon = problem.steps * problem.dt
        self.ahead = tuple(share * self.horizon for share in AHEAD)
        self.limited = memoryless(saturated(problem))
        learner.set({DAMPING: 0.2})
        scale_inputs(learner)
        self.middles = learner.feedforward.copy()
        scores, states = pilot(learner)
        self.cost_unit = spread(scores[COST])
        look, turning = (problem.dt * self.horizon / 2) ** 0.5, max(10 * problem.dt, self.horizon / 100)
        rates = typical_rates(learner, predicates, states, look)
        learner.set({LOOK: look, TURNING: turning, **dict(zip(variables("rate", len(rates)), rates))})
        self.rates, self.margins = rates[:, None], learner.margins

    @staticmethod
    def scores(rollouts: GuidedRollouts) -> list[Expr]:
        """The cost, the size of the states, and how far each predicate lies under its funnel."""
        problem, count = rollouts.problem, len(rollouts.predicates)
        bounds = zip(rollouts.predicates, rollouts.bounds[:count], rollouts.bounds[count:])
        under = [(upper - 1 / steepness - each.value).at_least(0) ** 2 for each, upper, steepness in bounds]
        size = final(total(state.apply("abs") for state in problem.x))
        return [
            *expand([problem.cost or ZERO]),
            size,
            *(integral(gap) + final(gap) * problem.dt for gap in under),
        ]

    def _at(self, exprs: list[Expr], states: np.ndarray, samples: Any, inputs: Any = ()) -> np.ndarray:
        found = evaluate(exprs, self.learner.leaves_at(states, samples) | dict(zip(self.problem.u, inputs)))
        return np.array(np.broadcast_arrays(*found, states[0])[:-1])

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A start, and lower bounds that follow one way of meeting the mission, hurried or slowed."""
        rollouts, times = self.learner.rollouts, self.problem.times
        choices: dict[Any, float] = {}
        bookings = timetable(
            rollouts.formulas, self.problem, lambda key: choices.setdefault(key, rng.uniform(0.25, 1))
        )
        stretch = rng.uniform(1, 2)
        stays = rng.random() < 0.7  # at the last goal, until the horizon
        latest = max((first for _, first, _ in bookings), default=0)
        stretch = min(stretch, self.horizon / max(latest, self.problem.dt))
        bookings = [
            Booking(index, first * stretch, self.horizon if stays and first == latest else last * stretch)
            for index, first, last in bookings
        ]
        at_once = [index for index, first, _ in bookings if first == 0]
        for _ in range(20):  # a start inside an obstacle teaches little
            start = rng.uniform(*self.starts)
            lacking = self.margins[:, 0] - self._at([each.value for each in rollouts.predicates], start, 0)
            if not (lacking[at_once] > 0).any():
                break
        hastes = rng.uniform([0.9, 0.1], [1.5, 1.2], (len(bookings), 2))
        slopes = [
            np.fmax(lacking[index] / max(first, times[1]) * needed, self.rates[index, 0] * possible)
            for (index, first, _), (needed, possible) in zip(bookings, hastes)
        ]
        return start, self.margins - ramps(bookings, slopes, 2 * self.horizon * self.rates, times)

    def solve(self, rng: np.random.Generator) -> np.ndarray:
        """One sample problem, as rows of the network's features followed by the inputs."""
        learner, problem, predicates = self.learner, self.problem, self.learner.rollouts.predicates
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
            outside = (scores[PARTS:] / (reach / 10) ** 2).sum(axis=0) / self.horizon
            penalty = penalty_at(iteration / ITERATIONS, PENALTY, geometric=True)
            values = scores[COST] / self.cost_unit + penalty * outside
            found = weights(np.where(np.isfinite(values + scores[SIZE]), values, np.inf), 5, 0.5)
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
    rollouts = rollouts_for(run.instance, outputs=Teacher.scores)
    covariance = SPREAD / run.problem.steps
    if not rollouts.predicates:
        raise StlcError("there is nothing to guide: no input moves a predicate of the states in this mission")
    with Learner(run, rollouts, Exploration(SAMPLES, covariance, covariance * 0.003)) as learner:
        yield Teacher(learner, starts)
