"""Learning in a Gymnasium environment: binding its observations to signals, and running episodes."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from difflib import get_close_matches
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from stlc.apprentice.episodes import Episode, Judge
from stlc.apprentice.performance import Scale
from stlc.apprentice.reward import Reward, margins, untrained
from stlc.control.policy import Policy
from stlc.errors import StlcError, missing_extra
from stlc.ir.expr import Expr, variables
from stlc.ir.problem import Problem, Variable
from stlc.planning.plan import Law
from stlc.traces.columns import fields

DISCOUNT = 0.95
BONUS = 0.5 / (1 - DISCOUNT)  # half of what the best state pays, for ever
TRIALS = 300


def make(env: Any, options: Mapping[str, Any]) -> AbstractContextManager[gymnasium.Env]:
    """The environment with an id, which is closed after use, or the user's own, which is not."""
    if isinstance(env, gymnasium.Env):
        return nullcontext(env)
    if not isinstance(env, str):
        raise StlcError(f"`env` must be a Gymnasium id or one `gymnasium.Env`, not {env!r}")
    try:
        return gymnasium.make(env, **options)
    except Exception as error:  # an environment may refuse its options in any way
        raise StlcError(f"cannot make the environment {env}: {error}") from error


def labels(space: spaces.Space, name: str = "obs") -> list[str]:
    """The name of each number in a flat observation: `obs`, `obs[2]`, or a key such as `goal[0]`."""
    if isinstance(space, spaces.Dict):
        return [label for key, part in space.items() for label in labels(part, key)]
    if not isinstance(space, spaces.Box | spaces.Discrete):
        raise StlcError(
            f"a space must be a Box, a Discrete or, for observations, a Dict of them, not {space}"
        )
    return Variable(name, space.shape or (), 0).labels


def flatten(space: spaces.Space, observation: Any) -> np.ndarray:
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(part, observation[key]) for key, part in space.items()])
    return np.array(observation, float).ravel()


def bind(problem: Problem, names: list[str]) -> dict[Expr, int]:
    """Each state's and signal's place in the observation: by name, or in order if no name matches."""
    wanted = {leaf: field for leaf, field in fields(problem).items() if leaf.kind != "input"}
    if len(wanted) == len(names) and not any(f.signal.column or f.column in names for f in wanted.values()):
        return {leaf: at for at, leaf in enumerate(wanted)}
    for field in wanted.values():
        if field.column not in names:
            near, signal = ", ".join(sorted(get_close_matches(field.column, names, 12, 0))), field.signal
            advice = f'it has {near}; `signal {signal.name} from "..."` names one'
            raise problem.error("unbound", f"the observation has no `{field.column}`", signal.span, advice)
    return {leaf: names.index(field.column) for leaf, field in wanted.items()}


class Rewarded(gymnasium.Wrapper):
    """Pays a learned reward. A terminal state pays for ever, or an agent would shun the goal to go on."""

    def __init__(self, env: gymnasium.Env, reward: Reward, discount: float) -> None:
        super().__init__(env)
        if not 0 <= discount < 1:
            raise StlcError(f"the discount must be at least 0 and under 1, not {discount}")
        self.learned, self.discount = reward, discount

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, own, terminated, truncated, info = self.env.step(action)
        paid = float(self.learned(flatten(self.observation_space, observation)))
        paid /= 1 - self.discount * terminated
        return observation, paid, terminated, truncated, info | {"original_reward": own}


class Environment(gymnasium.Wrapper):
    """The user's environment with flat observations. Its only reward is the bonus at an episode's end."""

    def __init__(self, problem: Problem, env: gymnasium.Env, rng: np.random.Generator) -> None:
        super().__init__(env)
        self.problem, self.rng, self.steps = problem, rng, 0
        self.scale: Scale | None = None
        self.names, actions = labels(env.observation_space), labels(env.action_space, "action")
        self.limit = problem.steps or getattr(env.spec, "max_episode_steps", None) or 0
        if not self.limit:
            raise StlcError("the environment has no time limit: give the spec a `horizon`")
        if len(problem.u) not in (0, len(actions)) or isinstance(env.action_space, spaces.Dict):
            raise StlcError(f"the spec's inputs must be the action's {len(actions)} numbers, or left out")
        self.judge = Judge(problem, bind(problem, self.names), len(self.names))
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(self.names),), np.float64)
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
        bonus, truncated = 0.0, truncated or len(self._actions) >= self.limit
        if terminated or truncated:
            times = np.arange(len(self._states)) * (self.problem.dt or 1.0)
            inputs = np.array([*self._actions, self._actions[-1]])
            self.last = self.judge("rollout", times, np.array(self._states), inputs)
            bonus = BONUS * float(self.scale.bonus(self.last.robustness)) if self.scale else 0.0
            bonus -= BONUS * ("limits" in self.last.failed)
        return self._states[-1], bonus, bool(terminated), bool(truncated), {}

    def play(self, control: Callable[[float, np.ndarray], Any]) -> Episode:
        (state, _), over = self.reset(), [False]
        while not any(over):
            state, _, *over, _ = self.step(control(0.0, state))
        return self.last

    def begin(self, demonstrations: list[Episode]) -> Reward:
        self.agent: Any
        observed, flat = self.env.observation_space, variables("state", len(self.names))
        if isinstance(observed, spaces.Discrete) and isinstance(self.action_space, spaces.Discrete):
            from stlc.apprentice.tabular import Tabular

            self.agent = Tabular(self)
            return Reward(1, flat, np.zeros(self.agent.cells))
        try:
            from stlc.apprentice.neural import Neural
        except ModuleNotFoundError as error:
            raise missing_extra(f"a continuous environment needs {error.name}", "rl") from error
        self.agent = Neural(self)
        columns = self.judge.columns
        features = margins(self.problem, columns, len(flat)) or [flat[at] for at in columns.values()] or flat
        return untrained(features, np.vstack([episode.states for episode in demonstrations]), self.rng)

    def train(self, reward: Reward, scale: Scale) -> None:
        self.scale = scale
        self.agent.train(reward)

    def policy(self) -> Policy:
        law = Law(*self.agent.law(variables("state", len(self.names))))
        return Policy(law, len(self.names), self.problem.dt or 1.0, [], np.zeros((1, 0)))

    def episodes(self, count: int) -> list[Episode]:
        policy = self.policy()
        return [self.play(policy) for _ in range(count)]

    def trials(self, policy: Policy, quick: bool = False) -> np.ndarray:
        results: list[bool] = []
        while len(results) < TRIALS and not (quick and results.count(False) >= 5):
            results.append(not self.play(policy).failed)
        return np.array(results)
