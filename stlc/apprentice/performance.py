"""How episodes compare: scores, the performance graph, its weights, and its advantage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlc.apprentice.episodes import Episode

TIE = 0.1  # ε: scores this close make no edge
IMBALANCE = 0.9  # λ·(n − 1). Above 1, the advantage could fall when a task improves.
FRONTIER = 10  # the most episodes that are kept to learn from


@dataclass(frozen=True, eq=False)
class Scale:
    """Puts tasks in different units on one scale, from −1 to 1."""

    units: np.ndarray

    @classmethod
    def of(cls, demonstrations: Sequence[Episode]) -> Scale:
        """A demonstration of median size scores ±tanh 2, or ±0.96."""
        sizes = np.abs([episode.robustness for episode in demonstrations]).T
        usable = [row[(row > 0) & (row < np.inf)] for row in sizes]
        return cls(np.array([np.median(row) / 2 if len(row) else 1.0 for row in usable]))

    def scores(self, episodes: Sequence[Episode]) -> np.ndarray:
        """A row an episode, and a column a task."""
        return np.tanh(self._relative(np.array([episode.robustness for episode in episodes])))

    def bonus(self, robustness: np.ndarray) -> np.ndarray:
        """What an episode earns at its end: its advantage, rescaled to run from about 0 to 1.

        tanh is flat far from success, so a slight logarithmic penalty tells bad episodes from worse.
        """
        relative = self._relative(robustness)
        penalty = 0.1 * np.log1p(np.maximum(-relative, 0)).mean(-1)
        return (1 + advantage(np.tanh(relative)) / len(self.units)) / 2 - penalty

    def _relative(self, robustness: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num(robustness / self.units, nan=-1e3), -1e3, 1e3)


def graph(scores: np.ndarray) -> np.ndarray:
    """The weight of each edge i → j, which says that task i is done better than task j.

    Leaving out ties can make a cycle, so only edges that agree with the tasks' total scores stay.
    """
    gaps = scores[:, :, None] - scores[:, None, :]
    net = np.where(np.abs(gaps) > TIE, gaps, 0).sum(0)
    return np.where((net > TIE) & (gaps.sum(0) > 0), net, 0)


def weights(edges: np.ndarray) -> np.ndarray:
    """The softmax of n less each task's number of ancestors."""
    reaches = edges > 0
    for via in range(len(edges)):  # Warshall's transitive closure
        reaches |= reaches[:, [via]] & reaches[via]
    shares = np.exp(-reaches.sum(0))
    return shares / shares.sum()


def advantage(scores: np.ndarray) -> np.ndarray:
    """The performance-graph advantage, Σρᵢ − λ·Σ|ρᵢ − ρⱼ|, of scores on the last axis."""
    pairs = np.abs(scores[..., :, None] - scores[..., None, :]).sum((-1, -2)) / 2
    return scores.sum(-1) - IMBALANCE / max(scores.shape[-1] - 1, 1) * pairs


def next_frontier(frontier: list[Episode], candidates: list[Episode], scale: Scale) -> list[Episode]:
    """The best of either set that reach the frontier's mean advantage."""
    pool = [*candidates, *frontier]
    values = advantage(scale.scores(pool))
    threshold = values[len(candidates) :].mean() - 1e-9
    best = np.argsort(-values, kind="stable")[:FRONTIER]
    return [pool[index] for index in best if values[index] >= threshold]
