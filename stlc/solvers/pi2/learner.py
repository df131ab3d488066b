"""A guided policy, and the steps that improve it: algorithms 1 and 2 of Varnai (2019)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stlc.codegen.emit import LANES, SERIES
from stlc.codegen.native import addresses, empty
from stlc.ir.expr import TIME, Expr, variables
from stlc.planning.plan import Law
from stlc.planning.run import Run
from stlc.runtime.program import Binding
from stlc.runtime.rollout import Block, Rollout
from stlc.solvers.pi2 import guidance
from stlc.solvers.pi2.funnels import Funnels
from stlc.solvers.pi2.population import Population
from stlc.solvers.pi2.rollouts import GuidedRollouts


@dataclass(frozen=True)
class Exploration:
    """Covariances are multiples of the identity, in units of each input's size."""

    samples: int
    covariance: float
    min_covariance: float


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A learner's policy at one moment."""

    rows: np.ndarray  # of its table
    scalars: dict[Expr, float]
    funnels: Funnels
    lead: float


class Learner:
    """Holds the policy: `feedforward`, `funnels` and `scalars`. A `with` block ends its threads."""

    funnels: Funnels

    def __init__(self, run: Run, rollouts: GuidedRollouts, exploration: Exploration) -> None:
        self.run, self.rollouts, self.exploration = run, rollouts, exploration
        instance, problem = run.instance, run.problem
        inputs, length = len(problem.u), problem.steps + 1
        self._table = empty(SERIES, len(rollouts.shared), length)
        ends = np.cumsum(
            [inputs, len(rollouts.bounds), len(rollouts.obstacles), len(rollouts.centres), inputs]
        )
        self.feedforward, self._bounds, self._obstacles, self._centres, self._lead, _ = np.split(
            self._table[:, :length], ends
        )
        self._factor = self._table[ends[-1] :]
        self._signals = empty(SERIES, len(problem.w), length)
        self._signals[:, :length] = instance.signals
        self.scalars = dict.fromkeys(rollouts.scalars, 1.0)
        self.constants = dict(zip(instance.model.given, instance.scalars.tolist()))
        self.margins = rollouts.formulas.margins(self.constants)[: len(rollouts.predicates)]
        self._crowds = {crowd: crowd.values(problem.bindings) for crowd in rollouts.crowds}

        # The mean takes the last lane. It meets no noise, so under noise it needs a block of its own.
        lanes = exploration.samples + (LANES.width if any(problem.noise) else 1)
        blocks = math.ceil(lanes / LANES.width)
        threads = 1 if instance.plant else min(run.options.threads, blocks)
        self._workspaces = [
            self._workspace(rollouts.rollout, with_mean=index == threads) for index in range(threads + 1)
        ]
        self.block, self._mean = self._workspaces[0][0], self._workspaces[-1][0]
        floor = exploration.min_covariance
        self.population = Population(self._workspaces, blocks, self._factor, floor, instance.start)
        self._keys = np.random.default_rng(run.options.seed)
        self._track_lead = 0.0
        self.set({})
        self.restart(exploration.covariance)
        self.watch_nearest()

    def __enter__(self) -> Learner:
        return self

    def __exit__(self, *_: object) -> None:
        self.population.close()

    def _workspace(self, rollout: Rollout, with_mean: bool) -> tuple[Block, Binding]:
        instance, rollouts = self.run.instance, self.rollouts
        substeps = instance.scales.fixed_substeps
        block = Block(rollout, instance.problem, self._signals, self._table, substeps)
        block.reads[:] = 1
        if with_mean:
            block.reads[..., -1] = 0
            block.scalars[[leaf.kind == "noise" for leaf in rollout.scalars]] = 0
        block.resume(instance.known, instance.start)
        if instance.plant:
            instance.plant.drive(block)
        binding = block.bind(rollouts.scoring, self._bounds)
        binding.scalars[: len(self.constants)] = list(self.constants.values())
        return block, binding

    def set(self, scalars: Mapping[Expr, float]) -> None:
        """Change some of the law's scalars."""
        self.scalars |= scalars
        self.sizes = np.array([[self.scalars[size]] for size in variables("size", len(self.feedforward))])
        for block, _ in self._workspaces:
            block.scalars[1 : 1 + len(self.scalars)] = list(self.scalars.values())  # after the random key

    def leaves_at(self, states: np.ndarray, samples: Any) -> dict[Expr, Any]:
        """All that a predicate reads, for `evaluate`. `states` has a row for each, at those samples."""
        problem = self.run.problem
        rows = [*states, problem.times[samples], *self._signals[:, samples], *self._obstacles[:, samples]]
        rows += [*self._centres[:, samples]]
        leaves = [*problem.x, TIME, *problem.w, *self.rollouts.obstacles, *self.rollouts.centres]
        return self.constants | self.scalars | dict(zip(leaves, rows))

    def watch_nearest(self, states: np.ndarray | None = None) -> None:
        """Guide round the obstacles nearest to some states, or to the mean's last rollout."""
        if not self._crowds:
            return
        states = self.mean_states if states is None else states
        samples = self._obstacles.shape[1]
        leaves, heights = self.leaves_at(states, slice(samples)), self.rollouts.crowds
        rows = [
            crowd.nearest(heights[crowd], values, leaves, samples) for crowd, values in self._crowds.items()
        ]
        self._obstacles[:] = np.vstack(rows)

    def track_by(self, states: np.ndarray, lead: float, rate: float = 1.0) -> None:
        """Move the tubes' centres towards where some states are later, by a `lead` for each look."""
        self._track_lead, times, row = lead, self.run.problem.times, 0
        for tube in self.rollouts.tubes:
            later = times + lead * max(tube.predicate.looks, 1)
            for column in tube.columns:
                # What has inertia goes on past the horizon as it ends.
                speed = (states[column, -1] - states[column, -2]) / times[1] * bool(tube.predicate.looks)
                beyond = speed * np.maximum(later - times[-1], 0)
                gap = np.interp(later, times, states[column]) + beyond - self._centres[row]
                self._centres[row] += rate * np.where(np.isfinite(gap), gap, 0)
                row += 1

    def start_from(self, state: np.ndarray, random: np.random.Generator) -> None:
        """Roll out from another initial state, with draws from another source."""
        self._keys = random
        for block, _ in self._workspaces:
            block.states[: len(state), 0] = (state - self.run.problem.initial)[:, None]

    def guide_by(self, funnels: Funnels) -> None:
        self.funnels, network = funnels, self.rollouts.network
        if network:
            lower = funnels.lower[self.rollouts.watched]
            self._bounds[:] = guidance.coming(lower, network.ahead, self.run.problem.dt)
        else:
            count = len(funnels.upper)
            self._bounds[:count] = funnels.upper
            self._bounds[count:] = 1 / (funnels.upper - funnels.lower)

    def restart(self, covariance: float, floor: float | None = None) -> None:
        """Forget the momentum, and explore anew."""
        self.population.set_floor(self.exploration.min_covariance if floor is None else floor)
        self._lead[:] = 0
        self._nesterov_alpha = 1.0
        diagonal = [i * (i + 3) // 2 for i in range(len(self.feedforward))]
        self._factor[:] = 0
        self._factor[diagonal] = math.sqrt(covariance)

    def roll_mean(self) -> np.ndarray:
        self.run.results.rollouts += 1
        return self.population.roll_mean()

    def roll(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores of new samples, and of the mean."""
        self.run.results.rollouts += self.exploration.samples + 1
        scores = self.population.roll(self._new_key())
        return scores[:, : self.exploration.samples], scores[:, -1:]

    def roll_with(self, offsets: np.ndarray) -> np.ndarray:
        """The scores of rollouts whose feedforwards differ by `offsets`: [block, input, sample, lane]."""
        (block, scoring), start = self._offset_workspace, self.run.instance.start
        block.scalars[1 : 1 + len(self.scalars)] = list(self.scalars.values())
        scores, key = [], self._new_key()
        for index, own in enumerate(offsets):
            block.reads[:] = own
            block.run(key + index, start)
            scores.append(np.array([row[0] for row in scoring.run()], float))
        self.run.results.rollouts += len(offsets) * LANES.width
        return np.hstack(scores)

    @cached_property
    def _offset_workspace(self) -> tuple[Block, Binding]:
        return self._workspace(self.rollouts.offset, with_mean=False)

    def sample_states(self) -> np.ndarray:
        """The states of sixteen samples: [state, sample, lane]."""
        self.block.run(self._new_key(), self.run.instance.start)
        self.run.results.rollouts += LANES.width
        initial = self.run.problem.initial
        return self.block.states[: len(initial)] + np.array(initial)[:, None, None]

    def _new_key(self) -> int:
        return int(self._keys.integers(1 << 52))

    @property
    def mean_states(self) -> np.ndarray:
        """Of the mean's last rollout: [state, sample]."""
        initial = self.run.problem.initial
        return self._mean.states[: len(initial), :, -1] + np.array(initial)[:, None]

    @property
    def mean_inputs(self) -> np.ndarray:
        return self._mean.inputs[:, :, -1].astype(float)

    def checkpoint(self) -> Checkpoint:
        rows = self._table[: len(self.rollouts.rows)].copy()
        return Checkpoint(rows, self.scalars.copy(), self.funnels, self._track_lead)

    def restore(self, checkpoint: Checkpoint) -> None:
        self._table[: len(checkpoint.rows)] = checkpoint.rows
        self.funnels, self._track_lead = checkpoint.funnels, checkpoint.lead
        self.set(checkpoint.scalars)

    def law(self, checkpoint: Checkpoint) -> Law:
        steps, scalars = self.run.problem.steps, np.array(list(checkpoint.scalars.values()))[:, None]
        return Law(self.rollouts.law, np.vstack([checkpoint.rows[:, :steps], scalars.repeat(steps, axis=1)]))

    def update(self, weights: np.ndarray, nesterov: bool) -> None:
        """Algorithm 1, lines 10 to 13. The look-ahead is a lead on the mean, so adaptation moves both."""
        self.population.update(weights)
        step = self._lead + self.sizes * self.population.shift.cumsum(axis=1)
        self.feedforward += step
        if nesterov:
            before = self._nesterov_alpha
            self._nesterov_alpha = (1 + math.sqrt(4 * before**2 + 1)) / 2
            np.multiply(step, (before - 1) / self._nesterov_alpha, out=self._lead)

    def along(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the policy asks for at these states, and the predicates' heights."""
        problem, rollouts, length = self.run.problem, self.rollouts, states.shape[1]
        reads = empty(SERIES, len(states) + 1, length)
        writes = empty(SERIES, len(problem.u) + len(rollouts.predicates), length)
        reads[:-1, :length], reads[-1, :length] = states, problem.times
        table = addresses(reads, self._signals, self._table[: len(rollouts.rows)], writes)
        rollouts.along_a_trace(table, np.array([*self.scalars.values(), *self.constants.values()]), 0, length)
        return writes[: len(problem.u), :length], writes[len(problem.u) :, :length]

    def match(self, states: np.ndarray, inputs: np.ndarray) -> None:
        """Set the feedforward so that the policy gives these inputs at these states."""
        for _ in range(2):  # a steering input's guidance depends on the others' feedforward
            gap = inputs - self.along(states)[0]
            self.feedforward += np.where(np.isfinite(gap), gap, 0)

    def adapt(self, rate: float) -> None:
        """Algorithm 2: move the funnels towards the mean's robustness, and leave its inputs as they are."""
        self.roll_mean()
        states = self.mean_states
        inputs, heights = self.along(states)
        self.guide_by(self.funnels.adapted(heights, rate))
        self.track_by(states, self._track_lead, rate)
        self.match(states, inputs)
