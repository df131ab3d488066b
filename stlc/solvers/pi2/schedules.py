"""Funnels for a mission that gives none, by random search and then hill climbing over schedules.

A schedule is a few numbers from 0 to 1. They choose a timetable, the pace towards each of its bookings, the
funnels' shape, and the look-ahead. It is judged by one rollout under guidance alone.
"""

import math
from collections.abc import Hashable
from operator import itemgetter

import numpy as np

from stlc.ir.expr import evaluate, variables
from stlc.solvers.pi2.funnels import GivenFunnels, ramps
from stlc.solvers.pi2.guidance import TURNING
from stlc.solvers.pi2.learner import Learner
from stlc.solvers.pi2.objective import PenalisedCost
from stlc.solvers.pi2.predicates import LOOK
from stlc.solvers.pi2.timetables import Booking, timetable

Choices = dict[Hashable, float]
STARTS = 300
ROUNDS = ((16, 40), (4, 100), (1, 200))  # so many of the best schedules are varied, so many times each
PENALTY = 1e3  # mild, since learning mends a near miss
FIRMNESS = 0.3  # the price of slack: firm funnels keep more samples feasible, which one rollout does not show


class _Picker:
    """Gives a schedule's numbers, and draws those that it lacks. `used` has the ones asked for."""

    def __init__(self, choices: Choices, random: np.random.Generator) -> None:
        self._choices, self._random = choices, random
        self.used: Choices = {}

    def __call__(self, key: Hashable) -> float:
        if key not in self.used and key in self._choices:
            self.used[key] = self._choices[key]
        elif key not in self.used:  # the ends are drawn often: a deadline is often the best time
            self.used[key] = _clipped(self._random.uniform(-0.15, 1.3))
        return self.used[key]

    def between(self, key: Hashable, low: float, high: float) -> float:
        """On a logarithmic scale."""
        return low * (max(high, low) / low) ** self(key)


class ScheduleSearch:
    """`pilot` holds the states of some unguided rollouts: [state, sample, rollout]."""

    def __init__(self, learner: Learner, given: GivenFunnels, pilot: np.ndarray) -> None:
        self._learner, self._given, self._problem = learner, given, learner.run.problem
        instance, predicates = learner.run.instance, learner.rollouts.predicates
        self._horizon = self._problem.steps * self._problem.dt
        self._usual_look = math.sqrt(self._problem.dt * self._horizon)  # at which `_rates` are measured
        self._looks = np.array([predicate.looks for predicate in predicates])
        self._rates = self._typical_rates(pilot)
        now = learner.leaves_at(instance.known[: len(pilot), instance.start], instance.start)
        values = np.nan_to_num(evaluate([predicate.value for predicate in predicates], now))
        self._lacking = learner.margins[:, 0] - values
        self._random = np.random.default_rng([learner.run.options.seed, 1])

    def _typical_rates(self, pilot: np.ndarray) -> np.ndarray:
        """How fast the inputs can change each predicate."""
        learner = self._learner
        samples = np.linspace(learner.run.instance.start, self._problem.steps, 12).astype(int)
        leaves = learner.leaves_at(pilot[:, samples], samples[:, None]) | {LOOK: self._usual_look}
        rates = []
        for predicate in learner.rollouts.predicates:
            gains = evaluate(predicate.input_gains, leaves)
            speeds = np.sqrt(sum((gain * size) ** 2 for gain, size in zip(gains, learner.sizes[:, 0])))
            useful = np.extract(np.isfinite(speeds) & (speeds > 0), speeds)
            rates.append(np.quantile(useful, 0.75) if len(useful) else 1.0)
        return np.array(rates)

    def apply(self, choices: Choices) -> Choices:
        """Guide by these choices, drawing those that are missing. Returns the ones used."""
        learner, problem, pick = self._learner, self._problem, _Picker(choices, self._random)
        look = self._usual_look
        if self._looks.any():
            look = pick.between("look", 2 * problem.dt, self._horizon / 4)
        rates = self._rates * (look / self._usual_look) ** self._looks
        bookings = timetable(learner.rollouts.formulas, problem, pick)
        deepest = 10 * self._horizon * rates[:, None]
        depths = ramps(bookings, self._slopes(bookings, rates, pick), deepest, problem.times)
        tick = max(problem.dt, self._horizon / 1000)  # a funnel under a few steps wide would chatter
        widths = rates[:, None] * tick * pick.between("width", 3, 30)
        tops = learner.margins - widths * _slack(pick("slack"))
        learner.set({LOOK: look, TURNING: 10 * tick, **dict(zip(variables("rate", len(rates)), rates))})
        learner.guide_by(self._given.filled(tops, depths, widths + depths * pick("taper")))
        return pick.used

    def _slopes(self, bookings: list[Booking], rates: np.ndarray, pick: _Picker) -> list[float]:
        """Of the ramp to each booking. It passes under the start, if the inputs could keep up."""
        dt, pace = self._problem.dt, pick.between("pace", 0.1, 1.5)
        earliest = {index: first for index, first, _ in sorted(bookings, reverse=True)}
        slopes = []
        for index, first, _ in bookings:
            wait = max(first - self._learner.run.instance.start * dt, dt)
            least = min(self._lacking[index] / wait, 2 * rates[index])
            if least > 0 and first == earliest[index]:
                slopes.append(least * pick.between(("haste", index), 1, 4))
            else:
                slopes.append(max(rates[index] * pace * pick.between(("pace", index), 0.5, 2), least))
        return slopes

    def search(self, objective: PenalisedCost) -> None:
        """Leave the learner with the best schedule found: by random starts, then variations on the best."""
        run, value = self._learner.run, itemgetter(0)

        def scored(choices: Choices) -> tuple[float, Choices]:
            used = self.apply(choices)
            return objective(self._guided_rollout(), PENALTY)[0] + FIRMNESS * _slack(used["slack"]), used

        field = [scored({}), *(scored({}) for _ in range(STARTS - 1) if not run.over)]
        for kept, variations in ROUNDS:
            field = sorted(field, key=value)[:kept]
            for index in [*range(len(field))] * variations:
                if not run.over:
                    field[index] = min(scored(self._varied(field[index][1])), field[index], key=value)
        self.apply(min(field, key=value)[1])
        if self._learner.rollouts.crowds:
            self._guided_rollout()

    def _guided_rollout(self) -> np.ndarray:
        """Among many obstacles, a first rollout shows which are near."""
        scores = self._learner.roll_mean()
        return self._learner.roll_mean() if self._learner.watch_nearest() else scores

    def _varied(self, choices: Choices) -> Choices:
        """With one to three numbers moved, by a stride that is itself drawn."""
        random, keys, varied = self._random, list(choices), dict(choices)
        stride = 10 ** random.uniform(-1.7, -0.3)
        for index in random.integers(len(keys), size=random.integers(1, 4)):
            varied[keys[index]] = _clipped(varied[keys[index]] + stride * random.normal())
        return varied


def _slack(choice: float) -> float:
    """The share of its width by which a funnel is lowered, so that it pushes more softly at the margin."""
    return max(1.6 * choice - 0.7, 0)


def _clipped(choice: float) -> float:
    return min(max(choice, 0.0), 1.0)
