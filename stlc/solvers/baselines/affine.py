"""Affine functions as a sparse matrix, and how far they can go within bounds on their variables."""

from typing import Any

import casadi as ca
import numpy as np


class Affine:
    """`values` are `matrix @ variables + offsets`. Each entry of the matrix has a row, column and slope."""

    def __init__(self, values: Any, variables: Any) -> None:
        parts = ca.Function("affine", [variables], [ca.jacobian(values, variables), values])
        self.matrix, offsets = parts(np.zeros(variables.numel()))
        self.offsets = offsets.full().ravel()
        entries = ca.sparsify(self.matrix)
        self.rows, self.columns = np.array(entries.sparsity().get_triplet(), int)
        self.slopes = np.array(entries.nonzeros())

    def row_sums(self, by_entry: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, by_entry, len(self.offsets))

    def highest(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return self.offsets + self.row_sums(self._tops(low, high))

    def lowest(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return self.highest(high, low)

    def tighten(self, low: np.ndarray, high: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """The bounds that follow where every row is at least zero. Each round carries them one step on."""
        low, high, rising = low.copy(), high.copy(), self.slopes > 0
        for _ in range(rounds):
            before, tops = np.array([low, high]), self._tops(low, high)
            endless = ~np.isfinite(tops)
            tops[endless] = 0
            others = (self.offsets + self.row_sums(tops))[self.rows] - tops
            others[self.row_sums(endless)[self.rows] > endless] = np.inf
            edges = -others / self.slopes
            np.maximum.at(low, self.columns[rising], edges[rising] - 1e-9)
            np.minimum.at(high, self.columns[~rising], edges[~rising] + 1e-9)
            if (low > high).any() or np.allclose(before, [low, high]):
                break
        return low, high

    def _tops(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Each entry's greatest contribution."""
        return self.slopes * np.where(self.slopes > 0, high[self.columns], low[self.columns])
