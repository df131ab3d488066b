"""An agent for discrete observations and actions: it counts transitions, and plans on the counts."""

from typing import Any

import numpy as np

from stlc.apprentice.environment import BONUS, DISCOUNT, Environment
from stlc.apprentice.reward import Reward
from stlc.errors import StlcError
from stlc.ir.expr import Expr, total, variables

EPISODES = 40  # in a cycle
MOST_CELLS = 5000
BEST = 1 / (1 - DISCOUNT) + BONUS  # what an untried action is hoped to be worth


class Tabular:
    def __init__(self, env: Environment) -> None:
        observed: Any = env.env.observation_space
        actions: Any = env.action_space
        first, cells = observed.start, int(observed.start + observed.n)
        if first < 0 or cells > MOST_CELLS:
            raise StlcError(f"a table holds observations 0 to {MOST_CELLS - 1}, not {first} to {cells - 1}")
        self.env, self.cells, self.first = env, cells, int(actions.start)
        self.seen: dict[tuple[int, int, int, bool], list[float]] = {}  # each move's count and summed bonus
        self.values: np.ndarray = np.zeros((cells, int(actions.n)))

    def train(self, reward: Reward) -> None:
        paid = reward(np.arange(self.cells)[:, None])
        for _ in range(EPISODES):
            self._plan(paid, hopeful=True)
            (state, _), over = self.env.reset(), False
            while not over:
                cell = int(state[0])
                action = int(np.argmax(self.values[cell] + 1e-9 * self.env.rng.random(self.values.shape[1])))
                state, bonus, terminated, truncated, _ = self.env.step(self.first + action)
                move = cell, action, int(state[0]), terminated
                count, earned = self.seen.get(move, (0, 0))
                self.seen[move], over = [count + 1, earned + bonus], terminated or truncated
                if not count:
                    self._plan(paid, hopeful=True)
        self._plan(paid, hopeful=False)

    def law(self, observation: list[Expr]) -> tuple[list[Expr], np.ndarray]:
        """The table holds each observation's action."""
        columns = enumerate(variables("table", self.cells))
        chosen = total((observation[0] - cell).apply("abs").below(0.5, action, 0) for cell, action in columns)
        return [chosen], self.first + self.values.argmax(1)[:, None].astype(float)

    def _plan(self, paid: np.ndarray, hopeful: bool) -> None:
        """Value iteration. A hopeful plan prefers the actions that it knows least about."""
        if not self.seen:
            return
        cell, action, after, ended = np.array(list(self.seen)).T
        count, bonus = np.array(list(self.seen.values())).T
        pair, size = cell * self.values.shape[1] + action, self.values.size
        tries = np.bincount(pair, count, size)
        chance = count / tries[pair]
        now = np.bincount(pair, chance * (paid[after] / (1 - DISCOUNT * ended) + bonus / count), size)
        now[tries == 0] = BEST if hopeful else -BEST
        onward, values = DISCOUNT * chance * (1 - ended), self.values
        for _ in range(20 if hopeful else 200):
            values = (now + np.bincount(pair, onward * values.max(1)[after], size)).reshape(values.shape)
        self.values = values
