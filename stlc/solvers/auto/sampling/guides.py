"""The feedback laws that guide a search: linear-quadratic regulators on the plant's model at the start.

They reach through any relative degree, and they hold an unstable plant.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlc.ir.clauses import number_of
from stlc.ir.formula import comparisons
from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.runtime import lqr
from stlc.runtime.stepping import SIZE, STATES, Stepper

STIFFNESS = 4.0  # a guide saturates at a quarter of a state's size
SETTLED = 150  # steps of the Riccati recursion, after which its gains no longer change
SPREAD = 0.6  # of a knot, as a share of the range that it may usefully have


@dataclass(frozen=True, eq=False)
class Guide:
    """u = feedforward + gains · (x - start), with the feedforward's knots drawn around `centre`."""

    gains: np.ndarray  # [input, state]
    centre: np.ndarray
    spread: np.ndarray
    tracks: bool = False  # the states that the tasks speak of, so that its knots are waypoints


def tasked_states(model: Model) -> np.ndarray:
    """A mask of the states that some task reads."""
    requirements, clauses = model.requirements, np.zeros(model.clauses.count, bool)
    clauses[
        [number for each in requirements.invariants if each.kind == "task" for number in each.clauses]
    ] = True
    trees = [each.tree for each in requirements.trees if each.kind == "task"]
    clauses[[number_of(leaf) for leaf in comparisons(*trees)]] = True
    return model.clauses.columns_of(clauses)[: model.state_count]


class Guides:
    """In turn: track what the tasks speak of, track its rates, and use no feedback."""

    def __init__(self, instance: Instance, stepper: Stepper) -> None:
        self._instance, self._stepper = instance, stepper
        self._tasked = instance.model.derived(tasked_states)
        own = self._tasked[: len(instance.problem.initial)]
        self._names = ["waypoints"] * bool(own.any()) + ["rates"] * (not own.all()) + ["direct"]

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> Guide:
        """Each is derived when it is first asked for."""
        return getattr(self, self._names[index])

    @cached_property
    def direct(self) -> Guide:
        model, scales = self._instance.model, self._instance.scales
        inputs = model.input_columns
        centre = (scales.trim[inputs] + scales.middle[inputs]) / 2
        return Guide(np.zeros((len(centre), model.state_count)), centre, SPREAD * scales.sizes[inputs])

    @cached_property
    def rates(self) -> Guide:
        own = np.arange(len(self._tasked)) < len(self._instance.problem.initial)
        return self._tracking(own & ~self._tasked, others=1e-2, tracks=False)

    @cached_property
    def waypoints(self) -> Guide:
        return self._tracking(self._tasked, others=1.0, tracks=True) if self._tasked.any() else self.direct

    def _tracking(self, tracked: np.ndarray, others: float, tracks: bool) -> Guide:
        model, scales = self._instance.model, self._instance.scales
        states, inputs = slice(model.state_count), model.input_columns
        stiffness = np.ones(len(scales.sizes))
        stiffness[states] = np.where(tracked, STIFFNESS, others)
        stiffness[len(self._instance.problem.initial) : model.state_count] *= 1e-2
        stiffness[model.time_column :] = 0
        gains = self._regulator((stiffness / scales.sizes) ** 2)
        scaled = gains[:, tracked] * scales.sizes[states][tracked] / scales.sizes[inputs, None]
        spread = np.maximum(SPREAD * np.sqrt((scaled**2).sum(axis=1)), 0.5) * scales.sizes[inputs]
        aim = (scales.middle - scales.trim)[states] * tracked
        return Guide(gains, scales.trim[inputs] - gains @ aim, spread, tracks)

    def _regulator(self, weights: np.ndarray) -> np.ndarray:
        model, stepper = self._instance.model, self._stepper
        steps = min(self._instance.problem.steps, SETTLED)
        stepper = stepper._replace(first=np.arange(steps + 1))
        problem = lqr.Quadratic.zeros(stepper)
        problem.jacobians[:] = self._instance.scales.jacobian
        lqr.add_to_diagonal(stepper, problem, weights)
        # Levels and totals have no weight, so they take no part. Step 0 would choose the levels.
        blocks = np.arange(len(stepper.blocks))
        lqr.factorise(stepper, problem, (weights == 0) * 1.0, blocks, (0, steps), lqr.NO_DOUBTS)
        return lqr.state_gains(stepper, problem.gains[:1])[0, model.input_columns, : model.state_count]


def by_block(stepper: Stepper, gains: np.ndarray, first_input: int) -> np.ndarray:
    """Gains on the states, [input, state], as `stepping.Feedback` lays out one step's."""
    laid_out = np.zeros((len(stepper.continuous), stepper.members.shape[1]))
    for members, row in zip(stepper.members, stepper.blocks):
        inputs, states = members[row[STATES] : row[SIZE]], members[: row[STATES]]
        states = states[states < gains.shape[1]]
        laid_out[inputs, : len(states)] = gains[inputs - first_input][:, states]
    return laid_out
