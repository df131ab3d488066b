"""A reward for each state, inferred from ranked episodes, as in AL-STL.

For an episode whose weighted score is s, from −1 to 1, the target at a state is

    progress · (1 + s) / 2    along an exemplary episode, where progress runs from 0 to 1
    (s − 1) / 2               where the state breaks a task that forbids something

A table sums the targets, weighted by rank. A network is fitted to them by weighted least squares.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stlc._util.files import under_prefix
from stlc.apprentice.episodes import Episode
from stlc.control.graph import Graph
from stlc.errors import StlcError
from stlc.ir.expr import Expr, evaluate, kinds, substitute, variables
from stlc.ir.formula import Exact, Formula, children, is_temporal, transform
from stlc.ir.problem import Problem
from stlc.ir.semantics import Number
from stlc.solvers.networks.network import Network

HIDDEN = (12, 12)
COPIES = 8  # of each state that the network is fitted to
JITTER = 0.03  # the noise on each copy, as a share of the features' spread
BACKGROUND_SAMPLES = 512  # random states with a target of zero
BACKGROUND_WEIGHT = 0.2  # of those together, relative to the episodes' states
STAND_IN = 0.1  # the highest reward if all episodes failed: repeating a failure must not beat a success
MOST_MARGINS = 16


@dataclass(frozen=True, eq=False)
class Reward:
    """`reward(x)` lies in [−1, 1], for a flat state or observation, or for a batch of them."""

    size: int
    features: list[Expr]
    model: Network | np.ndarray  # a table, where the observation is discrete
    first_cell: int = 0  # the observation that a table starts with

    def __call__(self, states: Any) -> Any:
        states = np.atleast_1d(np.asarray(states, float))
        if states.shape[-1] != self.size:
            raise StlcError(
                f"the reward takes {self.size} numbers on the last axis, not shape {states.shape}"
            )
        if isinstance(self.model, Network):
            return np.clip(self.model(values_of(self.features, states))[..., 0], -1, 1)
        return self.model[self.cells(states)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Reward.from_arrays, (self.arrays(),)

    def cells(self, states: np.ndarray) -> np.ndarray:
        """The place of each discrete observation in the table."""
        assert not isinstance(self.model, Network)
        observed = states[..., 0]
        first = self.first_cell
        last = first + len(self.model) - 1
        wrong = np.extract((observed < first) | (observed > last) | (observed % 1 != 0), observed)
        if wrong.size:
            raise StlcError(f"an observation is a whole number from {first} to {last}, not {wrong[0]:g}")
        return observed.astype(int) - first

    def wrap(self, env: Any, discount: float = 0.95) -> Any:
        """A Gymnasium environment that pays this reward. `discount` is that of the agent to be trained."""
        from stlc.apprentice.wrappers import Rewarded

        return Rewarded(env, self, discount)

    def arrays(self) -> dict[str, np.ndarray]:
        """The features are stored as a policy's operations are."""
        graph = Graph(self.size, self.features, columns=()).arrays(constants=())
        model = self.model.arrays() if isinstance(self.model, Network) else {"cells": self.model}
        if self.first_cell:
            model["first_cell"] = np.array(self.first_cell)
        return {f"reward.{name}": array for name, array in (graph | model).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Reward:
        own = under_prefix("reward.", arrays)
        graph = Graph.from_arrays(own, columns=0, signal_count=0)
        model = own["cells"] if "cells" in own else Network.from_arrays(own)
        return cls(graph.state_count, list(graph.inputs), model, int(own.get("first_cell", 0)))


def values_of(
    features: Sequence[Expr], states: np.ndarray, more: Mapping[Expr, Any] | None = None
) -> np.ndarray:
    """Expressions of flat states, on the last axis."""
    known = dict(zip(variables("state", states.shape[-1]), np.moveaxis(states, -1, 0))) | dict(more or {})
    values = np.stack(np.broadcast_arrays(states[..., 0], *evaluate(features, known))[1:], -1)
    return np.nan_to_num(values, posinf=0, neginf=0)


def margins(problem: Problem, columns: Mapping[Expr, int], size: int) -> list[Expr]:
    """The robustness of each condition under a task's temporal operators, from a flat state."""

    def conditions(formula: Formula) -> Iterable[Formula]:
        if not is_temporal(formula):
            return [transform(formula, lambda part: part.body if isinstance(part, Exact) else part)]
        return [found for child in children(formula) for found in conditions(child)]

    values = [Number().lower(part) for task in problem.tasks for part in conditions(task.formula)]
    flat = variables("state", size)
    values = substitute(values, {**problem.bindings, **{leaf: flat[at] for leaf, at in columns.items()}})
    return [value for value in dict.fromkeys(values) if kinds(value) == {"state"}][:MOST_MARGINS]


def untrained(features: list[Expr], states: np.ndarray, rng: np.random.Generator) -> Reward:
    """A reward of zero, whose network is scaled to these states."""
    network = Network.random(values_of(features, states), np.array([[-1.0], [1.0]]), HIDDEN, rng)
    return Reward(states.shape[1], features, network)


def exemplars(episodes: Sequence[Episode]) -> list[Episode]:
    """Those that satisfy the spec, or else those that fail the fewest tasks."""
    fewest = min(len(episode.failed) for episode in episodes)
    return [episode for episode in episodes if len(episode.failed) == fewest]


class _Samples(NamedTuple):
    """What one episode teaches."""

    states: np.ndarray
    targets: np.ndarray
    rank: int  # 1 for the worst episode


def infer(last: Reward, episodes: Sequence[Episode], totals: np.ndarray, rng: np.random.Generator) -> Reward:
    """`totals` are the episodes' weighted scores. A better episode pays more, and counts for more."""
    good = exemplars(episodes)
    samples = []
    for episode, total in zip(episodes, totals):
        targets = np.where(episode.blamed, (total - 1) / 2, _progress(last, episode) * (1 + total) / 2)
        used = episode.blamed | (episode in good)
        rank = 1 + np.count_nonzero(totals < total)
        samples.append(_Samples(episode.states[used], targets[used], int(rank)))
    highest = STAND_IN if good[0].failed else 1.0
    if isinstance(last.model, Network):
        return replace(last, model=_fitted_network(last.model, last.features, samples, highest, rng))
    tables = np.zeros((len(samples), len(last.model)))
    for table, each in zip(tables, samples):
        table[last.cells(each.states)] = each.targets
    ranks = np.array([each.rank for each in samples])
    return replace(last, model=_rescaled(ranks @ tables, highest))


def _fitted_network(
    network: Network, features: list[Expr], samples: list[_Samples], highest: float, rng: np.random.Generator
) -> Network:
    """Each episode weighs as much as its rank, however many states it has."""
    shares = [np.full(len(each.targets), each.rank / max(len(each.targets), 1)) for each in samples]
    importance = np.concatenate(shares).repeat(COPIES)
    states = np.concatenate([each.states for each in samples]).repeat(COPIES, axis=0)
    targets = np.concatenate([each.targets for each in samples]).repeat(COPIES)
    center, spread = network.center, network.spread
    values = values_of(features, states).clip(center - 10 * spread, center + 10 * spread)

    # Far from every episode the reward should be zero, or a policy would exploit the network's extrapolation.
    background = rng.normal(center, 2 * spread, (BACKGROUND_SAMPLES, len(center)))
    background_importance = BACKGROUND_WEIGHT * importance.sum() / BACKGROUND_SAMPLES
    return network.fit(
        np.vstack([rng.normal(values, JITTER * spread), background]),
        np.append(_rescaled(targets, highest), np.zeros(BACKGROUND_SAMPLES))[:, None],
        rng,
        importance=np.append(importance, np.full(BACKGROUND_SAMPLES, background_importance)),
        steps=400,
    )


def _rescaled(values: np.ndarray, highest: float) -> np.ndarray:
    """From −1 to `highest`, with zero kept."""
    return np.where(values > 0, highest * values / (values.max() or 1), values / (-values.min() or 1))


def _progress(reward: Reward, episode: Episode) -> np.ndarray:
    """From 0 to 1. For a network it is by arc length, so that pauses and sampling rates do not matter."""
    if not isinstance(reward.model, Network):
        return np.linspace(0, 1, len(episode.times))
    features = values_of(reward.features, episode.states) / reward.model.spread
    arc_length = np.linalg.norm(np.diff(features, axis=0, prepend=features[:1]), axis=1).cumsum()
    return arc_length / (arc_length[-1] or 1)
