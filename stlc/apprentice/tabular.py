"""An agent for discrete observations and actions: value iteration on a model of counted transitions.

It explores as R-max does (Brafman and Tennenholtz, 2002): an untried action has the highest possible value.
For the others, with P and r estimated from the counts,

    Q(s, a) = Σ P(s' | s, a) · (r(s, a, s') + γ · max Q(s', ·))
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from stlc.apprentice.reward import Reward
from stlc.apprentice.wrappers import BONUS, DISCOUNT, Judged
from stlc.errors import StlcError
from stlc.ir.expr import Expr, total, variables

EPISODES = 40  # in a cycle
MOST_CELLS = 5000
HIGHEST_VALUE = 1 / (1 - DISCOUNT) + BONUS
EXPLORING_SWEEPS = 20  # of value iteration; each plan starts from the last
FINAL_SWEEPS = 200


class Transition(NamedTuple):
    """Cells and actions count from 0, wherever their spaces start."""

    cell: int
    action: int
    next_cell: int
    terminated: bool


class Tabular:
    def __init__(self, env: Judged) -> None:
        observed: Any = env.env.observation_space
        actions: Any = env.action_space
        if observed.n > MOST_CELLS:
            raise StlcError(f"a table holds at most {MOST_CELLS:,} observations, not {observed.n:,}")
        self.env = env
        self.first_cell = int(observed.start)
        self.first_action = int(actions.start)
        self.counts: Counter[Transition] = Counter()
        self.bonuses: dict[Transition, float] = defaultdict(float)  # summed
        self.q_values: np.ndarray = np.zeros((int(observed.n), int(actions.n)))

    def train(self, reward: Reward) -> None:
        rewards = reward(self.first_cell + np.arange(len(self.q_values))[:, None])
        for _ in range(EPISODES):
            self._explore(rewards)
        self._value_iteration(rewards, optimistic=False)

    def law(self, observation: list[Expr]) -> tuple[list[Expr], np.ndarray]:
        """The table holds each observation's action."""
        actions = enumerate(variables("table", len(self.q_values)), self.first_cell)
        chosen = total((observation[0] - cell).apply("abs").below(0.5, action, 0) for cell, action in actions)
        return [chosen], self.first_action + self.q_values.argmax(1)[:, None].astype(float)

    def _explore(self, rewards: np.ndarray) -> None:
        """Play one greedy episode, and plan again whenever a transition is new."""
        self._value_iteration(rewards, optimistic=True)
        state, _ = self.env.reset()
        while True:
            cell = int(state[0]) - self.first_cell
            tie_breaks = 1e-9 * self.env.rng.random(self.q_values.shape[1])
            action = int(np.argmax(self.q_values[cell] + tie_breaks))
            state, bonus, terminated, truncated, _ = self.env.step(self.first_action + action)
            transition = Transition(cell, action, int(state[0]) - self.first_cell, terminated)
            self.counts[transition] += 1
            self.bonuses[transition] += bonus
            if self.counts[transition] == 1:
                self._value_iteration(rewards, optimistic=True)
            if terminated or truncated:
                return

    def _value_iteration(self, rewards: np.ndarray, optimistic: bool) -> None:
        """An untried action is the best if `optimistic`, and otherwise the worst."""
        if not self.counts:
            return
        cells, actions, next_cells, terminated = np.array(list(self.counts)).T
        counts = np.array(list(self.counts.values()), float)
        mean_bonuses = np.array(list(self.bonuses.values())) / counts
        pairs = np.ravel_multi_index((cells, actions), self.q_values.shape)

        def summed_by_pair(values: np.ndarray) -> np.ndarray:
            return np.bincount(pairs, values, self.q_values.size).reshape(self.q_values.shape)

        tries = summed_by_pair(counts)
        probabilities = counts / tries[cells, actions]
        # A terminal state pays its reward for ever.
        earned = rewards[next_cells] / np.where(terminated, 1 - DISCOUNT, 1.0) + mean_bonuses
        expected_rewards = summed_by_pair(probabilities * earned)
        expected_rewards[tries == 0] = HIGHEST_VALUE if optimistic else -HIGHEST_VALUE
        continuing = np.where(terminated, 0.0, DISCOUNT * probabilities)
        for _ in range(EXPLORING_SWEEPS if optimistic else FINAL_SWEEPS):
            self.q_values = expected_rewards + summed_by_pair(continuing * self.q_values.max(1)[next_cells])
