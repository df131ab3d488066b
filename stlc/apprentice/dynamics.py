"""Learning in the spec's own dynamics: evolution strategies on a network, all inside the vector kernels."""

from dataclasses import replace

import numpy as np

from stlc.apprentice.episodes import Episode, Judge, reads
from stlc.apprentice.performance import Scale
from stlc.apprentice.reward import Reward, exemplars, margins, untrained, values_of
from stlc.codegen.emit import LANES
from stlc.control.monte_carlo import Ranges, Simulator, start_offsets
from stlc.control.policy import Policy
from stlc.control.scores import scores
from stlc.errors import Span, StlcError
from stlc.ir.calculus import gradient, jacobian
from stlc.ir.expr import TIME, ZERO, Expr, dot, evaluate, kinds, substitute, variables, walk
from stlc.ir.formula import TRUE, Always, And, Formula, conjuncts, normal_form
from stlc.ir.problem import Problem, Task, named
from stlc.ir.semantics import Number, integral
from stlc.ir.system import constants, discretise
from stlc.planning.plan import Law
from stlc.runtime.rollout import Block, Rollout, scoring
from stlc.solvers.networks.network import Adam, Network

HIDDEN = (16, 16)
GENERATIONS, PAIRS = 60, 48  # in a cycle; and the opposite nudges of the weights in a generation
NUDGE, RATE, DECAY = 0.05, 0.02, 0.002
SHAPING = 0.2  # the weight of the mean reward, beside the bonus
TRIALS = 2000
MOST_VARIABLES, MOST_STEPS = 100, 5000


