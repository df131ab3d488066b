"""Learning in a Gymnasium environment, with the agent that suits its spaces."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces

from stlc.apprentice.episodes import Episode
from stlc.apprentice.performance import Scale
from stlc.apprentice.reward import Reward, margins, untrained
from stlc.apprentice.tabular import Tabular
from stlc.apprentice.wrappers import Judged
from stlc.control.policy import Policy
from stlc.errors import StlcError, missing_extra
from stlc.ir.expr import Expr, variables
from stlc.ir.problem import Problem
from stlc.planning.plan import Law

TRIALS = 300  # episodes, to measure a success rate
QUICK_FAILURES = 5  # after which a quick measurement stops


class Agent(Protocol):
    def train(self, reward: Reward) -> None: ...

    def law(self, observation: list[Expr]) -> tuple[list[Expr], np.ndarray]:
        """The greedy action as expressions, and the table that they read."""


@contextmanager
def opened_environment(
    problem: Problem, env: Any, options: Mapping[str, Any], rng: np.random.Generator
) -> Iterator[Environment]:
    """`env` is an id, whose environment is closed after use, or the user's own, which is not."""
    with ExitStack() as cleanup:
        if not isinstance(env, gymnasium.Env):
            env = cleanup.enter_context(_make(env, options))
        yield Environment(problem, env, rng, cleanup)


def _make(name: Any, options: Mapping[str, Any]) -> gymnasium.Env:
    if not isinstance(name, str):
        raise StlcError(f"`env` must be a Gymnasium id or one `gymnasium.Env`, not {name!r}")
    try:
        return gymnasium.make(name, **options)
    except Exception as error:  # an environment may refuse its options in any way
        raise StlcError(f"cannot make the environment {name}: {error}") from error


class Environment:
    """A `loop.World`. `cleanup` runs when learning ends."""

    agent: Agent

    def __init__(
        self, problem: Problem, env: gymnasium.Env, rng: np.random.Generator, cleanup: ExitStack
    ) -> None:
        self.problem = problem
        self.env = Judged(problem, env, rng)
        self.judge = self.env.judge
        self._observation = variables("state", len(self.env.names))
        self._cleanup = cleanup

    @property
    def steps(self) -> int:
        return self.env.steps

    def begin(self, demonstrations: list[Episode]) -> Reward:
        observed, flat = self.env.env.observation_space, self._observation
        if isinstance(observed, spaces.Discrete) and isinstance(self.env.action_space, spaces.Discrete):
            self.agent = Tabular(self.env)
            return Reward(1, flat, np.zeros(observed.n), first_cell=int(observed.start))
        try:
            from stlc.apprentice.neural import Neural, global_generators_restored
        except ModuleNotFoundError as error:
            raise missing_extra(f"a continuous environment needs {error.name}", "rl") from error
        self._cleanup.enter_context(global_generators_restored())
        self.agent = Neural(self.env)
        columns = self.judge.columns
        signals = [flat[place] for place in columns.values()]
        features = margins(self.problem, columns, len(flat)) or signals or flat
        return untrained(features, np.vstack([episode.states for episode in demonstrations]), self.env.rng)

    def train(self, reward: Reward, scale: Scale) -> None:
        self.env.scale = scale
        self.agent.train(reward)

    def policy(self) -> Policy:
        law = Law(*self.agent.law(self._observation))
        return Policy.of_law(law, len(self._observation), self.env.dt)

    def episodes(self, count: int) -> list[Episode]:
        policy = self.policy()
        return [self.env.play(policy) for _ in range(count)]

    def trials(self, policy: Policy, quick: bool = False) -> np.ndarray:
        successes: list[bool] = []
        for _ in range(TRIALS):
            successes.append(not self.env.play(policy).failed)
            if quick and successes.count(False) >= QUICK_FAILURES:
                break
        return np.array(successes)
