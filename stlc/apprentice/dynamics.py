"""Learning in the spec's own dynamics: evolution strategies on a network, all inside the vector kernels.

This follows Salimans et al., "Evolution Strategies as a Scalable Alternative to Reinforcement Learning"
(2017), with antithetic sampling, Adam and weight decay. For Gaussian perturbations ε of the weights w,
and the mean return R of sixteen rollouts, each generation ascends along

    Σ (R(w + ε) − R(w − ε)) · ε
"""

from dataclasses import replace

import numpy as np

from stlc.apprentice.episodes import Episode, Judge, reads
from stlc.apprentice.performance import Scale
from stlc.apprentice.reward import Reward, exemplars, margins, untrained, values_of
from stlc.apprentice.scores import scores
from stlc.codegen.emit import LANES
from stlc.control.assembly import assemble
from stlc.control.monte_carlo import Simulator
from stlc.control.policy import Policy
from stlc.control.uncertainty import Ranges, start_offsets
from stlc.errors import Span, StlcError
from stlc.ir.calculus import gradient, jacobian
from stlc.ir.expr import TIME, ZERO, Expr, dot, evaluate, kinds, substitute, variables, walk
from stlc.ir.formula import TRUE, Always, And, Formula, conjuncts, normal_form
from stlc.ir.problem import Problem, Task, named
from stlc.ir.semantics import Number, integral
from stlc.ir.system import constants
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.plan import Law
from stlc.runtime.rollout import Block, Rollout, scoring
from stlc.solvers.networks.network import Adam, Network

HIDDEN = (16, 16)
GENERATIONS = 60  # in a cycle
PAIRS = 48  # of antithetic perturbations, in a generation
PERTURBATION = 0.05  # the standard deviation of each weight's
LEARNING_RATE = 0.02
WEIGHT_DECAY = 0.002
SHAPING = 0.2  # the weight of the mean reward, beside the bonus
STARTS = 2**14  # drawn once, to train from
TRIALS = 2000  # runs, to measure a success rate
MOST_VARIABLES = 100
MOST_STEPS = 5000
MOST_LIE_DERIVATIVES = 64  # among the policy's features


