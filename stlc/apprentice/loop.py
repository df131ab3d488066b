"""The cycle: rank the frontier, infer a reward, train on it, and admit the best rollouts."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from stlc.apprentice.episodes import Episode, Judge
from stlc.apprentice.performance import FRONTIER, Scale, advantage, graph, next_frontier, weights
from stlc.apprentice.reward import Reward, infer
from stlc.control.policy import Policy

FEWEST_CYCLES = 3
MISTAKES_A_CYCLE = 2  # the rollouts that entered forbidden states and are remembered


class World(Protocol):
    """Where a policy is trained and tried."""

    judge: Judge

    @property
    def steps(self) -> int:
        """Taken so far."""

    def begin(self, demonstrations: list[Episode]) -> Reward:
        """Set up the policy, and return a reward of zero."""

    def train(self, reward: Reward, scale: Scale) -> None: ...

    def policy(self) -> Policy: ...

    def episodes(self, count: int) -> list[Episode]: ...

    def trials(self, policy: Policy, quick: bool = False) -> np.ndarray:
        """Whether each of many fresh starts succeeds. If `quick`, it may stop after a few failures."""


@dataclass(frozen=True, eq=False)
class Cycle:
    """Where learning stood after a cycle. Cycle 0 is the demonstrations."""

    steps: int
    edges: np.ndarray  # the frontier's performance graph
    weights: np.ndarray
    advantage: float  # the frontier's mean
    success_rate: float

    @property
    def result(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}


@dataclass(eq=False)
class Learning:
    """The state of the loop. `policy` is the best so far, and `reward` the latest."""

    world: World
    demonstrations: list[Episode]
    rng: np.random.Generator
    rewarded: bool = True  # false leaves the reward at zero
    cycles: list[Cycle] = field(default_factory=list)
    interrupted: bool = False

    def __post_init__(self) -> None:
        self.scale = Scale.of(self.demonstrations)
        self.frontier = self.demonstrations
        # Episodes that entered forbidden states soon leave the frontier, but the reward must keep them.
        self.mistakes = [episode for episode in self.demonstrations if episode.blamed.any()]
        self.reward = self.world.begin(self.demonstrations)
        self._assess()

    def run(
        self,
        cycles: int,
        target: float,
        time_limit: float | None,
        progress: Callable[[int, Cycle], None] | None,
    ) -> None:
        """Stop when failures are well under what `target` allows. Ctrl-C keeps the best policy."""
        deadline = time.monotonic() + (time_limit or np.inf)
        allowed_failures = (1 - target) / 10
        try:
            for number in range(1, cycles + 1):
                self.world.train(self.reward, self.scale)
                candidates = self.world.episodes(FRONTIER)
                self.frontier = next_frontier(self.frontier, candidates, self.scale)
                self.mistakes += [episode for episode in candidates if episode.blamed.any()][
                    :MISTAKES_A_CYCLE
                ]
                self._assess()
                if progress:
                    progress(number, self.cycles[-1])
                done = number >= FEWEST_CYCLES and 1 - self.cycles[-1].success_rate <= allowed_failures
                if done or time.monotonic() > deadline:
                    break
        except KeyboardInterrupt:
            self.interrupted = True

    def ranking(self) -> list[dict[str, Any]]:
        """The demonstrations, best first, and why each stands where it does."""
        scores = self.scale.scores(self.demonstrations)
        rows: list[dict[str, Any]] = [
            {
                "name": episode.name,
                "score": float(own @ self.cycles[0].weights),
                "scores": dict(zip(episode.check.tasks, own.tolist())),
                "tasks": dict(zip(episode.check.tasks, episode.robustness.tolist())),
                "failed": {
                    name: {"cause": result.cause, "time": result.time}
                    for name, result in episode.check.parts
                    if name in episode.failed
                },
            }
            for episode, own in zip(self.demonstrations, scores)
        ]
        return sorted(rows, key=lambda row: -row["score"])

    def _assess(self) -> None:
        """Record the cycle, keep its policy if that is the best, and infer the next reward."""
        scores = self.scale.scores(self.frontier)
        edges = graph(scores)
        task_weights = weights(edges)
        policy = self.world.policy()
        rate = float(self.world.trials(policy, quick=True).mean())
        if all(rate >= cycle.success_rate for cycle in self.cycles):
            self.policy = policy
        self.cycles.append(Cycle(self.world.steps, edges, task_weights, advantage(scores).mean(), rate))
        if self.rewarded:
            known = list(dict.fromkeys([*self.frontier, *self.mistakes]))
            self.reward = infer(self.reward, known, self.scale.scores(known) @ task_weights, self.rng)
