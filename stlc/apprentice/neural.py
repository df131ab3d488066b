"""An agent for continuous environments, from Stable-Baselines3: SAC, or DQN where actions are discrete."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.logger import Logger

from stlc.apprentice.environment import DISCOUNT, Environment
from stlc.apprentice.reward import Reward
from stlc.errors import StlcError
from stlc.ir.expr import Expr, const, variables
from stlc.solvers.networks.network import Network

HIDDEN = [64, 64]
STEPS = 2000  # in a cycle
MOST_OBSERVED = 256


class Neural:
    def __init__(self, env: Environment) -> None:
        self.actions = cast(Any, env.action_space)
        self.discrete = isinstance(self.actions, spaces.Discrete)
        if len(env.names) > MOST_OBSERVED or not (self.discrete or self.actions.is_bounded()):
            raise StlcError(f"actions must be bounded, and an observation at most {MOST_OBSERVED} numbers")
        # A few random episodes show how the observations should be scaled.
        seen = np.vstack([env.play(lambda *_: self.actions.sample()).states for _ in range(10)])
        outputs = np.zeros((1, self.actions.n if self.discrete else self.actions.low.size))
        self.network = net = Network.random(seen, outputs, HIDDEN, env.rng)
        scaled = TransformObservation(env, lambda x: (x - net.center) / net.spread, env.observation_space)
        agent, own = (DQN, _DQN) if self.discrete else (SAC, _SAC)
        self.model: Any = agent(
            "MlpPolicy",
            scaled,
            gamma=DISCOUNT,
            learning_rate=1e-3,
            learning_starts=500,
            batch_size=128,
            buffer_size=200_000,
            policy_kwargs={"net_arch": HIDDEN},
            seed=int(env.rng.integers(2**31)),
            device="cpu",
            **own,
        )
        self.model.set_logger(Logger(None, []))
        self._sample = self.model.replay_buffer.sample

    def train(self, reward: Reward) -> None:
        """The replay buffer holds only bonuses. The reward is added as it is read, so it is never stale."""

        def sample(*args: Any, **options: Any) -> Any:
            batch = self._sample(*args, **options)
            states = self.network.center + self.network.spread * batch.next_observations.numpy()
            # Less one, for ever: the same best policy, and an untrained critic is an optimist.
            paid = torch.as_tensor(reward(states)[:, None] - 1).float() / (1 - DISCOUNT * batch.dones)
            return batch._replace(rewards=batch.rewards + paid)

        self.model.replay_buffer.sample = sample
        self.model._last_obs = None  # other episodes have been played since, so start a new one
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # faster, on networks this small
        try:
            self.model.learn(STEPS, reset_num_timesteps=False)
        finally:
            torch.set_num_threads(threads)

    def law(self, observation: list[Expr]) -> tuple[list[Expr], np.ndarray]:
        """The agent's deterministic policy, which then runs without PyTorch."""
        parts = [self.model.q_net] if self.discrete else [self.model.actor.latent_pi, self.model.actor.mu]
        weights = np.concatenate([p.detach().numpy().T.ravel() for part in parts for p in part.parameters()])
        network = replace(self.network, weights=weights.astype(float))
        outputs = network.expressions(observation, variables("table", len(weights)))
        if not self.discrete:
            ends = zip(outputs, self.actions.low.ravel().tolist(), self.actions.high.ravel().tolist())
            inputs = [low + (high - low) / 2 * (1 + value.apply("tanh")) for value, low, high in ends]
            return inputs, network.weights[:, None]
        best, choice = outputs[0], const(self.actions.start)
        for index, value in enumerate(outputs):
            best, choice = best.at_least(value), best.below(value, float(self.actions.start + index), choice)
        return [choice], network.weights[:, None]


_SAC: dict[str, Any] = {"ent_coef": "auto_0.1", "tau": 0.02}
_DQN: dict[str, Any] = {"train_freq": 1, "target_update_interval": 100, "exploration_fraction": 0.5}