class Dynamics:
    """Starts are drawn from `ranges`, or else from the box around the demonstrations' starts."""

    def __init__(
        self, problem: Problem, ranges: Ranges | None, rng: np.random.Generator, cloning: bool
    ) -> None:
        if not (problem.steps and problem.dynamics and problem.inputs) or problem.signals:
            message = "the spec needs a `horizon`, `dynamics`, an `input` and no `signal` to be learned in"
            raise problem.error("not-solvable", message, Span(), "name a Gymnasium environment with `--env`")
        self.problem = problem
        self.ranges = ranges
        self.rng = rng
        self.steps = 0
        # The policy is held within its input limits, so a demonstration's excess teaches nothing.
        limits = tuple(limit for limit in problem.limits if "input" not in reads(limit.formula))
        columns = {leaf: at for at, leaf in enumerate(problem.x)}
        self.judge = Judge(replace(problem, limits=limits), columns, len(columns))
        self.margins = margins(problem, columns, len(columns))
        if problem.steps > MOST_STEPS or len(problem.x) + len(problem.u) > MOST_VARIABLES:
            message = f"an apprentice takes {MOST_STEPS} steps and {MOST_VARIABLES} states and inputs at most"
            raise problem.error("too-large", message, problem.horizon_span, "try a longer step")
        self.features = _features(problem, self.margins)
        self.viable = _viable(problem)
        instance = Instance(Model(replace(problem, tasks=(*problem.tasks, Task("", self.viable)))))
        self.system = instance.system
        self.simulator = Simulator(instance)
        self.adam = Adam()
        self.cloning = cloning

    def begin(self, demonstrations: list[Episode]) -> Reward:
        problem = self.problem
        if not self.ranges:
            firsts = np.array([episode.states[0] for episode in demonstrations])
            box = named(problem.states, np.array([firsts.min(0), firsts.max(0)]))
            self.ranges = {name: (low, high) for name, (low, high) in box.items()}
        self.starts = self._viable_starts(self.ranges)

        shown = [episode.states for episode in demonstrations]
        states = np.vstack([self.starts[:200] + problem.initial, *shown])
        features = values_of(self.features, states, {TIME: np.linspace(0, problem.times[-1], len(states))})
        self.network = Network.random(features, self._input_bounds(demonstrations), HIDDEN, self.rng)
        if self.cloning:
            self._clone(exemplars(demonstrations))
        reward = untrained(self.margins or problem.x, states, self.rng)
        self._compile(reward)
        return reward

    def _viable_starts(self, ranges: Ranges) -> np.ndarray:
        """Random starts that do not break the spec at once, as offsets from its own."""
        problem = self.problem
        low, high = start_offsets(problem, ranges)
        offsets = self.rng.uniform(low, high, (STARTS, len(problem.x)))
        viability = Number().lower(self.viable).at_most(1)
        is_viable = values_of([viability], offsets + problem.initial, problem.bindings)[:, 0] >= 0
        excluded = 1 - is_viable.mean()
        if excluded > 0.95:
            raise StlcError("nearly every start breaks the spec at once: give other starts with `--range`")
        if excluded:
            self.judge.notes.append(f"{excluded:.1%} of the starts break the spec at once, and are left out")
        if not (np.ptp(offsets, axis=0).any() or any(problem.noise)):
            self.judge.notes.append("with no `noise` and one start, every run is the same: see `--range`")
        return offsets[is_viable]

    def _clone(self, episodes: list[Episode]) -> None:
        """Behavioural cloning: fit the policy to the recorded inputs, as a first guess."""
        features = np.vstack([values_of(self.features, e.states, {TIME: e.times})[:-1] for e in episodes])
        inputs = np.vstack([episode.inputs[:-1] for episode in episodes])
        recorded = np.flatnonzero(np.isfinite(inputs).all(1))
        if len(recorded):
            rows = self.rng.choice(recorded, 4096)
            jittered = self.rng.normal(features[rows], 0.1 * self.network.spread)
            self.network = self.network.fit(jittered, inputs[rows], self.rng, steps=600)

    def train(self, reward: Reward, scale: Scale) -> None:
        assert isinstance(reward.model, Network)
        self.binding.scalars[: len(reward.model.weights)] = reward.model.weights
        weights = self.network.weights.copy()
        for _ in range(GENERATIONS):
            perturbations = self.rng.normal(0, PERTURBATION, (PAIRS, len(weights)))
            plus, minus = self._returns(self._antithetic_rollouts(weights, perturbations), scale)
            differences = (plus - minus).mean(-1)
            ascent = differences / (differences.std() or 1) @ perturbations
            weights += LEARNING_RATE * self.adam(ascent) - WEIGHT_DECAY * weights
        self.network = replace(self.network, weights=weights)

    def _antithetic_rollouts(self, weights: np.ndarray, perturbations: np.ndarray) -> np.ndarray:
        """The kernel's outputs, indexed [sign, pair, lane, output]. A pair shares its starts and noise."""
        results = np.empty((2, PAIRS, len(self.binding.outputs), LANES.width))
        first_samples = [row[0] for row in self.binding.outputs]
        for pair, (perturbation, (starts, key)) in enumerate(zip(perturbations, self._draw(PAIRS))):
            for sign, perturbed in enumerate((weights + perturbation, weights - perturbation)):
                self._roll(perturbed, starts, key)
                self.binding.run()
                results[sign, pair] = first_samples
        return np.moveaxis(results, 2, -1)

    def _returns(self, outputs: np.ndarray, scale: Scale) -> np.ndarray:
        """The bonus and the shaping reward, less a penalty that grows slowly with a limit's violation."""
        tasks = len(self.problem.tasks)
        limits, mean_reward = np.moveaxis(np.nan_to_num(outputs[..., tasks:], nan=-1, neginf=-1e30), -1, 0)
        returns = scale.bonus(outputs[..., :tasks]) + SHAPING * mean_reward
        broken = limits < 0
        if broken.any():
            relative_violations = limits[broken] / np.median(limits[broken])
            returns[broken] -= 0.5 + 0.2 * np.log1p(relative_violations)
        return returns

    def policy(self) -> Policy:
        """The weights are its table, so one kernel serves every cycle."""
        weights = self.network.weights
        inputs = self.network.expressions(self.features, variables("table", len(weights)))
        return assemble(self.simulator.instance, Law(inputs, weights[:, None]))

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
        problem = self.problem
        weights = variables("weight", len(self.network.weights))
        law = self.network.expressions(self.features, weights)
        substeps = self.simulator.instance.scales.substeps
        rollout = Rollout(self.system, law, scalars=weights, noisy=True, substepped=substeps > 1)
        self.block = Block(rollout, problem, np.empty((0, 0)), substeps=substeps)
        *tasks, _viability, limits, _finite, _cost = scores(self.simulator.instance.problem)
        weights = variables("weight", len(reward.model.weights))
        (unclipped,) = reward.model.expressions(reward.features, weights)
        mean_reward = integral(unclipped.at_least(-1).at_most(1)) / problem.times[-1]
        outputs = [*tasks, limits, mean_reward]
        self.binding = self.block.bind(scoring(self.system, outputs, dict.fromkeys(weights, 0.0)))

    def _input_bounds(self, demonstrations: list[Episode]) -> np.ndarray:
        """Each input's least and greatest value by its limits, or else by the demonstrations."""
        problem = self.problem
        known = constants(problem) | dict(zip(self.system.x, self.system.initial(problem))) | {TIME: 0.0}
        huge = 1e9 * np.eye(len(problem.u))  # one input at a time, for the limits to saturate
        bounds = np.empty((2, len(problem.u)))
        for bound, asked in zip(bounds, (-huge, huge)):
            saturated = evaluate(self.system.saturated, known | dict(zip(problem.u, asked)))
            bound[:] = np.diagonal([np.broadcast_to(row, len(asked)) for row in saturated])
        seen = np.nan_to_num(np.vstack([episode.inputs for episode in demonstrations]))
        size = np.abs(seen).max(0)
        return np.where(np.abs(bounds) < 1e8, bounds, np.outer([-1, 1], np.where(size > 0, size, 1)))


