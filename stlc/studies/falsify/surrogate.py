"""A stand-in for the system, learned from its traces, on which trying a stimulus costs next to nothing.

It is a NARX model (Leontaritis and Billings, 1985): the outputs' next change is linear in their recent
values, in filtered inputs and the params, and in random features of those (Rahimi and Recht, 2007). Every
step of every trace is a datum, so a few simulations say far more than their robustness does.
"""

from dataclasses import dataclass

import numpy as np

from stlc.studies.falsify.stimuli import Stimuli

FEATURES = 48
TIME_CONSTANTS = (0.03, 0.12, 0.5)  # of the inputs' filters, as shares of the horizon
FARTHEST = 8.0  # standard deviations from the data, at which a prediction stops diverging


@dataclass(frozen=True)
class Structure:
    lags: int  # of the outputs. With none, it predicts the outputs themselves.
    is_filtered: bool  # whether it sees the time and the filtered inputs
    bend: float  # the random features' frequency; zero for a linear model
    ridge: float
    key: int

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Structure:
        lags = int(rng.choice([0, 1, 1, 2, 2, 3, 4]))
        bend = 10 ** rng.uniform(-0.5, 0.4) * (rng.random() < 0.7)
        is_filtered = not lags or rng.random() < 0.5
        return cls(lags, is_filtered, bend, 10 ** rng.uniform(-8, -2), int(rng.integers(2**32)))


class Surrogate:
    """Outputs are indexed [stimulus, sample, output], on an even grid whose steps divide the segments."""

    def __init__(self, structure: Structure, stimuli: Stimuli, outputs: np.ndarray) -> None:
        self._structure, self._steps = structure, outputs.shape[1] - 1
        flat = outputs.reshape(-1, outputs.shape[2])
        self._is_whole = (flat == flat.round()).all(axis=0)  # such as a gear, which tasks test for equality
        self._mean, spread = flat.mean(axis=0), flat.std(axis=0) + 1e-300
        # Whitened, so that the small gap between two large outputs counts.
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((flat - self._mean) / spread, rowvar=False)))
        sizes = np.sqrt(np.maximum(variances, 0) + 1e-8)
        self._unwhiten = (axes * sizes).T * spread
        white = ((outputs - self._mean) / spread) @ (axes / sizes)

        self._start = _ridge(_with_one(stimuli.params), white[:, 0], 1e-6)
        lags, drives = structure.lags, self._drives(stimuli)
        padded = np.concatenate([white[:, :1].repeat(lags, axis=1), white], axis=1)
        recent = [padded[:, lags - lag : lags - lag + self._steps] for lag in range(lags)]
        rows = np.concatenate([*recent[:1], *(a - b for a, b in zip(recent, recent[1:])), drives], axis=2)
        rows = rows.reshape(-1, rows.shape[2])
        self._scales = 1 / np.maximum(np.sqrt((rows**2).mean(axis=0)), 1e-3)
        self._scales[-drives.shape[2] :] = 1
        random = np.random.default_rng(structure.key)
        count = FEATURES if structure.bend else 0
        self._mixing = random.normal(size=(rows.shape[1], count)) * structure.bend / rows.shape[1] ** 0.5
        self._mixing[-1] = random.uniform(-np.pi, np.pi, count)  # the phases, since the last drive is 1
        targets = np.diff(white, axis=1) if lags else white[:, 1:]
        self._weights = _ridge(self._features(rows), targets.reshape(len(rows), -1), structure.ridge)

    def _drives(self, stimuli: Stimuli) -> np.ndarray:
        """All that the model reads besides its outputs: [stimulus, step, feature]."""
        count, segments, _ = stimuli.levels.shape
        steps = np.arange(self._steps)
        inputs = stimuli.levels[:, steps * segments // self._steps]
        parts = [inputs[:, np.maximum(steps - lag, 0)] for lag in range(max(self._structure.lags, 1))]
        if self._structure.is_filtered:
            ages = (steps[:, None] - steps) / self._steps
            for constant in TIME_CONSTANTS:
                parts.append(np.tril(np.exp(-np.abs(ages) / constant)) @ inputs / (constant * self._steps))
            parts.append(np.broadcast_to(3 * ages[:, :1] - 1.5, (count, self._steps, 1)))
        return np.concatenate(
            [*parts, _with_one(stimuli.params)[:, None].repeat(self._steps, axis=1)], axis=2
        )

    def _features(self, rows: np.ndarray) -> np.ndarray:
        rows = rows * self._scales
        if not self._structure.bend:
            return rows
        return np.concatenate([rows, 0.3 * np.sin(rows @ self._mixing, dtype=np.float32)], axis=-1)

    def predict(self, stimuli: Stimuli) -> np.ndarray:
        drives, lags = self._drives(stimuli), self._structure.lags
        now = _with_one(stimuli.params) @ self._start
        white = np.empty((len(now), self._steps + 1, now.shape[1]))
        white[:, 0] = now
        if not lags:
            white[:, 1:] = self._features(drives) @ self._weights
        changes = [np.zeros(now.shape)] * (lags - 1)
        for step in range(self._steps if lags else 0):
            change = self._features(np.concatenate([now, *changes, drives[:, step]], axis=1)) @ self._weights
            white[:, step + 1] = following = np.minimum(np.maximum(now + change, -FARTHEST), FARTHEST)
            now, changes = following, [following - now, *changes][: lags - 1]
        outputs = white @ self._unwhiten + self._mean
        return np.where(self._is_whole, outputs.round(), outputs)


def _with_one(params: np.ndarray) -> np.ndarray:
    return np.hstack([params, np.ones((len(params), 1))])


def _ridge(rows: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    return np.linalg.solve(rows.T @ rows + ridge * len(rows) * np.eye(rows.shape[1]), rows.T @ targets)
