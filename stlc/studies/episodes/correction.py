"""The mission's dynamics, corrected by the episodes so far.

    x' = f(x, u) + Σ cᵢ termᵢ(x, u, earlier u) + d(t)

The few terms are chosen from a library by stepwise regression, as in SINDy (Brunton, Proctor and Kutz, 2016):
gains, drag, currents, delays. They hold for any plan. What they leave unexplained and the episodes repeat is
d(t), as in iterative learning control (Arimoto, Kawamura and Miyazaki, 1984). It holds near the last plan.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stlc.ir.calculus import gradient, jacobian
from stlc.ir.corners import summands
from stlc.ir.expr import ONE, TIME, ZERO, Expr, dot, evaluate, kinds, substitute, var, variables, walk
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem, Signal, Variable
from stlc.ir.semantics import prev
from stlc.ir.system import constants, system_of
from stlc.planning.instance import Instance
from stlc.studies.episodes.playing import Episode

LONGEST_DELAY = 20  # steps
MOST_TERMS = 6  # for one state
NEGLIGIBLE = 1e-3  # of a state's typical rate: an error that no term is spent on
RIDGE = 1e-6
FADING = 0.7  # of an episode's weight, with each later one
NEWTON_STEPS = 4


class Corrector:
    """The corrected mission has further signals: d(t) for each state, then a switch for each delay."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._problem = instance, instance.problem
        problem = self._problem
        self._delays = min(LONGEST_DELAY, problem.steps // 4)
        added = variables("signal", len(problem.w) + len(problem.x) + self._delays)[len(problem.w) :]
        self._pushes, self._switches = added[: len(problem.x)], added[len(problem.x) :]
        # A delayed input acts only from its delay on. What acts before that is not the plan's.
        self._switched = (np.arange(problem.steps + 1) > np.arange(self._delays)[:, None]).astype(float)
        self._library = [self._candidates(index) for index in range(len(problem.x))]
        self._uncorrected = self._corrected([{} for _ in problem.x])
        self._errors: dict[int, np.ndarray] = {}  # of the uncorrected model, by episode

    def _candidates(self, index: int) -> list[Expr]:
        problem = self._problem
        rate, state = problem.dynamics[index], problem.x[index]
        requirements = self._instance.model.requirements
        agent = {member for group in requirements.agents if state in group for member in group}
        terms = [ONE, *summands(rate, lambda factor: kinds(factor) <= {"param"})]
        terms += gradient(rate, [var("param", slot) for slot in problem.ranges])
        for declared in problem.states:
            own = [each for each in problem.x[declared.slots] if each in agent]
            size = (dot(own, own) + 1e-12).apply("sqrt")
            terms += [term for each in own for term in (each, each * each.apply("abs"), each * size)]
        for leaf in (each for each in problem.u if each in agent):
            (without,) = substitute([rate], {leaf: ZERO})
            (slope,) = gradient(rate, [leaf])
            effect = leaf if slope is ZERO else rate - without if leaf in walk([slope]) else slope * leaf
            terms += [leaf, effect]
            earlier = leaf
            for switch in self._switches:
                earlier = prev(earlier)
                terms.append(substitute([effect], {leaf: earlier})[0] * switch - effect)
        return [term for term in dict.fromkeys(terms) if term is not ZERO]

    def _corrected(self, chosen: Sequence[dict[Expr, float]]) -> Problem:
        problem = self._problem
        values = [value for terms in chosen for value in terms.values()]
        leaves = iter(
            variables("param", len(problem.param_values) + len(values))[len(problem.param_values) :]
        )
        rates = zip(problem.dynamics, chosen, self._pushes)
        return replace(
            problem,
            dynamics=tuple(
                rate + dot([next(leaves) for _ in terms], terms) + push for rate, terms, push in rates
            ),
            params=(*problem.params, Variable("learned", (len(values),), len(problem.param_values))),
            param_values=(*problem.param_values, *values),
            signals=(
                *problem.signals,
                Signal("unexplained", (len(self._pushes) + self._delays,), len(problem.w)),
            ),
            ranges={},
        )

    def fit(self, episodes: Sequence[Episode]) -> tuple[Problem, Forecast]:
        problem = self._problem
        for number, episode in enumerate(episodes):
            if number not in self._errors:
                self._errors[number] = self._unexplained(self._uncorrected, episode)
        errors = np.array([self._errors[number] for number in range(len(episodes))])
        chosen = [self._terms(index, episodes, errors[:, index]) for index in range(len(problem.x))]
        corrected = self._corrected(chosen)
        left = np.nan_to_num(
            [self._unexplained(corrected, each) for each in episodes[-2:]], posinf=0, neginf=0
        )
        pushes = np.array([_repeatable(left[:, index]) for index in range(len(problem.x))])
        starts = np.array([each.states[0] for each in episodes if np.isfinite(each.states[0]).all()])
        if len(starts):
            corrected = replace(corrected, initial=tuple(np.median(starts, axis=0).tolist()))
        return corrected, self._forecast(np.hstack([pushes, pushes[:, -1:]]))

    def _forecast(self, pushes: np.ndarray) -> Forecast:
        own = Forecast(self._problem.times, np.vstack([pushes, self._switched]))
        if (given := self._instance.forecast) is None:
            return own
        times = np.union1d(own.times, given.times)
        return Forecast(times, np.vstack([given.at(times), own.at(times)]))

    def _leaves(self, problem: Problem, episode: Episode) -> dict[Expr, np.ndarray | float]:
        """At the start of each step, with the memories of a problem."""
        system, count = system_of(problem), len(problem.x)
        memories, pushes = (np.zeros((rows, problem.steps + 1)) for rows in (len(system.memories), count))
        rows = [episode.states.T, memories, episode.inputs.T, problem.times, self._instance.signals]
        trace = np.vstack([*rows, pushes, self._switched])
        system.remember(trace, problem)
        return {**constants(problem), **dict(zip(system.leaves, trace[:, :-1]))}

    def _unexplained(self, problem: Problem, episode: Episode) -> np.ndarray:
        """The d(t) with which a model makes each of an episode's steps: [state, step]."""
        system, leaves, count = system_of(problem), self._leaves(problem, episode), len(problem.x)
        substeps = self._instance.scales.fixed_substeps + 1 if problem.integrator == "rk4" else 1
        following = system.advance(substeps)[:count]
        slopes = _rows(
            [entry for row in jacobian(following, self._pushes) for entry in row], leaves, problem.steps
        )
        inverses = np.linalg.pinv(np.nan_to_num(slopes, posinf=0, neginf=0).T.reshape(-1, count, count))
        pushes = np.zeros((count, problem.steps))
        for _ in range(NEWTON_STEPS):
            reached = _rows(following, leaves | dict(zip(self._pushes, pushes)), problem.steps)
            pushes = pushes + np.einsum("kij,jk->ik", inverses, episode.states[1:].T - reached)
        return pushes

    def _terms(self, index: int, episodes: Sequence[Episode], errors: np.ndarray) -> dict[Expr, float]:
        """For one state, with their coefficients."""
        problem, library = self._problem, self._library[index]
        everything = replace(self._uncorrected, dynamics=tuple(library))
        width = max(
            problem.steps // 40, 1
        )  # sums over a few steps keep the relation, and lose a sensor's noise
        tables, floors = [], []
        for age, (episode, error) in enumerate(zip(episodes[::-1], errors[::-1])):
            leaves = self._leaves(everything, episode)
            if problem.integrator == "rk4":  # a rate is that of the step's middle
                leaves |= dict(zip(problem.x, (episode.states[1:] + episode.states[:-1]).T / 2))
                leaves[TIME] = problem.times[:-1] + problem.dt / 2
            table = np.vstack([_rows(system_of(everything).causal(library), leaves, problem.steps), error])
            table = np.add.reduceat(table, np.arange(0, problem.steps, width), axis=1) / width
            table = table[:, np.isfinite(table[-1])]
            moves = np.diff(episode.states[:, index]) / (
                1 if problem.integrator == "discrete" else problem.dt
            )
            floor = NEGLIGIBLE * _size(moves[np.isfinite(moves)]) + 1e-300
            weight = FADING ** (age / 2) / (_size(table[-1]) + floor)  # so that a wild episode does not rule
            tables.append(table * weight)
            floors.append(table.shape[1] * (floor * weight) ** 2)
        table = np.hstack(tables)
        rows = np.where(np.isfinite(table[:-1]).all(axis=1, keepdims=True), table[:-1], 0)
        return {library[place]: value for place, value in _stepwise(rows, table[-1], sum(floors)).items()}


def _rows(exprs: Sequence[Expr], leaves: dict, length: int) -> np.ndarray:
    return np.array([np.broadcast_to(row, length) for row in evaluate(exprs, leaves)])


def _size(values: np.ndarray) -> float:
    return math.sqrt(np.mean(values**2)) if values.size else 0.0


def _stepwise(rows: np.ndarray, target: np.ndarray, floor: float) -> dict[int, float]:
    """The few rows that explain a target, with their coefficients. An error under `floor` counts as none.

    Rows are added, dropped and swapped while that lowers a stern form of Schwarz's criterion.
    """
    lengths = np.linalg.norm(rows, axis=1) + 1e-300
    units = rows / lengths[:, None]
    gram, moments = units @ units.T + RIDGE * np.eye(len(rows)), units @ target
    price = max(3 * math.log(len(target) + 2) / (len(target) + 1), 0.15)

    def coefficients(chosen: list[int]) -> np.ndarray:
        return np.linalg.solve(gram[np.ix_(chosen, chosen)], moments[chosen])

    def criterion(chosen: list[int]) -> float:
        left = target @ target - coefficients(chosen) @ moments[chosen]
        return math.log(max(left, 0) + floor + 1e-300) + price * len(chosen)

    chosen: list[int] = []
    while True:
        fewer = [[place for place in chosen if place != dropped] for dropped in chosen]
        bases = [*fewer, chosen] if len(chosen) < MOST_TERMS else fewer
        more = [sorted([*base, place]) for base in bases for place in range(len(rows)) if place not in chosen]
        best = min([chosen, *fewer, *more], key=criterion)
        if best is chosen:
            return dict(zip(chosen, (coefficients(chosen) / lengths[chosen]).tolist()))
        chosen = best


def _repeatable(errors: np.ndarray) -> np.ndarray:
    """Of one state's errors in the last episode or two, what the next may be expected to have too.

    The slow part is kept. The quick part is kept as far as the two episodes agree on it, which noise does
    not.
    """
    reach = max(errors.shape[1] // 25, 1)
    kernel = np.hanning(2 * reach + 3)[1:-1]
    slow = np.array(
        [np.convolve(np.pad(row, reach, "symmetric"), kernel / kernel.sum(), "valid") for row in errors]
    )
    quick = errors - slow
    if len(errors) < 2:
        return slow[-1]

    def kept(part: np.ndarray, least: float) -> float:
        return float(np.clip(part[0] @ part[1] / (part[1] @ part[1] + 1e-300), least, 1))

    return kept(slow, 0.5) * slow[-1] + kept(quick, 0) * quick[-1]
