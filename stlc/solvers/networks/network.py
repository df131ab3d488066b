"""A small multilayer perceptron: on NumPy arrays, as expressions for the kernels, and as stored arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from stlc.ir.expr import Expr, Operand, dot, lift

FORMAT = 1
PREFIX = "network."  # of the stored arrays
DRAWN = 1000  # the batches drawn at once


@dataclass(frozen=True, eq=False)
class Network:
    """`offset + scale * layers((features - center) / spread)`. The last layer is linear, the others ReLU.

    `weights` is flat, for optimisers: each layer's matrix, a row for each input, and then its biases.
    """

    sizes: tuple[int, ...]  # the features, each hidden layer, and the outputs
    weights: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    offset: np.ndarray
    scale: np.ndarray

    @classmethod
    def random(
        cls, features: np.ndarray, targets: np.ndarray, hidden: Sequence[int], rng: np.random.Generator
    ) -> Network:
        """An untrained network, scaled to suit these samples, a row each. It gives the targets' mean."""
        sizes = (features.shape[1], *hidden, targets.shape[1])
        network = cls(sizes, np.zeros(_count(sizes)), *_moments(features), *_moments(targets))
        for layer in network.layers()[:-1]:
            layer[:] = rng.normal(0, len(layer) ** -0.5, layer.shape)
        return network

    def layers(self, weights: np.ndarray | None = None) -> list[np.ndarray]:
        """Views of the weights, or of an array like them: a matrix a layer, whose last row is the biases."""
        shapes = [(a + 1, b) for a, b in pairwise(self.sizes)]
        parts = np.split(self.weights if weights is None else weights, np.cumsum(np.prod(shapes, 1))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes)]

    def __call__(self, features: Any) -> np.ndarray:
        """The outputs for features on the last axis."""
        return self.offset + self.scale * self._forward((features - self.center) / self.spread)[-1]

    def _forward(self, scaled: np.ndarray) -> list[np.ndarray]:
        values, layers = [scaled], self.layers()
        for layer in layers:
            total = values[-1] @ layer[:-1] + layer[-1]
            values.append(total if layer is layers[-1] else np.maximum(total, 0))
        return values

    def gradient(self, scaled: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Of half the layers' mean squared error, by the weights. Rows are samples, already scaled."""
        *values, outputs = self._forward(scaled)
        errors, parts = (outputs - wanted) / len(wanted), []
        for layer, below in zip(self.layers()[::-1], values[::-1]):
            parts += [errors.sum(0), (below.T @ errors).ravel()]
            if below is not values[0]:
                errors = errors @ layer[:-1].T * (below > 0)
        return np.concatenate(parts[::-1])

    def fit(
        self,
        features: np.ndarray,
        targets: np.ndarray,
        rng: np.random.Generator,
        *,
        importance: np.ndarray | None = None,
        steps: int = 2000,
        batch: int = 128,
        rate: float = 0.01,
    ) -> Network:
        """Least squares from these weights on. Rows are drawn in proportion to their `importance`."""
        inputs, wanted = (features - self.center) / self.spread, (targets - self.offset) / self.scale
        fitted, adam = replace(self, weights=self.weights.copy()), Adam()
        chances = None if importance is None else importance / importance.sum()
        shapes = [(min(left, DRAWN), batch) for left in range(steps, 0, -DRAWN)]
        draws = (rng.choice(len(inputs), shape, p=chances) for shape in shapes)
        for step, rows in enumerate(chain.from_iterable(draws)):
            fitted.weights[:] -= rate * (1 - step / steps) * adam(fitted.gradient(inputs[rows], wanted[rows]))
        return fitted

    def expressions(
        self, features: Sequence[Operand], weights: Sequence[Operand] | None = None
    ) -> list[Expr]:
        """The outputs. `weights` may be a kernel's scalars or reads; by default they are constants."""
        layers = self.layers(np.array(self.weights.tolist() if weights is None else weights, object))
        values = [
            (lift(feature) - center) * (1 / spread)
            for feature, center, spread in zip(features, self.center, self.spread, strict=True)
        ]
        for layer in layers:
            values = [dot(values, column[:-1]) + column[-1] for column in layer.T]
            if layer is not layers[-1]:
                values = [value.at_least(0) for value in values]
        return [value * scale + offset for value, scale, offset in zip(values, self.scale, self.offset)]

    def arrays(self) -> dict[str, np.ndarray]:
        """The stored form, for `np.savez`. It needs no pickle."""
        parts = {"format": FORMAT, **vars(self), "activation": "relu"}
        return {PREFIX + name: np.asarray(value) for name, value in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Network:
        """Raises ValueError, LookupError or TypeError on arrays that are not a network's of this format."""
        sizes = tuple(map(int, arrays[PREFIX + "sizes"]))
        parts = [arrays[PREFIX + n].astype(float) for n in ("weights", "center", "spread", "offset", "scale")]
        lengths = [_count(sizes), sizes[0], sizes[0], sizes[-1], sizes[-1]]
        sound = all(part.shape == (n,) and np.isfinite(part).all() for part, n in zip(parts, lengths))
        known = int(arrays[PREFIX + "format"]) == FORMAT and str(arrays[PREFIX + "activation"]) == "relu"
        if not (known and sound):
            raise ValueError("not a network that this version can read")
        return cls(sizes, *parts)


@dataclass(eq=False)
class Adam:
    """Kingma and Ba's optimiser. Called on each gradient in turn, it gives a step of about unit size."""

    mean: Any = 0.0
    square: Any = 0.0
    count: int = 0

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        self.count += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient * gradient
        return self.mean / (1 - 0.9**self.count) / (np.sqrt(self.square / (1 - 0.999**self.count)) + 1e-12)


def _count(sizes: Sequence[int]) -> int:
    return sum((a + 1) * b for a, b in pairwise(sizes))


def _moments(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and deviation. One that is constant up to rounding is not scaled."""
    mean, deviation = samples.mean(0), samples.std(0)
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)
