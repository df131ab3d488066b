"""A reward for each state, inferred from ranked episodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlc.apprentice.episodes import Episode
from stlc.control.policy import Policy
from stlc.errors import StlcError
from stlc.ir.expr import Expr, evaluate, kinds, substitute, variables
from stlc.ir.formula import Exact, Formula, children, is_temporal, transform
from stlc.ir.problem import Problem
from stlc.ir.semantics import Number
from stlc.planning.plan import Law
from stlc.solvers.networks.network import Network

HIDDEN = (12, 12)
JITTER, COPIES = 0.03, 8  # each state is shown this many times, blurred by this share of the spread
STAND_IN = 0.1  # the most that failed episodes pay: stopping where they stopped must not beat success
MOST_MARGINS = 16


@dataclass(frozen=True, eq=False)
class Reward:
    """`reward(x)` lies in [−1, 1], for a flat state or observation, or for a batch of them."""

    size: int
    features: list[Expr]
    model: Network | np.ndarray  # a table, where the observation is discrete

    def __call__(self, states: Any) -> Any:
        states = np.atleast_1d(np.asarray(states, float))
        if states.shape[-1] != self.size:
            raise StlcError(
                f"the reward takes {self.size} numbers on the last axis, not shape {states.shape}"
            )
        if isinstance(self.model, Network):
            return np.clip(self.model(values_of(self.features, states))[..., 0], -1, 1)
        return self.model[_cells(states, len(self.model))]

    def wrap(self, env: Any, discount: float = 0.95) -> Any:
        """A Gymnasium environment that pays this reward. `discount` is that of the agent to be trained."""
        from stlc.apprentice.environment import Rewarded

        return Rewarded(env, self, discount)

    def arrays(self) -> dict[str, np.ndarray]:
        """The features are stored as a policy's expressions are."""
        graph = Policy(Law(self.features, np.zeros((0, 1))), self.size, 1.0, [], np.zeros((1, 0))).arrays()
        model = self.model.arrays() if isinstance(self.model, Network) else {"cells": self.model}
        return {f"reward.{name}": array for name, array in (graph | model).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Reward":
        own = {key.removeprefix("reward."): arrays[key] for key in arrays if key.startswith("reward.")}
        graph, model = Policy.from_arrays(own), own["cells"] if "cells" in own else Network.from_arrays(own)
        return cls(graph.states, graph.law.inputs, model)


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


def infer(last: Reward, episodes: Sequence[Episode], totals: np.ndarray, rng: np.random.Generator) -> Reward:
    """`totals` are the episodes' weighted scores. A better episode pays more, and counts for more."""
    good, ranks = exemplars(episodes), 1 + (totals[:, None] > totals).sum(1)
    most = STAND_IN if good[0].failed else 1.0
    parts = []
    for episode, total, rank in zip(episodes, totals, ranks):
        targets = np.where(episode.blamed, (total - 1) / 2, _progress(last, episode) * (1 + total) / 2)
        kept = episode.blamed | (episode in good)
        parts.append((episode.states[kept], targets[kept], np.full(kept.sum(), rank / max(kept.sum(), 1))))
    if not isinstance(last.model, Network):
        tables = np.zeros((len(parts), len(last.model)))
        for table, (states, targets, _) in zip(tables, parts):
            table[_cells(states, len(table))] = targets
        return replace(last, model=_stretched(ranks @ tables, most))

    states, targets, importance = (np.concatenate(part).repeat(COPIES, 0) for part in zip(*parts))
    center, spread = last.model.center, last.model.spread
    features = values_of(last.features, states).clip(center - 10 * spread, center + 10 * spread)
    # Far from every episode the reward should be nothing, or a policy would go and look for it there.
    elsewhere = rng.normal(center, 2 * spread, (512, len(center)))
    model = last.model.fit(
        np.vstack([rng.normal(features, JITTER * spread), elsewhere]),
        np.append(_stretched(targets, most), np.zeros(512))[:, None],
        rng,
        importance=np.append(importance, np.full(512, 0.2 * importance.sum() / 512)),
        steps=400,
    )
    return replace(last, model=model)


def _stretched(values: np.ndarray, most: float) -> np.ndarray:
    """From −1 to `most`, with zero kept."""
    return np.where(values > 0, most * values / (values.max() or 1), values / (-values.min() or 1))


def _progress(reward: Reward, episode: Episode) -> np.ndarray:
    """l/L. For a network it counts the way travelled, so that pauses and sampling rates do not matter."""
    if not isinstance(reward.model, Network):
        return np.linspace(0, 1, len(episode.times))
    features = values_of(reward.features, episode.states) / reward.model.spread
    way = np.linalg.norm(np.diff(features, axis=0, prepend=features[:1]), axis=1).cumsum()
    return way / (way[-1] or 1)


def _cells(states: np.ndarray, count: int) -> np.ndarray:
    cells = states[..., 0]
    if (wrong := np.extract((cells < 0) | (cells >= count) | (cells % 1 != 0), cells)).size:
        raise StlcError(f"an observation is a whole number from 0 to {count - 1}, not {wrong[0]:g}")
    return cells.astype(int)
