"""An agent for continuous environments, from Stable-Baselines3.

It is soft actor-critic (SAC; Haarnoja et al., 2018), or a deep Q-network (DQN; Mnih et al., 2015) where
actions are discrete.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.logger import Logger

from stlc.apprentice.reward import Reward
from stlc.apprentice.wrappers import DISCOUNT, Judged
from stlc.errors import StlcError
from stlc.ir.expr import Expr, const, variables
from stlc.solvers.networks.network import Network

HIDDEN = [64, 64]
STEPS = 2000  # in a cycle
MOST_OBSERVED = 256
RANDOM_EPISODES = 10  # which show how the observations should be scaled
SAC_OPTIONS: dict[str, Any] = {"ent_coef": "auto_0.1", "tau": 0.02}
DQN_OPTIONS: dict[str, Any] = {"train_freq": 1, "target_update_interval": 100, "exploration_fraction": 0.5}


@contextmanager
def global_generators_restored() -> Iterator[None]:
    """Stable-Baselines3 draws from the global generators, so a `Neural` has to seed them."""
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class Neural:
    """Use it within `global_generators_restored`."""

    def __init__(self, env: Judged) -> None:
        self.actions = cast(Any, env.action_space)
        self.discrete = isinstance(self.actions, spaces.Discrete)
        if len(env.names) > MOST_OBSERVED or not (self.discrete or self.actions.is_bounded()):
            raise StlcError(f"actions must be bounded, and an observation at most {MOST_OBSERVED} numbers")
        episodes = [env.play(lambda *_: self.actions.sample()) for _ in range(RANDOM_EPISODES)]
        seen = np.vstack([episode.states for episode in episodes])
        outputs = np.zeros((1, self.actions.n if self.discrete else self.actions.low.size))
        self.network = Network.random(seen, outputs, HIDDEN, env.rng)
        standardised = self._standardised(env)

        # The agent's own `seed` would also seed every GPU's generator.
        seed = int(env.rng.integers(2**31))
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        standardised.action_space.seed(seed)

        algorithm, options = (DQN, DQN_OPTIONS) if self.discrete else (SAC, SAC_OPTIONS)
        self.model: Any = algorithm(
            "MlpPolicy",
            standardised,
            gamma=DISCOUNT,
            learning_rate=1e-3,
            learning_starts=500,
            batch_size=128,
            buffer_size=200_000,
            policy_kwargs={"net_arch": HIDDEN},
            device="cpu",
            **options,
        )
        self.model.set_logger(Logger(None, []))
        self._sample = self.model.replay_buffer.sample

    def _standardised(self, env: Judged) -> Any:
        """Stable-Baselines3 counts discrete actions from 0, and divides by the width of a box."""
        actions, network = self.actions, self.network
        scaled = TransformObservation(
            env, lambda state: (state - network.center) / network.spread, env.observation_space
        )
        if self.discrete:
            return TransformAction(scaled, lambda index: index + actions.start, spaces.Discrete(actions.n))
        is_fixed = actions.low == actions.high
        low = np.where(is_fixed, 0, actions.low)
        high = np.where(is_fixed, 1, actions.high)
        widened = spaces.Box(low, high, dtype=actions.dtype)
        return TransformAction(scaled, lambda action: np.where(is_fixed, actions.low, action), widened)

    def train(self, reward: Reward) -> None:
        """The replay buffer holds only bonuses. The reward is added as it is read, so it is never stale."""

        def sample(*args: Any, **options: Any) -> Any:
            batch = self._sample(*args, **options)
            states = self.network.center + self.network.spread * batch.next_observations.numpy()
            # Shifted to be at most 0, so that a new critic's values of about 0 are optimistic.
            # A terminal state pays for ever, so the shift leaves the best policy as it is.
            rewards = torch.as_tensor(reward(states)[:, None] - 1).float() / (1 - DISCOUNT * batch.dones)
            return batch._replace(rewards=batch.rewards + rewards)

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
        parameters = [parameter for part in parts for parameter in part.parameters()]
        weights = np.concatenate([parameter.detach().numpy().T.ravel() for parameter in parameters])
        network = replace(self.network, weights=weights.astype(float))
        outputs = network.expressions(observation, variables("table", len(weights)))
        action = [self._argmax(outputs)] if self.discrete else self._squashed(outputs)
        return action, network.weights[:, None]

    def _argmax(self, q_values: list[Expr]) -> Expr:
        best_value = q_values[0]
        best_action = const(self.actions.start)
        for action, value in enumerate(q_values, self.actions.start):
            best_action = best_value.below(value, float(action), best_action)
            best_value = best_value.at_least(value)
        return best_action

    def _squashed(self, means: list[Expr]) -> list[Expr]:
        """SAC's tanh, scaled to the box."""
        lows = self.actions.low.ravel().tolist()
        highs = self.actions.high.ravel().tolist()
        return [
            low + (high - low) / 2 * (1 + mean.apply("tanh")) for mean, low, high in zip(means, lows, highs)
        ]
