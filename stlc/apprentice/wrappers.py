"""A Gymnasium environment as stlc's agents see it, and as a user's agent does."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from stlc.apprentice.episodes import Episode, Judge
from stlc.apprentice.observations import bind, elements, flatten, names
from stlc.apprentice.performance import Scale
from stlc.errors import StlcError
from stlc.ir.problem import Problem

DISCOUNT = 0.95
BONUS = 0.5 / (1 - DISCOUNT)  # half the discounted return of staying in the best state


class Judged(gymnasium.Wrapper):
    """The user's environment with flat observations. Its only reward is the bonus at an episode's end."""

    def __init__(self, problem: Problem, env: gymnasium.Env, rng: np.random.Generator) -> None:
        super().__init__(env)
        self.rng = rng
        self.steps = 0
        self.scale: Scale | None = None  # of the bonus, which is zero until this is set
        self.dt = problem.dt or 1.0
        self.names = names(env.observation_space)
        action_size = len(elements(env.action_space))
        self.limit = problem.steps or getattr(env.spec, "max_episode_steps", None) or 0
        if not self.limit:
            raise StlcError("the environment has no time limit: give the spec a `horizon`")
        if len(problem.u) not in (0, action_size) or isinstance(env.action_space, spaces.Dict):
            raise StlcError(f"the spec's inputs must be the action's {action_size} numbers, or left out")
        self.judge = Judge(problem, bind(problem, env.observation_space), len(self.names))
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self.names),), np.float64)
        self.action_space = deepcopy(env.action_space)  # so that the user's keeps its own generator
        self.action_space.seed(int(rng.integers(2**31)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        try:
            observation, info = self.env.reset(seed=int(self.rng.integers(2**31)))
        except gymnasium.error.Error as error:  # such as a missing renderer
            raise StlcError(f"cannot start the environment: {error}") from error
        self._states = [flatten(self.env.observation_space, observation)]
        self._actions: list[np.ndarray] = []
        return self._states[0], info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        space: Any = self.action_space
        given = np.reshape(action, space.shape).astype(space.dtype)
        observation, _, terminated, truncated, _ = self.env.step(
            int(given) if isinstance(space, spaces.Discrete) else given
        )
        self._states.append(flatten(self.env.observation_space, observation))
        self._actions.append(np.ravel(action).astype(float))
        self.steps += 1
        truncated = truncated or len(self._actions) >= self.limit
        bonus = self._end_episode() if terminated or truncated else 0.0
        return self._states[-1], bonus, bool(terminated), bool(truncated), {}

    def play(self, control: Callable[[float, np.ndarray], Any]) -> Episode:
        state, _ = self.reset()
        while True:
            state, _, terminated, truncated, _ = self.step(control(0.0, state))
            if terminated or truncated:
                return self._last_episode

    def _end_episode(self) -> float:
        """Judge the episode, and return its bonus."""
        times = np.arange(len(self._states)) * self.dt
        inputs = np.array([*self._actions, self._actions[-1]])
        episode = self._last_episode = self.judge("rollout", times, np.array(self._states), inputs)
        bonus = BONUS * float(self.scale.bonus(episode.robustness)) if self.scale else 0.0
        return bonus - BONUS if "limits" in episode.failed else bonus


class Rewarded(gymnasium.Wrapper):
    """Pays a learned reward. A terminal state pays for ever, or an agent would earn more by not ending."""

    def __init__(self, env: gymnasium.Env, reward: Callable[[np.ndarray], Any], discount: float) -> None:
        super().__init__(env)
        if not 0 <= discount < 1:
            raise StlcError(f"the discount must be at least 0 and under 1, not {discount}")
        self.learned = reward
        self.discount = discount

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, original, terminated, truncated, info = self.env.step(action)
        reward = float(self.learned(flatten(self.observation_space, observation)))
        if terminated:
            reward /= 1 - self.discount
        return observation, reward, terminated, truncated, info | {"original_reward": original}
