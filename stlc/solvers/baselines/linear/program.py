"""Affine rows over numbered variables, a program that collects them, and bounds on those variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Box = tuple[np.ndarray, np.ndarray]  # the lower and upper bound of each variable, or of each row
MANY_TERMS = 32  # where two rows with more are added, the terms of each variable are merged
WIDENING, ROUNDING = 1e-9, 1e-15  # of a derived bound: outright, and as a share of the terms that gave it


@dataclass(frozen=True, eq=False)
class Affine:
    """Row i is `offsets[i]` plus the sum over j of `slopes[i, j]` times variable `columns[i, j]`."""

    columns: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray

    __array_ufunc__ = None  # so that an array times an `Affine` comes here

    @classmethod
    def known(cls, values: np.ndarray) -> Affine:
        return cls(np.zeros((len(values), 0), int), np.zeros((len(values), 0)), np.asarray(values, float))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: Any) -> Affine:
        return Affine(self.columns[rows], self.slopes[rows], self.offsets[rows])

    def __add__(self, other: Any) -> Affine:
        if not isinstance(other, Affine):
            return Affine(self.columns, self.slopes, self.offsets + other)
        columns, slopes = np.hstack([self.columns, other.columns]), np.hstack([self.slopes, other.slopes])
        if min(self.columns.shape[1], other.columns.shape[1]) > MANY_TERMS:
            columns, places = np.unique(columns, axis=1, return_inverse=True)
            merged = np.zeros(columns.shape[::-1])
            np.add.at(merged, places.ravel(), slopes.T)
            slopes = merged.T
        return Affine(columns, slopes, self.offsets + other.offsets)

    def __mul__(self, factors: Any) -> Affine:
        return Affine(self.columns, self.slopes * np.reshape(factors, (-1, 1)), self.offsets * factors)

    def __neg__(self) -> Affine:
        return self * -1.0

    def __sub__(self, other: Any) -> Affine:
        return self + -other

    def __rsub__(self, other: Any) -> Affine:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def summed(self) -> Affine:
        """All rows added up, as one."""
        return Affine(
            self.columns.reshape(1, -1), self.slopes.reshape(1, -1), self.offsets.sum(keepdims=True)
        )

    def at(self, point: np.ndarray) -> np.ndarray:
        return self.offsets + (self.slopes * point[self.columns]).sum(axis=1)


class Rows:
    """Affine rows of any widths as one sparse matrix. Its entries are in the order of their rows."""

    def __init__(self, parts: Sequence[Affine]) -> None:
        self.offsets = np.concatenate([np.zeros(0), *(part.offsets for part in parts)])
        widths = np.repeat([part.columns.shape[1] for part in parts], [len(part) for part in parts])
        rows = np.repeat(np.arange(len(self.offsets)), widths.astype(int))
        columns = np.concatenate([np.zeros(0, int), *(part.columns.ravel() for part in parts)])
        slopes = np.concatenate([np.zeros(0), *(part.slopes.ravel() for part in parts)])
        keys, places = np.unique(rows << 32 | columns, return_inverse=True)
        slopes = np.bincount(places, slopes, len(keys))
        kept = slopes != 0
        self.rows, self.columns, self.slopes = keys[kept] >> 32, keys[kept] & 0xFFFFFFFF, slopes[kept]

    def __len__(self) -> int:
        return len(self.offsets)

    def row_sums(self, by_entry: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, by_entry, len(self))

    def at(self, point: np.ndarray) -> np.ndarray:
        return self.offsets + self.row_sums(self.slopes * point[self.columns])

    def sizes(self) -> np.ndarray:
        """Each row's Euclidean length, or one where it has no variable."""
        lengths = np.sqrt(self.row_sums(self.slopes**2))
        return np.where(lengths > 0, lengths, 1.0)

    def bounds(self, low: np.ndarray, high: np.ndarray) -> Box:
        """Of each row, within those of the variables."""
        lowest, highest = (
            self.offsets + self.row_sums(self._tops(*box)) for box in ((high, low), (low, high))
        )
        return lowest, highest

    def tighten(self, low: np.ndarray, high: np.ndarray) -> None:
        """One round of bound propagation, in place, given that every row is at least zero."""
        tops = self._tops(low, high)
        endless = ~np.isfinite(tops)
        tops[endless] = 0
        others = (self.offsets + self.row_sums(tops))[self.rows] - tops
        others[self.row_sums(endless)[self.rows] > endless] = np.inf
        edges, rising = -others / self.slopes, self.slopes > 0
        widths = WIDENING + ROUNDING * self.row_sums(np.abs(tops))[self.rows] / np.abs(self.slopes)
        np.maximum.at(low, self.columns[rising], (edges - widths)[rising])
        np.minimum.at(high, self.columns[~rising], (edges + widths)[~rising])

    def _tops(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Each entry's greatest contribution."""
        return self.slopes * np.where(self.slopes > 0, high[self.columns], low[self.columns])


@dataclass(frozen=True, eq=False)
class Definition:
    """Variables that stand for a function of some rows, and how that function bounds them."""

    columns: np.ndarray
    argument: Rows
    rule: Callable[[np.ndarray, np.ndarray], Box]


class LinearProgram:
    """Variables and rows, as they are added. Variables are scaled to about one."""

    def __init__(self) -> None:
        self.low, self.high, self.integer = np.zeros(0), np.zeros(0), np.zeros(0, bool)
        self.equations: list[Affine] = []  # rows that are zero
        self.inequalities: list[Affine] = []  # rows that are at least zero
        self.conditionals: list[tuple[Affine, Affine]] = []  # the same, where an indicator is one
        self.definitions: list[Definition] = []

    def variables(self, count: int, low: Any = -np.inf, high: Any = np.inf, integer: Any = False) -> Affine:
        columns = len(self.low) + np.arange(count)
        self.low = np.append(self.low, np.broadcast_to(low, count))
        self.high = np.append(self.high, np.broadcast_to(high, count))
        self.integer = np.append(self.integer, np.broadcast_to(integer, count))
        return Affine(columns[:, None], np.ones((count, 1)), np.zeros(count))

    def binaries(self, count: int) -> Affine:
        return self.variables(count, 0.0, 1.0, integer=True)

    def defined(self, argument: Affine, rule: Callable[[np.ndarray, np.ndarray], Box]) -> Affine:
        """A variable for each row. `rule` gives its bounds from the row's."""
        added = self.variables(len(argument))
        self.definitions.append(Definition(added.columns[:, 0], Rows([argument]), rule))
        return added

    def box(self, certain: Sequence[Affine], rounds: int) -> Box | None:
        """The bounds that follow from the program's rows and some `certain` ones. None if they contradict."""
        rows = Rows([*self.equations, *(-each for each in self.equations), *self.inequalities, *certain])
        low, high = self.low.copy(), self.high.copy()
        for _ in range(rounds):  # each carries them one step on
            before = np.array([low, high])
            rows.tighten(low, high)
            for each in self.definitions:
                least, most = each.rule(*each.argument.bounds(low, high))
                low[each.columns] = np.fmax(low[each.columns], least)
                high[each.columns] = np.fmin(high[each.columns], most)
            if (low > high).any():
                return None
            if np.allclose(before, [low, high]):
                break
        return low, high


def normalised(rows: Affine) -> tuple[Affine, np.ndarray]:
    """Rows of length one, and the lengths that they had."""
    sizes = Rows([rows]).sizes()
    return rows * (1 / sizes), sizes
