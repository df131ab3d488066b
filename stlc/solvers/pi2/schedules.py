"""Funnels for a mission that gives none: a short search over ways to meet its formulas.

A schedule is a few numbers from 0 to 1. They choose each `or`, the time of each visit, the pace
towards it, the funnels' shape, and the look-ahead. It is judged by one rollout under guidance alone.
"""

import math
from collections.abc import Hashable
from operator import itemgetter

import numpy as np

from stlc.ir.expr import TIME, evaluate, variables
from stlc.ir.system import constants
from stlc.solvers.pi2.funnels import Given, ramps
from stlc.solvers.pi2.guidance import TURNING
from stlc.solvers.pi2.learner import Learner
from stlc.solvers.pi2.objective import Objective
from stlc.solvers.pi2.predicates import LOOK

Choices = dict[Hashable, float]
STARTS = 300
ROUNDS = ((16, 40), (4, 100), (1, 200))  # so many of the best schedules are varied, so many times each
PENALTY = 1e3  # mild, since learning mends a near miss
FIRMNESS = 0.3  # the price of slack: firm funnels keep more samples feasible, which one rollout does not show


class Schedules:
    """`pilot` holds the states of some unguided rollouts: [state, sample, rollout]."""

    def __init__(self, learner: Learner, given: Given, pilot: np.ndarray) -> None:
        run, problem = learner.run, learner.run.problem
        self.learner, self.given, self.problem = learner, given, problem
        self.predicates = predicates = learner.kernels.predicates
        self.horizon = problem.steps * problem.dt
        self.look = math.sqrt(problem.dt * self.horizon)  # at which `rates` are measured
        self.depths = np.array([predicate.depth for predicate in predicates])
        self.rates = self._rates(pilot)
        now = constants(problem) | dict(
            zip(learner.kernels.system.leaves, run.instance.known[:, run.instance.start])
        )
        self.lacking = given.margins[:, 0] - np.nan_to_num(evaluate([each.value for each in predicates], now))
        self.random = np.random.default_rng([run.options.seed, 1])

    def _rates(self, pilot: np.ndarray) -> np.ndarray:
        """How fast the inputs can typically change each predicate."""
        run, problem, sizes = self.learner.run, self.problem, self.learner.sizes[:, 0]
        picked = np.linspace(run.instance.start, problem.steps, 12).astype(int)
        values = {**constants(problem), LOOK: self.look, TIME: problem.times[picked, None]}
        values |= dict(
            zip([*problem.x, *problem.w], [*pilot[:, picked], *run.instance.signals[:, picked, None]])
        )
        slopes = iter(evaluate([slope for each in self.predicates for slope in each.slopes], values))
        with np.errstate(all="ignore"):
            speeds = [np.sqrt(sum((next(slopes) * size) ** 2 for size in sizes)) for _ in self.predicates]
        useful = [np.extract(np.isfinite(each) & (each > 0), each) for each in speeds]
        return np.array([np.quantile(each, 0.75) if len(each) else 1.0 for each in useful])

    def apply(self, choices: Choices) -> Choices:
        """Guide by these choices, drawing those that are missing. Returns the ones used."""
        learner, problem, used = self.learner, self.problem, {}

        def pick(key: Hashable) -> float:
            if key not in used:  # the ends are drawn often: a deadline is often the best time
                used[key] = choices[key] if key in choices else _clipped(self.random.uniform(-0.15, 1.3))
            return used[key]

        def within(key: Hashable, low: float, high: float) -> float:
            return low * (max(high, low) / low) ** pick(key)

        look = within("look", 2 * problem.dt, self.horizon / 4) if self.depths.any() else self.look
        rates = self.rates * (look / self.look) ** self.depths
        schedule, pace, slopes = learner.kernels.demands.schedule(pick), within("pace", 0.1, 1.5), []
        earliest = {index: first for index, first, _ in sorted(schedule, reverse=True)}
        for index, first, _ in schedule:
            # A ramp is steep enough to pass under the start, where the inputs could keep up with that.
            wait = max(first - learner.run.instance.start * problem.dt, problem.dt)
            least = min(self.lacking[index] / wait, 2 * rates[index])
            if least > 0 and first == earliest[index]:
                slopes.append(least * within(("haste", index), 1, 4))
            else:
                slopes.append(max(rates[index] * pace * within(("pace", index), 0.5, 2), least))
        depths = ramps(schedule, slopes, 10 * self.horizon * rates[:, None], problem.times)
        tick = max(problem.dt, self.horizon / 1000)  # a funnel under a few steps wide would chatter
        widths = rates[:, None] * tick * within("width", 3, 30)
        tops = self.given.margins - widths * _slack(pick("slack"))
        learner.set({LOOK: look, TURNING: 10 * tick, **dict(zip(variables("rate", len(rates)), rates))})
        learner.guide_by(self.given.filled(tops, depths, widths + depths * pick("taper")))
        return used

    def search(self, objective: Objective) -> None:
        """Leave the learner with the best schedule found: by random starts, then variations on the best."""
        run, value = self.learner.run, itemgetter(0)

        def scored(choices: Choices) -> tuple[float, Choices]:
            used = self.apply(choices)
            return objective(self.learner.roll_mean(), PENALTY)[0] + FIRMNESS * _slack(used["slack"]), used

        field = [scored({}), *(scored({}) for _ in range(STARTS - 1) if not run.over)]
        for kept, variations in ROUNDS:
            field = sorted(field, key=value)[:kept]
            for index in [*range(len(field))] * variations:
                if not run.over:
                    field[index] = min(scored(self._varied(field[index][1])), field[index], key=value)
        self.apply(min(field, key=value)[1])

    def _varied(self, choices: Choices) -> Choices:
        keys, stride, varied = list(choices), 10 ** self.random.uniform(-1.7, -0.3), dict(choices)
        for index in self.random.integers(len(keys), size=self.random.integers(1, 4)):
            varied[keys[index]] = _clipped(varied[keys[index]] + stride * self.random.normal())
        return varied


def _slack(choice: float) -> float:
    """The share of its width by which a funnel is lowered, so that it pushes more softly at the margin."""
    return max(1.6 * choice - 0.7, 0)


def _clipped(choice: float) -> float:
    return min(max(choice, 0.0), 1.0)
