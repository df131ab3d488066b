"""The same learning on a few knots of the feedforward, as section 5.1 of Varnai (2019) suggests.

So few parameters can have one covariance between them all (PI²-CMA: Stulp and Sigaud, 2012). It learns which
changes slide along the constraints, where a covariance for each step cannot. Its memory and its step size are
those of CMA-ES (Hansen, 2016).
"""

import math

import numpy as np

from stlc.codegen.emit import LANES
from stlc.solvers.pi2.learner import Learner

WIDEST = 0.5  # of an input's size. Where inputs saturate, nothing else holds the spread back.


class SplineExplorer:
    """Stands in for a learner's own `roll` and `update`. `spread` is a knot's, in its input's size."""

    def __init__(self, learner: Learner, knots: int, spread: float, rng: np.random.Generator) -> None:
        self._learner, self._rng, self.knots, self.spread = learner, rng, knots, spread
        start, steps = learner.run.instance.start, learner.run.problem.steps
        places = np.linspace(start, max(steps - 1, start + 1), knots)
        hats = np.array([np.interp(np.arange(steps + 1), places, row) for row in np.eye(knots)])
        # One more shape for each input is what the knots miss of it now, so that this too can be unlearned.
        learner.roll_mean()
        inputs = np.nan_to_num(learner.mean_inputs[:, start:] / learner.sizes)
        rough = np.zeros((len(inputs), steps + 1))
        rough[:, start:] = inputs - inputs @ np.linalg.pinv(hats[:, start:]) @ hats[:, start:]
        rough /= np.maximum(np.abs(rough).max(axis=1, keepdims=True), 1e-4)
        self._basis = np.array([[*hats, own] for own in rough])  # [input, shape, sample]
        self.size = size = (knots + 1) * len(inputs)
        self._covariance, self._factor = np.eye(size), np.eye(size)
        self._path, self._whitened_path = np.zeros((2, size))

    @property
    def typical_spread(self) -> float:
        """Of a knot, with the covariance's own shrinking."""
        return self.spread * math.sqrt(np.median(self._covariance.diagonal()))

    def roll(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores of new samples, and of the mean."""
        learner = self._learner
        blocks = math.ceil(learner.exploration.samples / LANES.width)
        self._normals = self._rng.standard_normal((blocks * LANES.width, self.size))
        self._draws = self._normals @ self._factor.T
        knots = self._draws.reshape(blocks, LANES.width, len(learner.feedforward), -1).transpose(0, 2, 3, 1)
        scaled = (knots * (self.spread * learner.sizes[..., None])).astype(np.float32)
        offsets = self._basis.transpose(0, 2, 1).astype(np.float32) @ scaled
        return learner.roll_with(offsets), learner.roll_mean()

    def update(self, weights: np.ndarray) -> None:
        learner, size = self._learner, self.size
        shift = weights @ self._draws
        moves = (shift.reshape(len(learner.sizes), 1, -1) @ self._basis)[:, 0]
        learner.feedforward += self.spread * learner.sizes * moves

        mass = 1 / (weights @ weights)  # the number of samples that count
        fading = (4 + mass / size) / (size + 4 + 2 * mass / size)
        self._path = (1 - fading) * self._path + math.sqrt(fading * (2 - fading) * mass) * shift
        of_path = 2 / ((size + 1.3) ** 2 + mass)
        # Twice Hansen's rate, since a round is short.
        of_samples = min(4 * (mass - 1.75 + 1 / mass) / ((size + 2) ** 2 + mass), 0.5)
        self._covariance *= 1 - of_path - of_samples
        self._covariance += of_path * np.outer(self._path, self._path)
        self._covariance += of_samples * (self._draws.T * weights) @ self._draws
        self._factor = np.linalg.cholesky(self._covariance + 1e-12 * self._covariance.trace() * np.eye(size))

        # Steps that keep one direction lengthen, and steps that undo each other shorten.
        fading = (mass + 2) / (size + mass + 5)
        self._whitened_path *= 1 - fading
        self._whitened_path += math.sqrt(fading * (2 - fading) * mass) * (weights @ self._normals)
        excess = float(np.linalg.norm(self._whitened_path)) / math.sqrt(size - 0.5) - 1
        self.spread *= math.exp(min(excess, 1) * fading / (1 + fading))
        self.spread = min(self.spread, WIDEST / math.sqrt(self._covariance.diagonal().max()))