def _features(problem: Problem, margins: list[Expr]) -> list[Expr]:
    """Time, the states, the dynamics' sines and cosines, and each margin h with its Lie derivatives ∇h·g.

    g is a column of the dynamics' Jacobian by the inputs, so ∇h·g says how that input moves the margin.
    """
    rates = substitute(problem.dynamics, problem.bindings)
    trigonometric = [expr for expr in walk(rates) if expr.op in ("sin", "cos")]
    input_columns = list(zip(*jacobian(rates, problem.u)))
    lie_derivatives = [dot(gradient(margin, problem.x), g) for margin in margins for g in input_columns]
    at_zero_input = substitute(lie_derivatives[:MOST_LIE_DERIVATIVES], dict.fromkeys(problem.u, ZERO))
    found = [*problem.x, *trigonometric, *margins, *at_zero_input]
    return [TIME, *(expr for expr in dict.fromkeys(found) if kinds(expr) == {"state"})]


def _viable(problem: Problem) -> Formula:
    """What the tasks and limits demand of the first state."""
    parts = [part for task in problem.tasks for part in conjuncts(normal_form(task.formula))]
    parts = [part.body if isinstance(part, Always) and not part.window.start else part for part in parts]
    parts += [limit.formula for limit in problem.limits]
    parts = [part for whole in parts for part in conjuncts(whole)]
    return And((TRUE, *(part for part in parts if kinds(Number().lower(part)) <= {"state", "param"})))