class Dynamics:
    """Starts are drawn from `ranges`, or else from the box around the demonstrations' starts."""

    def __init__(
        self, problem: Problem, ranges: Ranges | None, rng: np.random.Generator, cloning: bool
    ) -> None:
        if not (problem.steps and problem.dynamics and problem.inputs) or problem.signals:
            message = "the spec needs a `horizon`, `dynamics`, an `input` and no `signal` to be learned in"
            raise problem.error("not-solvable", message, Span(), "name a Gymnasium environment with `--env`")
        self.problem, self.ranges, self.rng, self.steps = problem, ranges, rng, 0
        # The policy is held within its input limits, so a demonstration's excess teaches nothing.
        limits = tuple(limit for limit in problem.limits if "input" not in reads(limit.formula))
        columns = {leaf: at for at, leaf in enumerate(problem.x)}
        self.judge = Judge(replace(problem, limits=limits), columns, len(columns))
        self.system, self.margins = discretise(problem), margins(problem, columns, len(columns))
        if problem.steps > MOST_STEPS or len(problem.x) + len(problem.u) > MOST_VARIABLES:
            message = f"an apprentice takes {MOST_STEPS} steps and {MOST_VARIABLES} states and inputs at most"
            raise problem.error("too-large", message, problem.horizon_span, "try a longer step")
        self.features = _features(problem, self.margins)
        self.viable = _viable(problem)
        self.simulator = Simulator(replace(problem, tasks=(*problem.tasks, Task("", self.viable))))
        self.adam, self.cloning = Adam(), cloning

    def begin(self, demonstrations: list[Episode]) -> Reward:
        problem, rng = self.problem, self.rng
        if not self.ranges:
            firsts = np.array([episode.states[0] for episode in demonstrations])
            box = named(problem.states, np.array([firsts.min(0), firsts.max(0)]))
            self.ranges = {name: (low, high) for name, (low, high) in box.items()}
        low, high = start_offsets(problem, self.ranges)
        offsets = rng.uniform(low, high, (1 << 14, len(problem.x)))
        fit = values_of([Number().lower(self.viable).at_most(1)], offsets + problem.initial, problem.bindings)
        self.starts = offsets[fit[:, 0] >= 0]
        if len(self.starts) < len(offsets) / 20:
            raise StlcError("nearly every start breaks the spec at once: give other starts with `--range`")
        if excluded := 1 - len(self.starts) / len(offsets):
            self.judge.notes.append(f"{excluded:.1%} of the starts break the spec at once, and are left out")
        if not (np.ptp(offsets, axis=0).any() or any(problem.noise)):
            self.judge.notes.append("with no `noise` and one start, every run is the same: see `--range`")

        states = np.vstack([self.starts[:200] + problem.initial, *(e.states for e in demonstrations)])
        features = values_of(self.features, states, {TIME: np.linspace(0, problem.times[-1], len(states))})
        self.network = Network.random(features, self._input_ends(demonstrations), HIDDEN, rng)
        if self.cloning:
            self._clone(exemplars(demonstrations))
        reward = untrained(self.margins or problem.x, states, rng)
        self._compile(reward)
        return reward

    def _clone(self, episodes: list[Episode]) -> None:
        """Fit the policy to the recorded inputs, as a first guess."""
        features = np.vstack([values_of(self.features, e.states, {TIME: e.times})[:-1] for e in episodes])
        inputs = np.vstack([episode.inputs[:-1] for episode in episodes])
        if len(rows := np.flatnonzero(np.isfinite(inputs).all(1))):
            rows = self.rng.choice(rows, 4096)
            blurred = self.rng.normal(features[rows], 0.1 * self.network.spread)
            self.network = self.network.fit(blurred, inputs[rows], self.rng, steps=600)

    def train(self, reward: Reward, scale: Scale) -> None:
        assert isinstance(reward.model, Network)
        self.binding.scalars[: len(reward.model.weights)] = reward.model.weights
        weights, tasks = self.network.weights.copy(), len(self.problem.tasks)
        results = np.empty((2, PAIRS, len(self.binding.outputs), LANES.width))
        firsts = [row[0] for row in self.binding.outputs]
        for _ in range(GENERATIONS):
            nudges = self.rng.normal(0, NUDGE, (PAIRS, len(weights)))
            for pair, (nudge, (starts, key)) in enumerate(zip(nudges, self._draw(PAIRS))):
                for side, nudged in enumerate((weights + nudge, weights - nudge)):  # on the same starts
                    self._roll(nudged, starts, key)
                    self.binding.run()
                    results[side, pair] = firsts
            values = np.moveaxis(results, 2, -1)
            excess, collected = np.nan_to_num(values[..., tasks:], nan=-1, neginf=-1e30).transpose(3, 0, 1, 2)
            returns = scale.bonus(values[..., :tasks]) + SHAPING * collected
            if (broken := excess < 0).any():
                returns -= broken * (0.5 + 0.2 * np.log1p(np.abs(excess / np.median(excess[broken]))))
            gains = (returns[0] - returns[1]).mean(-1)
            weights += RATE * self.adam(gains / (gains.std() or 1) @ nudges) - DECAY * weights
        self.network = replace(self.network, weights=weights)

    def policy(self) -> Policy:
        """The weights are its table, so one kernel serves every cycle."""
        weights = self.network.weights
        samples = self.problem.steps if self.system.memories else 1  # a policy counts samples by its table
        inputs = self.network.expressions(self.features, variables("table", len(weights)))
        return Policy.of(self.problem, Law(inputs, np.transpose([weights] * samples)))

    def episodes(self, count: int) -> list[Episode]:
        self._roll(self.network.weights, *self._draw(1)[0])
        states = self.block.states[: len(self.problem.x)].T + np.array(self.problem.initial)
        lanes = zip(states[:count], self.block.inputs.T.astype(float))
        return [self.judge("rollout", self.problem.times, *lane) for lane in lanes]

    def trials(self, policy: Policy, quick: bool = False) -> np.ndarray:
        runs = self.simulator.run(policy, TRIALS, seed=int(self.rng.integers(2**52)), ranges=self.ranges)
        self.steps += TRIALS * self.problem.steps
        return runs.succeeded[runs.tasks[""] >= 0]

    def _draw(self, blocks: int) -> list[tuple[np.ndarray, int]]:
        """Starts, and the key of the plant's noise, for each block."""
        starts = self.starts[self.rng.integers(len(self.starts), size=(blocks, LANES.width))]
        return list(zip(starts.transpose(0, 2, 1), self.rng.integers(2**52, size=blocks).tolist()))

    def _roll(self, weights: np.ndarray, starts: np.ndarray, key: int) -> None:
        self.block.scalars[1 : 1 + len(weights)] = weights
        self.block.states[: len(starts), 0] = starts
        self.block.run(key)
        self.steps += LANES.width * self.problem.steps

    def _compile(self, reward: Reward) -> None:
        """One kernel rolls the policy out. Others give each task's robustness, the limits' and the reward."""
        assert isinstance(reward.model, Network)
        problem, weights = self.problem, variables("weight", len(self.network.weights))
        law = self.network.expressions(self.features, weights)
        self.block = Block(Rollout(self.system, law, scalars=weights, noisy=True), np.empty((0, 0)))
        *tasks, _viability, limits, _finite, _cost = scores(self.simulator.problem)
        weights = variables("weight", len(reward.model.weights))
        (paid,) = reward.model.expressions(reward.features, weights)
        outputs = [*tasks, limits, integral(paid.at_least(-1).at_most(1)) / problem.times[-1]]
        self.binding = self.block.bind(scoring(problem, outputs, dict.fromkeys(weights, 0.0)))

    def _input_ends(self, demonstrations: list[Episode]) -> np.ndarray:
        """Each input's least and greatest value by its limits, or else by the demonstrations."""
        problem, far = self.problem, 1e9 * np.eye(len(self.problem.u))
        known = constants(problem) | dict(zip(self.system.x, self.system.initial)) | {TIME: 0.0}
        limited = [evaluate(self.system.saturated, known | dict(zip(problem.u, way))) for way in (-far, far)]
        ends = np.array([np.diagonal([row + 0 * far[0] for row in rows]) for rows in limited])
        seen = np.nan_to_num(np.vstack([episode.inputs for episode in demonstrations]))
        size = np.abs(seen).max(0)
        return np.where(np.abs(ends) < 1e8, ends, np.outer([-1, 1], np.where(size > 0, size, 1)))


def _features(problem: Problem, margins: list[Expr]) -> list[Expr]:
    """Time, the states, the dynamics' sines and cosines, each margin, and how each input moves it."""
    rates = substitute(problem.dynamics, problem.bindings)
    waves = [expr for expr in walk(rates) if expr.op in ("sin", "cos")]
    effects = list(zip(*jacobian(rates, problem.u)))
    levers = [dot(gradient(margin, problem.x), effect) for margin in margins for effect in effects][:64]
    found = [*problem.x, *waves, *margins, *substitute(levers, dict.fromkeys(problem.u, ZERO))]
    return [TIME, *(expr for expr in dict.fromkeys(found) if kinds(expr) == {"state"})]


def _viable(problem: Problem) -> Formula:
    """What the tasks and limits demand of the first state."""
    parts = [part for task in problem.tasks for part in conjuncts(normal_form(task.formula))]
    parts = [part.body if isinstance(part, Always) and not part.window.start else part for part in parts]
    parts += [limit.formula for limit in problem.limits]
    parts = [part for whole in parts for part in conjuncts(whole)]
    return And((TRUE, *(part for part in parts if kinds(Number().lower(part)) <= {"state", "param"})))
